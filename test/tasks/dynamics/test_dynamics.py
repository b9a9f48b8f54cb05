"""`external_dynamics` on a running bridge. The oracle is the same FMU in FMPy's own loop."""

import contextlib
import shutil
import signal
import time

import numpy as np
import pytest

from carla_air_ros.client import DISCOVERY_S
from support.ros import Heard, kind, ns
from support.system import CAR, System, matrix, yaw
from support.verbs import started

fmpy = pytest.importorskip("fmpy")
pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "sensors": [{"type": "sensor.pseudo.odom", "id": "odometry"}],
    }
]


@pytest.fixture(scope="module")
def running():
    with System(RIG, {"ClockSpeed": 25}, lockstep=True, real_time_factor=0.0, timeout=60.0) as system:
        system.pause()
        system.step(20)
        yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.step(10)
    yield running
    running.ros.forget()


def has_physics(system):
    system.place("ego_vehicle", (0, 0, 30))
    system.step(2)
    return system.actor().get_velocity().z < -0.5


def test_odometry_is_the_fmu_alone_on_the_same_tick_also_after_a_teleport(system, tmp_path):
    from carla_air_ros.tasks.dynamics.example import build

    (fmu := tmp_path / "model.fmu").write_bytes(build(3))
    values = {"start_speed": 40, "start_yaw": 77, "start_x": -20}
    swerve = [(0.0, -59.0625), (0.4995, -59.0625), (0.4996, 118.125), (1.0, 118.125)]
    table = np.array(swerve, [("time", float), ("steering_wheel", float)])
    run = fmpy.simulate_fmu(fmu, stop_time=1.0, output_interval=0.001, input=table, start_values=values)[::50]
    turns = np.exp(1j * np.radians(run["yaw"]))
    places = run["x"] + 1j * run["y"] - 0.15 * turns
    wanted = (places[1:] - places[0]) / turns[0]

    ros, settings = system.ros, [f"--set={name}={value}" for name, value in values.items()]
    odometry, extras = ros.listen(f"{CAR}/odometry"), Heard(ros)
    outputs = (kind("sensor_msgs/msg/JointState"), f"{CAR}/external_outputs")
    ros.node.create_subscription(
        *outputs, lambda message: extras.append(message), 100
    )  # before its publisher
    system.capture(odometry)
    with started(system, "external_dynamics", "--fmu", fmu, "--duration", 6, *settings) as model:
        assert "50 steps per tick" in model.stdout.readline()
        end_ns = system.now_ns() + 6 * 10**9

        def swerve_as_the_fmu_alone():
            start = matrix(system.state("ego_vehicle").pose)
            for steer in (0.0625, -0.125):
                ros.send(f"{CAR}/vehicle_control_cmd", {"steer": steer})
                last_ns = system.step(10)
            ros.wait(lambda: odometry.at(last_ns))
            seen = np.array([np.linalg.inv(start) @ matrix(message.pose.pose) for message in odometry[-20:]])
            assert abs(seen[:, 0, 3] + 1j * seen[:, 1, 3] - wanted).max() < 1e-3
            assert yaw(seen[-1]) == pytest.approx(np.angle(turns[-1] / turns[0]), abs=1e-5)
            return last_ns

        swerve_as_the_fmu_alone()
        # The model's outputs are lost until it has discovered this test's reader, which only a message shows.
        while not extras:
            assert system.step() < end_ns - 10**9
            with contextlib.suppress(AssertionError):
                ros.wait(lambda: extras, 0.5)
        system.place("ego_vehicle", (14, -31, 3), 205)
        last_ns = swerve_as_the_fmu_alone()
        ros.wait(lambda: extras.at(last_ns))
        assert [ns(message) for message in extras[-20:]] == [ns(message) for message in odometry[-20:]]
        slips = [message.position[message.name.index("rear_slip_rad")] for message in extras[-20:]]
        assert slips == pytest.approx(np.radians(run["rear_slip"][-20:]))
        system.step(round((end_ns - last_ns) / 50e6))
        assert model.wait(30) == 0 and "for 120 ticks" in model.stdout.read()
    assert has_physics(system)


def test_record_saves_the_extra_outputs_of_a_model_that_it_discovers_late(system, tmp_path):
    from carla_air_ros.tools.record import Dataset

    with started(system, "external_dynamics", "--set=start_speed=40") as model:
        model.stdout.readline()
        system.ros.send(f"{CAR}/vehicle_control_cmd", {"steer": -0.1})
        system.step(30)
        arguments = ("--ticks", 5, "--sensors", "airsim_node/.*/global_gps", "--output", tmp_path / "car.h5")
        model.send_signal(signal.SIGSTOP)  # as when DDS loses the model's announcement
        with started(system, "record", *arguments) as recorder:
            system.ros.wait(lambda: "/carla/traffic_lights/status" in system.ros.topics())
            time.sleep(4 * DISCOVERY_S)
            model.send_signal(signal.SIGCONT)
            assert recorder.wait(120) == 0, recorder.stdout.read()
        model.terminate()
        model.wait(30)
    with Dataset(tmp_path / "car.h5") as dataset:
        assert len(dataset) == 5
        for sample in dataset:
            odometry = sample["dynamics/ego_vehicle/odometry"]
            turning_m_s2 = odometry["twist_linear"][0] * odometry["twist_angular"][2]
            lateral_m_s2 = sample["dynamics/ego_vehicle/external_outputs"]["lateral_m_s2_value"]
            assert lateral_m_s2 > 1 and lateral_m_s2 == pytest.approx(turning_m_s2, rel=0.05)


def test_a_diverging_model_leaves_the_car_to_the_physics(system):
    with started(system, "external_dynamics", "--set=yaw_inertia=1e-4", "--set=start_speed=50") as model:
        model.stdout.readline()
        system.ros.send(f"{CAR}/vehicle_control_cmd", {"steer": 0.2})
        system.step(5)
        assert model.wait(30) == 1
        assert model.stdout.read().startswith(
            "external_dynamics: the model failed or diverged in the tick after 0."
        )
    assert has_physics(system) and "no state came" not in system.log


def test_sigterm_returns_the_physics(system):
    with started(system, "external_dynamics") as model:
        model.stdout.readline()
        assert not has_physics(system)
        model.terminate()
        assert model.wait(30) == 130
    assert has_physics(system)


@pytest.mark.long
def test_drive_completes_a_route_on_the_model(system):
    with started(system, "external_dynamics") as model:
        model.stdout.readline()
        odometry = system.ros.listen(f"{CAR}/odometry")
        with started(system, "drive", "--step", "--distance", 25) as driver:
            system.ros.wait(lambda: driver.poll() is not None and odometry, 200)
            assert driver.returncode == 0, driver.stdout.read()
        assert not has_physics(system)
        model.terminate()
        assert model.wait(30) == 130
    assert max(message.twist.twist.linear.x for message in odometry) == pytest.approx(20 / 3.6, rel=0.3)
    assert has_physics(system)
