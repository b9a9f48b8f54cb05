"""Runs the example FMU on a sandbox's car: a slalom, steady circles, and `drive` on a dry road and on ice.

`scripts/isolated scripts/env python benchmarks/dynamics.py --plot docs/external-dynamics.png`
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fmpy
import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from carla_air_ros.client import SandboxConfig, connect, stamp_ns
from carla_air_ros.client.domains import users_domain

VERB = (sys.executable, "-m", "carla_air_ros")
TICK_S, INNER_S, CAR = 0.02, 0.001, "ego_vehicle"
RIG = {
    "objects": [
        {
            "type": "vehicle.tesla.model3",
            "id": CAR,
            "sensors": [{"type": "sensor.pseudo.odom", "id": "odometry"}],
        }
    ]
}
# The example's data, written out again so that the formula does not lean on the model.
MASS_KG, FRONT_M, REAR_M, FRONT_N_RAD, REAR_N_RAD = 1800, 1.3, 1.6, 90_000, 120_000
FULL_STEER_DEG, STEERING_RATIO, CENTRE_AHEAD_M = 945, 15, 0.15
FAR_ORIGIN = {"start_x": 312.0, "start_y": -47.0, "start_yaw": 121.0}


class Harness:
    """Steps the world, sets the car's pedals, and keeps the odometry and the model's extra outputs."""

    def __init__(self, simulation):
        self.simulation, node = simulation, simulation.node
        simulation.pause()
        self.send_control = simulation.command_publisher(
            f"carla/{CAR}/vehicle_control_cmd", "carla_msgs/msg/CarlaEgoVehicleControl"
        )
        self.odometry, self.extras = [], []
        node.subscribe(
            f"carla/{CAR}/odometry", "nav_msgs/msg/Odometry", lambda m: self.odometry.append(m), 1000
        )
        node.subscribe(
            f"carla/{CAR}/external_outputs",
            "sensor_msgs/msg/JointState",
            lambda m: self.extras.append(m),
            1000,
        )
        simulation.step_until(lambda: self.odometry, "odometry")
        simulation.step(50)

    @contextlib.contextmanager
    def moved_by(self, fmu, **parameters):
        """Gives the car's pose at the start."""
        self.simulation.reset()
        self.simulation.pause()
        self.step(50)
        start = self.odometry[-1].pose.pose
        settings = [f"--set={name}={value}" for name, value in parameters.items()]
        with subprocess.Popen(
            [*VERB, "external_dynamics", "--fmu", fmu, *settings], stdout=subprocess.PIPE
        ) as model:
            try:
                if not model.stdout.readline():
                    sys.exit("external_dynamics did not start")
                self.odometry.clear()
                self.extras.clear()
                yield start
            finally:
                model.terminate()
                model.communicate()

    def step(self, ticks=1):
        now_ns = self.simulation.step(ticks)
        self.simulation.node.wait(lambda: self.odometry and stamp_ns(self.odometry[-1]) == now_ns, "odometry")
        return self.odometry[-1].twist.twist


def planar(pose):
    q = pose.orientation
    return pose.position.x + 1j * pose.position.y, Rotation.from_quat([q.x, q.y, q.z, q.w]).as_euler("ZYX")[0]


def alone(fmu, throttle, steers, parameters):
    """The car's origin and heading at each tick, as seen from the first, by FMPy's own loop."""
    table = np.zeros(
        2 * len(steers),
        [*((name, float) for name in ("time", "steering_wheel", "throttle", "brake")), ("reverse", bool)],
    )
    table["throttle"] = throttle
    table["time"] = (
        np.arange(len(steers))[:, None] * TICK_S + (-0.4 * INNER_S, TICK_S - 0.6 * INNER_S)
    ).ravel()
    table["steering_wheel"] = np.repeat(-FULL_STEER_DEG * steers.astype(float), 2)
    run = fmpy.simulate_fmu(
        fmu,
        stop_time=len(steers) * TICK_S,
        output_interval=INNER_S,
        input=table,
        start_values=parameters,
    )[:: round(TICK_S / INNER_S)]
    yaw = np.radians(run["yaw"])
    places = run["x"] + 1j * run["y"] - CENTRE_AHEAD_M * np.exp(1j * yaw)
    return (places - places[0]) * np.exp(-1j * yaw[0]), yaw - yaw[0]


def slalom(harness, fmu, seconds):
    throttle, parameters = 0.0625, {**FAR_ORIGIN, "start_speed": 55.0}
    steers = (0.06 * np.cos(2 * np.pi * np.arange(round(seconds / TICK_S)) * TICK_S / 4)).astype(np.float32)
    with harness.moved_by(fmu, **parameters) as start:
        began = time.monotonic()
        for steer in steers:
            harness.send_control({"throttle": throttle, "steer": float(steer)})
            harness.step()
        pace = seconds / (time.monotonic() - began)
    origin, heading = planar(start)
    places, yaws = map(
        np.array, zip(*(planar(message.pose.pose) for message in harness.odometry), strict=True)
    )
    seen = (places - origin) * np.exp(-1j * heading)
    wanted, wanted_yaws = alone(fmu, throttle, steers, parameters)
    errors_m = abs(seen - wanted[1:])
    turn_deg = np.degrees(abs(np.angle(np.exp(1j * (yaws - heading - wanted_yaws[1:]))))).max()
    print(
        f"slalom, {Path(fmu).stem}: {len(seen)} ticks over {abs(np.diff(wanted)).sum():.0f} m; at most "
        f"{errors_m.max() * 1e3:.3f} mm and {turn_deg:.5f}° from the FMU alone; a tick's lag would be "
        f"{abs(seen - wanted[:-1]).min() * 1e3:.0f} mm or more; {pace:.1f} times real time",
        flush=True,
    )
    return seen, wanted, errors_m


