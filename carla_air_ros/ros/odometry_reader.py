"""Reads a serialized `nav_msgs/Odometry` quickly. At 1 kHz, rclpy's decoding takes a fifth of a core."""

from typing import NamedTuple

from nav_msgs.msg import Odometry

from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ros.cdr_reader import CdrReader
from carla_air_ros.ros.fields import MAX_MAGNITUDE, decode_message, normalised

# The pose and the twist, each followed by a covariance that is skipped.
_NUMBERS = "7d288x6d288x"


class OdometryFields(NamedTuple):
    """An Odometry without its covariances. The orientation is a unit quaternion."""

    stamp_ns: int
    frame_id: str
    child_frame_id: str
    pose: Pose
    linear: Vector
    angular: Vector


def read_odometry(data: bytes) -> OdometryFields:
    """Raise `BadInput` where `decode_message` would."""
    with CdrReader(data, "Odometry") as reader:
        seconds, nanoseconds = reader.unpack("iI")
        frame_id, child_frame_id = reader.text(), reader.text()
        numbers = reader.unpack(_NUMBERS, alignment=8)
    if not all(abs(number) <= MAX_MAGNITUDE for number in numbers):
        decode_message(Odometry, data)  # its error names the field
    pose = Pose(numbers[:3], normalised(*numbers[3:7]))
    stamp_ns = seconds * 10**9 + nanoseconds
    return OdometryFields(stamp_ns, frame_id, child_frame_id, pose, numbers[7:10], numbers[10:])
