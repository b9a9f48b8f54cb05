"""The readers of large commands, against the bytes that rclpy writes."""

import math

import numpy as np
import pytest
from rclpy.serialization import serialize_message
from visualization_msgs.msg import Marker

from carla_air_ros.aerial.guidance import Waypoint
from carla_air_ros.aerial.trajectory_message import MAX_BYTES, MAX_POINTS, Waypoints, decode_trajectory
from carla_air_ros.frames import Pose
from carla_air_ros.ros.cdr_reader import CdrReader, plain_decoder
from carla_air_ros.ros.fields import BadInput, build
from support.system import turned

TRAJECTORY = "trajectory_msgs/msg/MultiDOFJointTrajectory"


def point(second, velocities=0, accelerations=0, transforms=1, number=0.5):
    return {
        "transforms": [((second, 2, 3), [2 * part for part in turned(10 + second)])] * transforms,
        "velocities": [{"linear": (4, 5 + n, second), "angular": {"z": number}} for n in range(velocities)],
        "accelerations": [{"linear": (7, 8, number)}] * accelerations,
        "time_from_start": (second, 250_000_000),
    }


def trajectory(*points, names=()):
    fields = {"header": {"frame_id": "map", "stamp": (3, 4)}, "joint_names": list(names), "points": points}
    return serialize_message(build(TRAJECTORY, fields))


@pytest.mark.parametrize("names", [(), ("a",), ("base", "körper")])
def test_a_trajectory_with_mixed_points_becomes_waypoints_in_map(names):
    message = decode_trajectory(
        trajectory(point(1), point(2, 2, 1), point(3, 0, 1), point(4, 1), names=names)
    )
    assert (message.header.frame_id, message.header.stamp.sec, message.header.stamp.nanosec) == ("map", 3, 4)
    here = Waypoint(99.0, (0.0, 0.0, 0.0), 0.0)
    first, *waypoints = Waypoints(message, Pose((10.0, 20.0, 30.0), turned(90)), 100.0, here)
    assert first is here and len(waypoints) == 4
    for second, waypoint in enumerate(waypoints, 1):
        assert (waypoint.at_s, *waypoint.position) == pytest.approx((100.25 + second, 8, 20 + second, 33))
        assert math.degrees(waypoint.yaw_rad) == pytest.approx(100 + second)
        assert waypoint.velocity == (None if second % 2 else pytest.approx((-5, 4, second)))


@pytest.mark.parametrize(
    "data, cause",
    [
        (trajectory(point(1), point(2, transforms=2)), "point 1 has 2 transforms"),
        (trajectory(point(1), point(2), point(2)), "point 2 has no later time_from_start than point 1"),
        (trajectory(point(1, velocities=1, number=math.nan)), "is nan"),
        (trajectory(point(1, accelerations=1, number=2e9)), "is 2000000000.0"),
        (trajectory(point(2_000_000_000)), "points.transforms is 2000000000.0"),
        (trajectory()[:24] + (MAX_POINTS + 1).to_bytes(4, "little"), "10001 points, and the limit is 10000"),
    ],
    ids=range(6),
)
def test_an_invalid_trajectory_is_refused_with_its_cause(data, cause):
    with pytest.raises(BadInput, match=cause):
        decode_trajectory(data)


def test_a_trajectory_that_is_cut_off_anywhere_is_refused():
    data = trajectory(point(1, 1, 1), point(2, 1, 1), names=["base"])
    for size in range(len(data) - 3):
        with pytest.raises(BadInput):
            decode_trajectory(data[:size])


def test_the_size_limit_admits_the_most_points_with_all_their_fields():
    one, two = (len(trajectory(*(point(n, 1, 1) for n in range(count)))) for count in (1, 2))
    assert one + MAX_POINTS * (two - one) < MAX_BYTES


def test_markers_are_read_as_they_were_written():
    fields = [
        {"ns": "a" * n, "id": n, "text": "é" * n, "points": [(n, 2, 3)] * n, "colors": [(0, 0.5, 1, 1)] * n}
        for n in range(4)
    ]
    array = build(
        "visualization_msgs/msg/MarkerArray", {"markers": [{**f, "scale": (1, 2, 3)} for f in fields]}
    )
    with CdrReader(serialize_message(array), "MarkerArray") as reader:
        markers = [reader.message(Marker) for _ in range(reader.count())]
    assert [(m.ns, m.id, m.text, m.scale.z) for m in markers] == [
        (f["ns"], f["id"], f["text"], 3) for f in fields
    ]
    assert all(
        np.array_equal(m.points, np.reshape(f["points"], (-1, 3)))
        for m, f in zip(markers, fields, strict=True)
    )
    array.markers[2].points[1].y = math.inf
    with pytest.raises(BadInput, match="a number in points is inf"):
        reader = CdrReader(serialize_message(array), "MarkerArray")
        [reader.message(Marker) for _ in range(reader.count())]


def test_a_plain_decoder_gives_the_fields_and_refuses_what_decode_message_refuses():
    kind = "carla_msgs/msg/CarlaEgoVehicleControl"
    fields = {"throttle": 0.5, "steer": -0.25, "brake": 0.125, "reverse": True, "gear": -1}
    data = serialize_message(build(kind, {"header": {"frame_id": "car"}, **fields}))
    control = vars(plain_decoder(kind)(data))
    assert control.pop("header").frame_id == "car"
    assert control == {**fields, "hand_brake": False, "manual_gear_shift": False}
    with pytest.raises(BadInput, match="its bytes are not a CarlaEgoVehicleControl"):
        plain_decoder(kind)(data[:-6])
    with pytest.raises(BadInput, match="steer is nan"):
        plain_decoder(kind)(serialize_message(build(kind, {"steer": math.nan})))
