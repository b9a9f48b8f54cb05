"""Random commands, service calls, spoilt replies and subscribers, all at once.

`--soak-minutes 30` makes the long run, and `--soak-seed N` another one. The seed fixes what is drawn, but
not how it interleaves with the ticks.
"""

import contextlib
import itertools
import json
import random
import time

import numpy as np
import pytest

from support.proxy import Proxy
from support.random_client import DRONES, EGO, RandomClient
from support.ros import Ros, kind, ns, pixels, points, xyz
from support.system import DRONE, System

SHORT_ROUNDS = 4
SPOILT_SHARE = 0.01
VISITED_TOPICS = 12
POSE = {"X": 0.4, "Y": 0, "Z": 0, "Roll": 0, "Pitch": -20, "Yaw": 0}
CAMERA = {"CaptureSettings": [{"ImageType": 0, "Width": 32, "Height": 24}], **POSE}
SENSORS = {
    "imu": {"SensorType": 2, "Enabled": True},
    "gps": {"SensorType": 3, "Enabled": True},
    "barometer": {"SensorType": 1, "Enabled": True},
    "magnetometer": {"SensorType": 4, "Enabled": True},
    "down": {"SensorType": 5, "Enabled": True, "Pitch": -90},
    "lidar": {"SensorType": 6, "Enabled": True, "PointsPerSecond": 2000},
}
SETTINGS = {
    "SettingsVersion": 1.2,
    "Vehicles": {
        DRONES[0]: {"VehicleType": "SimpleFlight", "Cameras": {"nose": CAMERA}, "Sensors": SENSORS},
        DRONES[1]: {"VehicleType": "SimpleFlight", "X": 4, "Y": -3, "Z": 0},
    },
}
RIG = [
    EGO,
    {"type": "sensor.pseudo.objects", "id": "objects"},
    {"type": "sensor.pseudo.markers", "id": "markers"},
]


def assert_valid_pose(position, rotation, subject):
    assert np.isfinite(xyz(position)).all(), subject
    assert np.linalg.norm([*xyz(rotation), rotation.w]) == pytest.approx(1, abs=1e-3), subject


class TransformWatch:
    """A subscriber that fails on each transform which tf2 would reject."""

    def __init__(self, ros):
        self.count, self._stamps_ns = 0, {}
        self._heard = [ros.listen("/tf", keep=self._check_moving), ros.listen("/tf_static", keep=self._check)]

    def _check(self, message):
        for stamped in message.transforms:
            self.count += 1
            assert "" != stamped.header.frame_id != stamped.child_frame_id != "", stamped
            assert_valid_pose(stamped.transform.translation, stamped.transform.rotation, stamped)

    def _check_moving(self, message):
        self._check(message)
        for stamped in message.transforms:
            assert ns(stamped) > self._stamps_ns.get(stamped.child_frame_id, -1), stamped
            self._stamps_ns[stamped.child_frame_id] = ns(stamped)

    def newest_ns(self):
        return max(self._stamps_ns.values())


def assert_valid(message):
    name = type(message).__name__
    if name == "Odometry":
        assert_valid_pose(message.pose.pose.position, message.pose.pose.orientation, message)
        assert np.isfinite([xyz(message.twist.twist.linear), xyz(message.twist.twist.angular)]).all(), message
    elif name == "Imu":
        assert_valid_pose(message.linear_acceleration, message.orientation, message)
        assert np.isfinite(xyz(message.angular_velocity)).all(), message
    elif name == "NavSatFix":
        assert abs(message.latitude) <= 90 and abs(message.longitude) <= 180, message
    elif name == "Image":
        assert pixels(message).size
    elif name == "PointCloud2":
        assert all(np.isfinite(points(message)[axis]).all() for axis in "xyz")


@contextlib.contextmanager
def visitor(system, client, draw, visited):
    """Another participant, which reads some random topics and then leaves."""
    outputs = client.outputs()
    with contextlib.closing(Ros(system.domain_id)) as ros:
        for topic in set(draw.choices(list(outputs), k=VISITED_TOPICS)):

            def on_message(message, topic=topic):
                assert_valid(message)
                visited.add(topic)

            ros.node.create_subscription(kind(outputs[topic]), topic, on_message, 5)
        yield ros


def recover(system, client, clock):
    """Every call is answered, the clock runs, and the drone's outputs come again."""
    ros, ticks = system.ros, len(clock)

    def is_running():
        system.play()  # each time, since a command that was still on its way may have paused the world
        ros.send("/airsim_node/all_robots/vel_cmd_world_frame", {})  # a landing may take ten minutes
        return len(clock) > ticks + 3 and not client.unanswered()

    try:
        ros.wait(is_running)
    finally:
        assert not client.unanswered()
    if "ego_vehicle" not in ros.do("/get_entities").entities:  # its inputs are part of the next round
        ros.call(
            "/spawn_entity", {"resource_string": json.dumps(EGO), "initial_pose.pose.position": (9, -2, 1)}
        )
    for topic in ("odometry", "imu/imu", "nose/Scene", "lidar/lidar"):
        assert_valid(ros.one(f"{DRONE}/{topic}"))


def air_state(system):
    return system.air("simIsPaused"), [system.air("isApiControlEnabled", name) for name in DRONES]


@pytest.mark.timeout(0)  # every wait has its own limit
@pytest.mark.parametrize("mode", [{}, {"lockstep": True, "apart": True}], ids=["free", "lockstep_apart"])
def test_soak(mode, pytestconfig):
    seed, minutes = pytestconfig.option.soak_seed, pytestconfig.option.soak_minutes
    draw, visited = random.Random(seed), set()
    with (
        System(rig=RIG, settings=SETTINGS, start=False, timeout=5, **mode) as system,
        contextlib.closing(Proxy(system.sandbox)) as proxy,
    ):
        found = system.fingerprint()
        system.start(host_port=proxy.airsim_port)
        ros, end = system.ros, time.monotonic() + 60 * minutes
        clock, transforms = ros.listen("/clock", keep=ns), TransformWatch(ros)
        client = RandomClient(ros, draw, lambda: clock[-1])
        for rounds in itertools.count(1):
            proxy.spoil_randomly(random.Random(draw.random()), SPOILT_SHARE)
            with visitor(system, client, draw, visited) as guest:
                client.send_to_every_input()
                proxy.stop_spoiling()
                recover(system, client, clock)
                guest.spin_waiting()
            if rounds >= SHORT_ROUNDS and time.monotonic() > end:
                break
        assert all(before < after for before, after in itertools.pairwise(clock))
        newest_ns = transforms.newest_ns()
        system.catch_up()
        assert newest_ns <= system.now_ns()
        # rcl answers `get_type_description` by itself, and logs a bad request whole.
        own_lines = [line for line in system.log.splitlines() if "[rcl]" not in line[:60]]
        assert "lost AirSim" not in system.log and max(map(len, own_lines)) < 5000

        assert not any(system.stop())
        assert system.fingerprint() == found and air_state(system) == (False, [False, False])

    counts = {
        "rounds": rounds,
        "ticks": len(clock),
        "inputs": len(client.sent),
        "sends": client.sent.total(),
        "calls that succeeded": client.outcomes[True],
        "calls that were refused": client.outcomes[False],
        "spoilt replies": len(proxy.spoilt),
        "transforms": transforms.count,
        "topics that visitors received": len(visited),
    }
    print(json.dumps(counts))
    assert all(counts.values()), counts
