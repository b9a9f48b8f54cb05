"""Whatever AirSim answers, only that sensor or command suffers, a warning names the call, and it recovers.

The tests of this module share one bridge, and run in order: the first sees it start, and the last ends it.
"""

import contextlib
import itertools
import json
import math
import random
import time

import numpy as np
import pytest

from carla_air_ros.aerial.airsim_types import to_kinematics
from carla_air_ros.aerial.replies import METHODS
from carla_air_ros.aerial.reply_checker import ReplyChecker, ReplyError
from carla_air_ros.frames import Pose
from support import spoiling
from support.proxy import Fault
from support.ros import OK, coordinates, ns, pixels, xyz
from support.spoilt_system import ONLY_WITH_AN_AUTOPILOT, SEED, numbers_of, spoilt_from_the_start, vehicles
from support.system import matrix, true_matrix

ALPHA, BETA = "/airsim_node/Alpha", "/airsim_node/Beta"
FOV_DEG = 70
CAPTURES = [{"ImageType": kind, "Width": 8, "Height": 6, "FOV_Degrees": FOV_DEG} for kind in (0, 1)]
CAMERA = {"X": 0.2, "Y": 0, "Z": 0, "Pitch": -40, "Roll": 0, "Yaw": 0, "CaptureSettings": CAPTURES}
SENSORS = {
    "top": {"SensorType": 6, "Enabled": True, "PointsPerSecond": 320, "DataFrame": "SensorLocalFrame"},
    "down": {"SensorType": 5, "Enabled": True, "Pitch": -90},
}
TOPICS = [
    *(f"{ALPHA}/{name}" for name in ("odometry", "odom_local_ned", "global_gps", "environment", "imu/imu")),
    *(f"{ALPHA}/{name}" for name in ("gps/gps", "altimeter/barometer", "magnetometer/magnetometer")),
    *(f"{ALPHA}/{name}" for name in ("lidar/top", "distance/down", "eye/Scene", "eye/DepthPlanar")),
    *(f"{ALPHA}/eye/Scene/camera_info", f"{BETA}/odometry", "/airsim_node/time_reference", "/tf"),
]


@pytest.fixture(scope="module")
def system():
    settings = vehicles(**dict.fromkeys(("Alpha", "Beta", "Gamma", "Kappa"), "SimpleFlight"))
    settings["Alpha"] |= {"Cameras": {"eye": CAMERA}, "Sensors": SENSORS}
    with spoilt_from_the_start(settings, METHODS.keys() - ONLY_WITH_AN_AUTOPILOT) as running:
        running.heard = {topic: running.ros.listen(topic) for topic in TOPICS}
        running.events = [running.ros.listen(topic) for topic in (f"{ALPHA}/collision", "/tf_static")]
        running.spawns = itertools.count()
        yield running


def assert_only_valid_data(system):
    """Check all messages since the last check."""
    air_ns = system.air("getMultirotorState", "")["timestamp"]
    clock_ns = ns(system.state("Alpha").header.stamp) + 10**9
    for heard in (*system.heard.values(), *system.events):
        stamps = [ns(message) for message in heard if hasattr(message, "header")]
        assert stamps == sorted(stamps) and all(0 < stamp_ns < clock_ns for stamp_ns in stamps)
        for message in heard:
            assert all(abs(number) < 2e5 for number in numbers_of(message)), message
            for edge in getattr(message, "transforms", ()):
                q = edge.transform.rotation
                assert math.hypot(q.x, q.y, q.z, q.w) == pytest.approx(1, abs=1e-3), edge
                assert np.linalg.norm(xyz(edge.transform.translation)) < 1000, edge
    heard = system.heard
    assert all(abs(ns(message.time_ref) - air_ns) < 600e9 for message in heard["/airsim_node/time_reference"])
    assert all((np.abs(coordinates(cloud)) < 200).all() for cloud in heard[f"{ALPHA}/lidar/top"])
    assert all(pixels(image).shape == (6, 8, 3) for image in heard[f"{ALPHA}/eye/Scene"])
    focal_px = 4 / math.tan(math.radians(FOV_DEG / 2))
    assert all(
        info.k[0] == pytest.approx(focal_px, rel=1e-3) for info in heard[f"{ALPHA}/eye/Scene/camera_info"]
    )
    assert "lost AirSim" not in system.log and system.log.count("NED origin is at") == 1
    for messages in heard.values():
        del messages[:-1]


