"""One real recording of the bridge, in a hard but healthy set-up, and the means to spoil it and check it."""

import functools
import re
from typing import NamedTuple

import pytest
from mcap.writer import CompressionType, Writer
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message, serialize_message

from carla_air_ros.tools.check.main import main
from support.ros import kind
from support.system import CAR, DRONE, System

SMALL = {"image_size_x": 160, "image_size_y": 90, "fov": 100, "sensor_tick": 0.2}
RIG = [
    {
        "type": "vehicle.tesla.model3",
        "id": "ego_vehicle",
        "sensors": [
            {"type": "sensor.pseudo.odom", "id": "odometry"},
            {"type": "sensor.camera.rgb", "id": "rgb", "spawn_point": {"x": 2, "z": 2}, **SMALL},
            {
                "type": "sensor.camera.depth",
                "id": "depth",
                "spawn_point": {"x": 1.5, "z": 2, "yaw": 25},
                **SMALL,
            },
            {
                **{"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"y": 0.2, "z": 2.4}},
                **{"range": 60, "points_per_second": 60000, "rotation_frequency": 5, "noise_stddev": 0.05},
            },
            {
                **{
                    "type": "sensor.other.imu",
                    "id": "imu",
                    "spawn_point": {"x": 1, "z": 1, "roll": 30, "yaw": 70},
                },
                **{f"noise_accel_stddev_{axis}": 0.3 for axis in "xyz"},
            },
            {
                **{"type": "sensor.other.gnss", "id": "gnss", "spawn_point": {"x": -1, "z": 2}},
                **{"noise_lat_stddev": 2e-6, "noise_lon_stddev": 1e-6},
            },
        ],
    }
]
RECORDED = re.compile(
    r"/(clock|tf|tf_static|.*/(odometry|odom_local_ned|imu|gnss|gps|lidar|time_reference|origin_geo_point)"
    r"|carla/.*/(image|camera_info))"
)


class Recording(NamedTuple):
    types: dict
    messages: list  # of topic and bytes

    def changed(self, pattern, change):
        """`change` edits each message of the topics that match, or returns False to drop it."""
        messages = []
        for topic, raw in self.messages:
            if re.fullmatch(pattern, topic):
                message = deserialize_message(raw, kind(self.types[topic]))
                raw = None if change(message) is False else serialize_message(message)
            messages += [(topic, raw)] if raw else []
        return Recording(self.types, messages)

    def without(self, pattern):
        types = {topic: name for topic, name in self.types.items() if not re.fullmatch(pattern, topic)}
        return Recording(types, [(topic, raw) for topic, raw in self.messages if topic in types])

    def moved(self, namespace):
        types = {namespace + topic: name for topic, name in self.types.items()}
        return Recording(types, [(namespace + topic, raw) for topic, raw in self.messages])

    def save(self, path, qos=None, encoding="cdr", **options):
        with path.open("wb") as file:
            writer = Writer(file, **{"compression": CompressionType.NONE, **options})
            writer.start("ros2")
            channels = {
                topic: writer.register_channel(
                    topic,
                    encoding,
                    writer.register_schema(name, "ros2msg", b""),
                    {"offered_qos_profiles": (qos or {}).get(topic, "")},
                )
                for topic, name in self.types.items()
            }
            for index, (topic, raw) in enumerate(self.messages, 1):
                writer.add_message(channels[topic], index * 10**6, raw, index * 10**6)
            writer.finish()
        return path


class Result(NamedTuple):
    code: int
    text: str

    def facts(self, outcome):
        return {line[6:18].strip() for line in self.text.splitlines() if line.startswith(outcome)}


@pytest.fixture
def check(capsys, tmp_path):
    """Runs the verb in this process, on a recording or on its arguments."""

    def run(*arguments):
        words = [a.save(tmp_path / "bag.mcap") if isinstance(a, Recording) else a for a in arguments]
        return Result(main(list(map(str, words))), capsys.readouterr().out)

    return run


@pytest.fixture(scope="module")
def system():
    renames = "ego_vehicle=car,ego_vehicle/lidar=velodyne,ego_vehicle/depth=zed"
    with System(RIG, {"ClockSpeed": 3}, lockstep=True, real_time_factor=0.0, frame_renames=renames) as system:
        system.pause()
        yield system


@pytest.fixture(scope="module")
def recording(system):
    """Seven seconds of a car that weaves along its street, and a drone in a climbing right turn."""
    ros, messages = system.ros, []
    ros.wait(lambda: {f"{CAR}/depth/image", f"{CAR}/gnss", f"{DRONE}/gps/gps"} <= set(ros.topics()))
    types = {topic: name for topic, name in ros.topics().items() if RECORDED.fullmatch(topic)}
    is_recording = False

    def take(topic, raw):
        heard.add(topic)
        if is_recording or topic == "/tf_static":
            messages.append((topic, raw))

    def drive(seconds):
        for step in range(round(seconds / 0.25)):
            ros.send(f"{CAR}/cmd_vel", {"linear.x": 3.0, "angular.z": 0.25 if (step + 4) % 16 < 8 else -0.25})
            ros.send(f"{DRONE}/cmd_vel", {"linear": (2.0, 0.7, 1.0), "angular.z": -0.5})
            system.step(5)

    heard, subscriptions = set(), []
    for topic, name in types.items():
        durability = DurabilityPolicy.TRANSIENT_LOCAL if topic == "/tf_static" else DurabilityPolicy.VOLATILE
        qos, callback = QoSProfile(depth=2000, durability=durability), functools.partial(take, topic)
        subscriptions.append(ros.node.create_subscription(kind(name), topic, callback, qos, raw=True))
    start = system.state("ego_vehicle").pose.position
    system.place(
        "ego_vehicle", (start.x + 35, start.y, start.z), yaw_deg=180
    )  # so that its axes are not map's
    system.step_until(lambda: heard == set(types))
    drive(1.0)
    is_recording = True
    drive(7.0)
    for subscription in subscriptions:
        ros.node.destroy_subscription(subscription)
    return Recording(types, messages)
