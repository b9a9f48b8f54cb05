"""The quick reader of Odometry, against rclpy's own serializer."""

import pytest
from rclpy.serialization import serialize_message

from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.odometry_reader import read_odometry
from support.ros import make

FIELDS = {
    "header.stamp.sec": 7,
    "header.stamp.nanosec": 11,
    "pose.pose.position": (1.5, -2.5, 3.5),
    "pose.pose.orientation": (2, 4, 5, 6),
    "pose.covariance": [float("nan")] * 36,
    "twist.twist.linear": (4.5, 5.5, -6.5),
    "twist.twist.angular": (0.1, -0.2, 0.3),
}


def serialized(more):
    return serialize_message(make("nav_msgs/msg/Odometry", FIELDS | more))


@pytest.mark.parametrize("length", range(9))
def test_every_field_is_read_at_every_alignment(length):
    frame, child = "m" * length, "cär" * (length % 4)
    read = read_odometry(serialized({"header.frame_id": frame, "child_frame_id": child}))
    assert read[:3] == (7_000_000_011, frame, child)
    assert read.pose.position == (1.5, -2.5, 3.5)
    assert read.pose.orientation == pytest.approx((2 / 9, 4 / 9, 5 / 9, 6 / 9))
    assert (read.linear, read.angular) == ((4.5, 5.5, -6.5), (0.1, -0.2, 0.3))


@pytest.mark.parametrize(
    "field", ["pose.pose.position.x", "pose.pose.orientation.w", "twist.twist.angular.z"]
)
@pytest.mark.parametrize("value", [float("nan"), -1e30])
def test_an_invalid_number_is_refused_by_its_name(field, value):
    with pytest.raises(BadInput, match=f"{field} is"):
        read_odometry(serialized({field: value}))


@pytest.mark.parametrize("size", [0, 10, 30, 600])
def test_a_message_that_is_cut_off_is_refused(size):
    with pytest.raises(BadInput, match="not a Odometry"):
        read_odometry(serialized({})[:size])