def assert_all_works(system):
    system.play()
    since_ns = system.now_ns()
    for topic, heard in system.heard.items():
        system.ros.wait(
            lambda heard=heard, topic=topic: heard and (topic == "/tf" or ns(heard[-1]) > since_ns)
        )
    system.place("Alpha", (420, 300, 30))
    system.ros.send(f"{ALPHA}/goal_pose", {"pose.position": (421.5, 299, 30.5)})
    odometry = system.heard[f"{ALPHA}/odometry"]
    system.ros.wait(lambda: math.dist(xyz(odometry[-1].pose.pose.position), (421.5, 299, 30.5)) < 1)
    system.pause()
    (last,) = system.capture(odometry)
    assert matrix(last.pose.pose) == pytest.approx(true_matrix(system.actor("airsim.drone")), abs=1e-3)
    system.play()


def use_every_call(system, spawns):
    """Do once all that makes the bridge call AirSim. Each request must be answered, but may fail."""
    ros, rng = system.ros, system.rng
    system.air("enableApiControl", False, "Beta")
    ros.send(f"{BETA}/cmd_vel", {"linear.z": 0.5})
    ros.send("/airsim_node/gimbal_angle_euler_cmd", {"camera_name": "eye", "pitch": rng.uniform(-60, -30)})
    ros.call("/set_entity_state", {"entity": "Alpha", "state.pose.position": (425, 305, rng.uniform(8, 12))})
    if spawns:
        pose = {"initial_pose.pose.position": (400, 280 + 3 * (number := next(system.spawns)), 30)}
        ros.call("/spawn_entity", {"name": f"extra{number}", "uri": "airsim.drone", **pose})
    ros.send("/airsim_node/set_wind", {"data": json.dumps({"velocity_m_s": [1, 0, 0], "duration_s": 0.2})})
    system.run(0.3)
    system.pause()
    if "moveByVelocityZ" in system.plan.unfinished:
        ros.call("/reset_simulation")
        system.step()
    for mode in (0, 1):  # an attitude, and body rates
        ros.send(f"{ALPHA}/attitude_cmd", {"mode": mode, "thrust": 0.6})
        system.step()
    system.play()


def test_each_method_is_refused_lost_and_mistyped_and_a_warning_names_it(system):
    plan, deadline = system.plan, time.monotonic() + 180
    while plan.unfinished:
        assert time.monotonic() < deadline, f"make this test call {plan.unfinished}"
        use_every_call(system, spawns="simAddVehicle" in plan.unfinished)
    with contextlib.suppress(AssertionError):
        system.ros.wait(lambda: all(warning in system.log for warning in plan.warnings))
    assert [warning for warning in plan.warnings if warning not in system.log] == []
    assert "getLidarData(top, Alpha)" in system.log and system.proxy.methods <= METHODS.keys()
    assert_all_works(system)
    assert_only_valid_data(system)


def test_random_parts_of_random_replies_are_spoilt(system):
    proxy, before = system.proxy, len(system.proxy.spoilt)
    ways = [way for way in spoiling.WAYS if way != spoiling.LOST]  # each of those takes a while
    proxy.spoil_randomly(random.Random(SEED), 0.25, ways)
    while len(proxy.spoilt) < before + 400:
        use_every_call(system, spawns=False)
        system.ros.call("/reset_simulation")
    proxy.stop_spoiling()
    assert_all_works(system)
    assert_only_valid_data(system)