def circle(harness, fmu, speed_m_s):
    """The relative error of the yaw rate, at a lateral acceleration of about 2 m/s²."""
    wheelbase_m = FRONT_M + REAR_M
    gradient = MASS_KG / wheelbase_m * (REAR_M / FRONT_N_RAD - FRONT_M / REAR_N_RAD)
    wheel_rad = 2.0 * (wheelbase_m / speed_m_s**2 + gradient)
    with harness.moved_by(fmu, start_speed=3.6 * speed_m_s, drag=0, rolling_resistance=0):
        harness.send_control(
            {"throttle": 0.01, "steer": -np.degrees(wheel_rad) * STEERING_RATIO / FULL_STEER_DEG}
        )
        twist = harness.step(200)
    speed_m_s, rate = twist.linear.x, twist.angular.z
    formula = speed_m_s * wheel_rad / (wheelbase_m + gradient * speed_m_s**2)
    print(
        f"circle at {speed_m_s:.1f} m/s: {rate:.4f} rad/s; the formula has {formula:.4f} "
        f"({rate / formula - 1:+.2%}), and without understeer {speed_m_s * wheel_rad / wheelbase_m:.4f}",
        flush=True,
    )
    return abs(rate / formula - 1)


def route(harness, fmu, friction, distance_m):
    """Whether it arrived, its track, how far it strayed, and its largest slip angle."""
    with harness.moved_by(fmu, friction=friction), tempfile.TemporaryFile("w+") as log:
        command = [*VERB, "drive", "--step", "--distance", str(distance_m), "--seed", "1"]
        with subprocess.Popen(command, stdout=log) as driver:
            harness.simulation.node.spin_until(lambda: driver.poll() is not None, 3600)
        log.seek(0)
        summary = log.read().splitlines()[-1]
    slip_deg = np.degrees(max(max(map(abs, message.position[:2])) for message in harness.extras))
    lateral = max(abs(message.position[2]) for message in harness.extras)
    print(
        f"drive, friction {friction}: {summary}; slip to {slip_deg:.1f}°, {lateral:.2f} m/s² sideways",
        flush=True,
    )
    track = np.array([planar(message.pose.pose)[0] for message in harness.odometry])
    return driver.returncode == 0, track, float(summary.split("at most ")[1].split()[0]), slip_deg


def plot(path, seen, wanted, errors_m, dry, icy):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    panes = figure.subplot_mosaic([["slalom", "drive"], ["error", "drive"]], width_ratios=(3, 2))
    panes["slalom"].plot(wanted.real, wanted.imag, "0.75", lw=5, label="the FMU alone")
    panes["slalom"].plot(seen.real, seen.imag, lw=1, label="odometry")
    panes["slalom"].set(title="Slalom", xlabel="ahead (m)", ylabel="left (m)")
    panes["error"].plot(np.arange(1, len(errors_m) + 1) * TICK_S, errors_m * 1e3, lw=0.5)
    panes["error"].set(xlabel="time (s)", ylabel="apart (mm)")
    for track, label in ((dry, "friction 1.0"), (icy, "friction 0.1")):
        panes["drive"].plot(track.real, track.imag, label=label)
    panes["drive"].plot(dry[0].real, dry[0].imag, "ko", label="start")
    panes["drive"].set(title="drive, on one route", xlabel="x, east (m)", ylabel="y, north (m)")
    panes["drive"].set_aspect("equal", adjustable="datalim")
    for name in ("slalom", "drive"):
        panes[name].legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of the slalom (60)")
    parser.add_argument("--distance", type=int, default=200, help="of the route, in metres (200)")
    parser.add_argument("--pace", action="store_true", help="only the slaloms, for their speed")
    parser.add_argument("--map", metavar="FILE.xodr")
    parser.add_argument("--plot", metavar="FILE.png")
    options = parser.parse_args()
    sandbox = SandboxConfig(
        options.map,
        real_time_factor=0.0,
        rig=RIG,
        parameters={"fixed_delta_seconds": TICK_S},
        is_ground_only=True,
    )
    # In the domain of this shell, where the verbs that it starts will look.
    with tempfile.TemporaryDirectory() as folder, connect(sandbox, domain_id=users_domain()) as simulation:
        fmus = [f"{folder}/fmi{fmi}.fmu" for fmi in (2, 3)]
        for fmi, fmu in zip("23", fmus, strict=True):
            subprocess.run([*VERB, "external_dynamics", "--build-example", fmu, "--fmi", fmi], check=True)
        harness = Harness(simulation)
        slaloms = [slalom(harness, fmu, options.seconds) for fmu in fmus]
        if options.pace:
            return 0
        circles = [circle(harness, fmus[n % 2], speed) for n, speed in enumerate((10, 20, 30))]
        has_arrived, dry, dry_off_m, dry_slip_deg = route(harness, fmus[0], 1.0, options.distance)
        _, icy, icy_off_m, icy_slip_deg = route(harness, fmus[0], 0.1, options.distance)
    if options.plot:
        plot(options.plot, *slaloms[0], dry, icy)
    verdicts = {
        "slalom within 1 mm": all(errors_m.max() < 1e-3 for *_, errors_m in slaloms),
        "yaw rate within 2%": max(circles) < 0.02,
        "arrives in its lane": has_arrived and dry_off_m < 1,
        "slides out of it on ice": icy_off_m > 2 and icy_slip_deg > 3 * dry_slip_deg,
    }
    print(*(f"{'ok' if is_met else 'FAILED'}: {name}" for name, is_met in verdicts.items()), sep="\n")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
