"""Lockstep, joint pause and step, and what is said when the clocks part."""

import numpy as np
import pytest

from support.ros import ns, xyz
from support.system import CAR, DRONE, System, matrix, true_matrix
from support.tree import Tree

EYE = {"type": "sensor.camera.rgb", "id": "eye", "image_size_x": 64, "image_size_y": 48}
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "spawn_point": {"x": 400, "y": 300, "z": 0.2},
        "sensors": [EYE, {"type": "sensor.pseudo.odom", "id": "odometry"}],
    }
]
CAPTURES = [{"ImageType": kind, "Width": 64, "Height": 48, "FOV_Degrees": 80} for kind in (0, 1)]
NOSE = {"X": 0.2, "Y": 0.1, "Z": -0.1, "CaptureSettings": CAPTURES}
SETTINGS = {"Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"nose": NOSE}}}}


def keep_moving(system):
    system.ros.send(f"{CAR}/cmd_vel", {"linear.x": 4, "angular.z": 0.2})
    system.ros.send(f"{DRONE}/cmd_vel", {"linear": (3, 1, 0.2), "angular.z": 0.3})


def warnings(health):
    return [status.message for message in health for status in message.status if status.level != b"\x00"]


def drift_share(odometries):
    """How far the integral of the twist is from the change in pose, as a share of the way."""
    poses = [matrix(message.pose.pose) for message in odometries]
    velocities = np.array(
        [p[:3, :3] @ xyz(m.twist.twist.linear) for p, m in zip(poses, odometries, strict=True)]
    )
    steps_s = np.diff([ns(message) for message in odometries])[:, None] / 1e9
    way = poses[-1][:3, 3] - poses[0][:3, 3]
    return np.linalg.norm(
        ((velocities[1:] + velocities[:-1]) / 2 * steps_s).sum(axis=0) - way
    ) / np.linalg.norm(way)


@pytest.mark.parametrize(
    "ticks, apart, clock_speed", [pytest.param(1000, False, 3, marks=pytest.mark.long), (100, True, 1)]
)
def test_lockstep_gives_each_tick_one_stamp_and_keeps_the_skew_small(ticks, apart, clock_speed):
    settings = {**SETTINGS, "ClockSpeed": clock_speed}
    with System(rig=RIG, settings=settings, apart=apart, lockstep=True, real_time_factor=0) as system:
        ros = system.ros
        system.place("SimpleFlight", (400, 300, 30))
        topics = ("/clock", f"{CAR}/eye/image", f"{DRONE}/nose/Scene", f"{DRONE}/nose/DepthPlanar")
        stamps = [ros.listen(topic, keep=ns) for topic in topics]
        car, drone, times = map(
            ros.listen, (f"{CAR}/odometry", f"{DRONE}/odometry", "/airsim_node/time_reference")
        )
        ros.wait(lambda: all((*stamps, car, drone, times)))
        first_ns = system.now_ns()
        system.run(ticks * 0.05, lambda: keep_moving(system))
        system.pause()
        expected = ros.wait(
            lambda: stamps[0][-1] == system.now_ns() and [s for s in stamps[0] if s > first_ns]
        )
        assert len(expected) >= ticks
        for heard in (
            *stamps,
            *(
                [ns(m) for m in ms]
                for ms in (car, drone, times)
                if ros.wait(lambda ms=ms: ms.at(expected[-1]))
            ),
        ):
            ros.wait(lambda heard=heard: heard[-1] == expected[-1])
            assert [stamp for stamp in heard if stamp > first_ns] == expected
        skews_ms = np.array([ns(message.time_ref) - ns(message) for message in times]) / 1e6
        skews_ms -= np.median(skews_ms[:20])
        print(f"skew over {len(skews_ms)} ticks: {np.abs(skews_ms).max():.1f} ms at most")
        # A stall of the machine within a step loses physics steps, which the next steps must make up for.
        is_off = np.abs(skews_ms) > 10
        assert is_off.mean() <= 0.01 and np.convolve(is_off, np.ones(4)).max() < 4
        assert min(np.linalg.norm(xyz(heard[-1].twist.twist.linear)) for heard in (car, drone)) > 2.5


@pytest.mark.parametrize("lockstep", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_slow_simulator_is_warned_of_and_lockstep_cures_it(lockstep):
    with System(rig=RIG, lockstep=lockstep, sandbox={"options": ["--tick-delay", 0.1]}) as system:
        system.place("SimpleFlight", (400, 300, 30))
        health, drone = system.ros.listen("/diagnostics"), system.ros.listen(f"{DRONE}/odometry")
        system.run(0.2)
        system.run(3.0, lambda: keep_moving(system))
        if lockstep:
            assert drift_share(drone[4:]) < 0.01 and not warnings(health)
        else:
            assert drift_share(drone[4:]) > 0.3
            system.ros.wait(lambda: any("times real time" in text for text in warnings(health)))
            assert any(
                "twists do not match" in text and "lockstep:=true" in text for text in warnings(health)
            )
        values = {(s.name, v.key): v.value for message in health for s in message.status for v in s.values}
        assert 0.1 < float(values["carla_ros_bridge: clock", "real_time_factor"]) < 0.55
        assert (abs(float(values["airsim_node: clock", "skew_s"])) <= 0.01) == lockstep
        assert values["airsim_node: topics", f"{DRONE}/odometry"].endswith("Hz, 0 dropped")


@pytest.mark.long
def test_a_clock_speed_outside_lockstep_is_warned_of():
    with System(rig="empty", settings={"ClockSpeed": 2}) as system:
        health = system.ros.listen("/diagnostics")
        system.ros.wait(lambda: any("ClockSpeed" in text for text in warnings(health)))


def test_a_pause_stops_both_vehicles_and_a_step_returns_with_its_data_out():
    with System(rig=RIG, settings=SETTINGS, sandbox={"options": ["--image-delay", 0.2]}) as system:
        ros = system.ros
        system.place("SimpleFlight", (400, 300, 30))
        health, times = ros.listen("/diagnostics"), ros.listen("/airsim_node/time_reference")
        system.run(1.0, lambda: keep_moving(system))
        assert ros.call("/step_simulation").result.result == 4  # not paused
        system.pause()
        paused = system.step()
        before = system.air("getMultirotorState", "")
        health.clear()
        ros.wait(lambda: len(health) >= 3)  # over a second of wall time
        assert system.air("getMultirotorState", "") == before and system.now_ns() == paused

        images = ros.listen(f"{DRONE}/nose/Scene"), ros.listen(f"{CAR}/eye/image")
        system.capture(*images)
        start_ns = system.now_ns()
        ros.do("/step_simulation", {"steps": 7})
        system.programs[0].process.send_signal(19)  # SIGSTOP: what is not out by now cannot come
        try:
            ros.wait(lambda: system.now_ns() - start_ns == pytest.approx(350_000_000, abs=10))
            ros.wait(lambda: all(heard.at(system.now_ns()) for heard in (*images, times)))
        finally:
            system.programs[0].process.send_signal(18)
        air_ns = ns(times.at(system.now_ns()).time_ref) - ns(times.at(start_ns).time_ref)
        assert air_ns == pytest.approx(350_000_000, abs=10_000_000)


def test_images_carry_the_stamp_of_the_tick_that_rendered_them_however_late_they_come():
    with System(rig=RIG, settings=SETTINGS, sandbox={"options": ["--image-delay", 0.3]}) as system:
        ros, tree = system.ros, Tree(system.ros)
        system.place("SimpleFlight", (400, 300, 30))
        images, drone, clock = map(ros.listen, (f"{DRONE}/nose/Scene", f"{DRONE}/odometry", "/clock"))
        system.run(0.5, lambda: keep_moving(system))
        images.clear()
        system.run(2.0, lambda: keep_moving(system))
        assert 2 <= len(images) < 10
        assert {ns(m) for m in drone} >= {ns(m) for m in clock[2:-2]}  # odometry kept its rate
        for image in images:
            mount = np.linalg.inv(matrix(drone.at(ns(image)).pose.pose)) @ tree.of(image)
            assert mount[:3, 3] == pytest.approx((0.2, -0.1, 0.1), abs=0.002)


def headings(orientations):
    return np.unwrap([2 * np.arctan2(q.z, q.w) for q in orientations])


def test_the_drones_imu_gives_200_distinct_true_stamps_a_second_with_cameras_on():
    # The physics runs at a quarter of wall speed, so that a busy machine cannot starve the polling.
    settings = {**SETTINGS, "ClockSpeed": 0.25}
    with System(rig=RIG, settings=settings, real_time_factor=0.25) as system:
        system.place("SimpleFlight", (400, 300, 30))
        system.ros.listen(f"{DRONE}/nose/Scene")
        samples, drone = system.ros.listen(f"{DRONE}/imu/imu"), system.ros.listen(f"{DRONE}/odometry")
        system.run(2.0, lambda: system.ros.send(f"{DRONE}/cmd_vel", {"angular.z": 1.1}))
        settled = [sample for sample in samples if ns(sample) > ns(drone[12])]
        stamps_s = np.array([ns(sample) for sample in settled]) / 1e9
        assert np.diff(stamps_s).min() > 0
        # Both sides run by the wall, so a stall of the machine spoils a few ticks: hence the medians.
        spans_s = stamps_s[40:] - stamps_s[:-40]
        assert 190 <= 40 / np.median(spans_s) <= 250  # a clock that falls behind holds more polls
        # At a steady turn the heading is a clock of its own, which the odometry reads at each tick.
        odometry = list(drone)[12:]
        ticks_s = [ns(message) / 1e9 for message in odometry]
        at_ticks = headings([message.pose.pose.orientation for message in odometry])
        errors = headings([sample.orientation for sample in settled]) - np.interp(stamps_s, ticks_s, at_ticks)
        assert at_ticks[-1] - at_ticks[0] > 1 and np.median(np.abs(errors)) / 1.1 < 0.005
        assert true_matrix(system.actor("airsim.drone"))[2, 3] == pytest.approx(30, abs=0.5)