def has_a_flag(value):
    return isinstance(value, list) and any(item is True for item in value)


def equal(first, second):
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(equal, first, second))
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


def test_every_part_of_every_sound_reply_spoilt_in_every_way_is_refused_by_name_or_does_not_matter(system):
    rng, sound, warnings, refusals = random.Random(SEED), dict(system.plan.sound), [], 0
    for method in ("getMultirotorState", "simGetGroundTruthKinematics"):
        sound[method] = system.air(method, "Alpha")
    for method in (method for method in METHODS if method.endswith("Data")):
        sound[method] = system.air(method, "", "Alpha")
    assert sound.keys() == METHODS.keys()

    def decoded(method, result):
        checker = ReplyChecker(lambda text, *_: warnings.append(text), 10.0)
        for known in ("getMultirotorState", method):
            checker.decode((known, "Alpha"), time.monotonic(), None, json.loads(json.dumps(sound[known])))
        return checker.decode((method, "Alpha"), time.monotonic(), None, result)

    del sound["simGetImages"]  # its own connection reads it
    for (method, result), way in itertools.product(sound.items(), spoiling.WAYS[2:]):
        is_possible = (method, way) in {("getLidarData", "empty array"), ("simGetCollisionInfo", "past time")}
        for path in () if is_possible else spoiling.places(way, result):
            spoilt, count = spoiling.spoilt(way, result, path, rng), len(warnings)
            if path[:1] == ("point_cloud",) and way == "wrong type" and has_a_flag(spoilt["point_cloud"]):
                continue  # it is read as 1.0, since a check of each number's type would be slow
            try:
                assert equal(decoded(method, spoilt), decoded(method, result)), (method, way, path)
            except ReplyError:
                refusals += 1
                assert len(warnings) == count + 1 and f"{method}(Alpha) is invalid" in warnings[-1]
    assert refusals > 500


@pytest.mark.parametrize(
    "method, way, silent",
    [
        ("getBarometerData", spoiling.ERROR, [f"{ALPHA}/altimeter/barometer"]),
        ("getMagnetometerData", spoiling.LOST, [f"{ALPHA}/magnetometer/magnetometer"]),
        ("simGetVehiclePose", "zero quaternion", [f"{BETA}/odometry"]),
        ("simGetImages", "wrong size", [f"{ALPHA}/eye/Scene"]),
    ],
)
def test_while_one_method_keeps_failing_every_step_has_all_other_data(system, method, way, silent):
    names = ("odometry", "altimeter/barometer", "magnetometer/magnetometer", "eye/Scene", "eye/DepthPlanar")
    topics = [*(f"{ALPHA}/{name}" for name in names), f"{BETA}/odometry"]
    system.pause()
    system.step()
    system.proxy.spoil(
        system.rng, lambda name, result: name == method and (way, spoiling.places(way, result)[0])
    )
    stamps = [system.step() for _ in range(4)]
    system.proxy.stop_spoiling()
    system.play()
    system.ros.wait(lambda: all(ns(system.heard[topic][-1]) > stamps[-1] for topic in topics))
    counts = {topic: sum(ns(m) in stamps for m in system.heard[topic]) for topic in topics}
    # A step of a busy machine may run no physics, and the sensors then have no new sample.
    assert [topic for topic, count in counts.items() if not count] == silent
    assert counts[f"{ALPHA}/odometry"] == counts[f"{ALPHA}/eye/DepthPlanar"] == 4
    if method == "simGetVehiclePose":
        edges = [edge for message in system.heard["/tf"] for edge in message.transforms if ns(edge) in stamps]
        assert {"Alpha", "Beta"} & {edge.child_frame_id for edge in edges} == {"Alpha"}
    assert "suspended subscriber" not in system.log
    assert_only_valid_data(system)


