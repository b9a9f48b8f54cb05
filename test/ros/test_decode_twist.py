"""`cmd_vel` is read straight from its bytes. rclpy's serializer is the oracle."""

import math

import pytest
from rclpy.serialization import serialize_message

from carla_air_ros.messages.commands import decode_twist
from carla_air_ros.ros.fields import BadInput, build

TWIST = {"linear": (1.5, -2.0, 3.25), "angular": (0.1, 0.2, -0.3)}


def stamped(frame, twist=TWIST):
    fields = {"header": {"stamp": (7, 9), "frame_id": frame}, "twist": twist}
    return serialize_message(build("geometry_msgs/TwistStamped", fields))


def test_both_kinds_are_read_whatever_padding_the_frames_name_leaves():
    plain = serialize_message(build("geometry_msgs/Twist", TWIST))
    assert decode_twist("Twist", plain) == ("", *TWIST.values())
    for frame in ("base_link"[:length] for length in range(10)):
        assert decode_twist("TwistStamped", stamped(frame)) == (frame, *TWIST.values())


@pytest.mark.parametrize("number", [math.nan, -math.inf, 2e9])
def test_a_bad_number_is_named(number):
    with pytest.raises(BadInput, match=r"twist\.angular\.y is"):
        decode_twist("TwistStamped", stamped("map", {"angular": (0, number, 0)}))


@pytest.mark.parametrize("data", [b"", stamped("map")[:-9], stamped("map").replace(b"map", b"\xff\xfe\xfd")])
def test_other_bytes_are_refused(data):
    with pytest.raises(BadInput, match="not a TwistStamped"):
        decode_twist("TwistStamped", data)