@pytest.mark.parametrize("method", ["getMultirotorState", "simGetVehiclePose"])
def test_one_lost_reply_costs_no_drone_a_tick(system, method):
    system.pause()
    system.step()
    asked = []

    def lose_one_of_beta(name, arguments):
        asked.append(name == method and "Beta" in arguments)
        return [] if asked[-1] and sum(asked) == 1 else [(name, arguments)]

    system.proxy.change_calls = lose_one_of_beta
    stamp_ns = system.step()
    system.proxy.change_calls = None
    system.play()
    for drone in (ALPHA, BETA):
        heard = system.heard[f"{drone}/odometry"]
        system.ros.wait(lambda heard=heard: ns(heard[-1]) > stamp_ns)
        assert heard.at(stamp_ns)
    system.ros.wait(lambda: f"not answered {method}(Beta) within" in system.log)


def test_the_world_steps_although_airsim_refuses_to_step(system):
    system.pause()
    system.proxy.fault = Fault("simContinueForTime", request=lambda _: [("noSuchMethod", [])])
    before_ns, air_ns = system.step(), system.air("getMultirotorState", "")["timestamp"]
    assert system.step(4) == pytest.approx(before_ns + 200e6, abs=1e3)
    system.proxy.fault = Fault()
    assert system.air("simIsPaused") and system.air("getMultirotorState", "")["timestamp"] > air_ns
    system.play()


def test_a_reset_that_is_not_answered_names_the_call(system):
    losses = iter([(spoiling.LOST, ())])
    system.proxy.spoil(system.rng, lambda method, _: method == "simSetKinematics" and next(losses, None))
    result = system.ros.call("/reset_simulation").result
    system.proxy.stop_spoiling()
    assert result.result != OK and "has not answered simSetKinematics(Alpha)" in result.error_message
    system.ros.do("/reset_simulation")


@pytest.mark.parametrize("field", ["pose.position", "twist.linear", "twist.angular"])
def test_a_state_that_would_ruin_the_physics_is_refused(system, field):
    result = system.ros.call("/set_entity_state", {"entity": "Beta", f"state.{field}": (0, 9e5, 30)}).result
    assert result.result != OK and "the limit is" in result.error_message


def test_the_greatest_legal_state_stays_valid_and_a_reset_recovers_a_drone_whose_state_is_invalid(system):
    odometry = system.heard[f"{BETA}/odometry"]
    system.pause()
    fastest = {"state.twist.linear": (120, 100, 120), "state.twist.angular": (12, -10, 12)}
    system.ros.do("/set_entity_state", {"entity": "Beta", "state.pose.position": (400, 300, 90), **fastest})
    stamp_ns = system.step(10)
    system.ros.wait(lambda: odometry.at(stamp_ns))
    system.air("simSetKinematics", to_kinematics(Pose((2e6, 0, -50))), True, "Beta")
    invalid_ns = system.step(5)
    system.ros.do("/reset_simulation")
    stamp_ns = system.step(10)
    last = system.ros.wait(lambda: odometry.at(stamp_ns))
    assert xyz(last.pose.pose.position) == pytest.approx((430, 306, 20), abs=1) and not odometry.at(
        invalid_ns
    )
    system.play()


def test_the_exit_restores_airsim_although_its_calls_fail_at_first(system):
    system.place("Alpha", (425, 305, 9))
    system.pause()
    system.step()
    assert system.air("isApiControlEnabled", "Alpha") and system.air("simIsPaused")
    refusals = {method: iter([True, True]) for method in ("simPause", "enableApiControl")}

    def refuse_twice(method, arguments):
        return [("noSuchMethod", []) if next(refusals.get(method, iter(())), False) else (method, arguments)]

    system.proxy.change_calls = refuse_twice
    assert system.stop() == [0] and "lost AirSim" not in system.last_log
    assert not any(next(left, False) for left in refusals.values())
    assert not system.air("isApiControlEnabled", "Alpha") and not system.air("simIsPaused")
