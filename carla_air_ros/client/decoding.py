"""Plain values and numpy arrays from the bridge's messages."""

import struct
from typing import Any

import numpy as np
from sensor_msgs.msg import Image, PointCloud2, PointField

from carla_air_ros import frames
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ros.cdr_reader import CdrReader
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.ros.odometry_reader import read_odometry

_HEADER_STAMP = struct.Struct("<4xiI")
# The type of a channel, and the shape of a pixel.
_ENCODINGS: dict[str, tuple[str, tuple[int, ...]]] = {
    "bgra8": ("u1", (4,)),
    "bgr8": ("u1", (3,)),
    "rgb8": ("u1", (3,)),
    "mono8": ("u1", ()),
    "mono16": ("<u2", ()),
    "32FC1": ("<f4", ()),
    "32FC2": ("<f4", (2,)),
}
_POINT_TYPES = {
    PointField.INT8: "i1",
    PointField.UINT8: "u1",
    PointField.INT16: "<i2",
    PointField.UINT16: "<u2",
    PointField.INT32: "<i4",
    PointField.UINT32: "<u4",
    PointField.FLOAT32: "<f4",
    PointField.FLOAT64: "<f8",
}


def stamp_ns(message: Any) -> int:
    """The stamp of a message with a header, or the time of a `Clock`."""
    stamp = message.header.stamp if hasattr(message, "header") else message.clock
    return stamp.sec * 10**9 + stamp.nanosec


def raw_stamp_ns(raw: bytes) -> int:
    """As `stamp_ns`, from the serialized message."""
    seconds, nanoseconds = _HEADER_STAMP.unpack_from(raw)
    return seconds * 10**9 + nanoseconds


def _in_map(pose: Pose, *rates_in_body: Vector) -> Motion:
    return Motion(pose, *(frames.rotate(pose.orientation, rate) for rate in rates_in_body))


def motion_of(odometry: Any) -> Motion:
    """The pose and the velocities of an `Odometry`, all in `map`. The acceleration is left at zero."""
    twist = odometry.twist.twist
    return _in_map(pose_of(odometry.pose.pose), vector_of(twist.linear), vector_of(twist.angular))


def raw_motion(raw: bytes) -> Motion:
    """As `motion_of`, from the serialized message."""
    odometry = read_odometry(raw)
    return _in_map(odometry.pose, odometry.linear, odometry.angular)


def _pixels(data: Any, height: int, width: int, encoding: str) -> np.ndarray:
    if encoding not in _ENCODINGS:
        raise BridgeError(f"cannot decode the image encoding '{encoding}'; use read_message()")
    channel_type, pixel_shape = _ENCODINGS[encoding]
    return np.frombuffer(data, channel_type).reshape(height, width, *pixel_shape)


def image_array(image: Image) -> np.ndarray:
    """Rows, columns and, if there are several, channels, in the image's own encoding."""
    return _pixels(image.data, image.height, image.width, image.encoding)


def raw_image_array(raw: bytes) -> np.ndarray:
    """As `image_array`, from the serialized message. The array is the caller's own, and can be written to."""
    reader = CdrReader(raw, "Image")
    reader.unpack("iI"), reader.text()  # the header
    (height, width), encoding = reader.unpack("II"), reader.text()
    reader.unpack("B", alignment=1), reader.unpack("I")  # `is_bigendian` and `step`
    size = reader.count()
    return _pixels(memoryview(raw)[reader.position : reader.position + size], height, width, encoding).copy()


def cloud_array(cloud: PointCloud2) -> np.ndarray:
    """A structured array with one element per point, and the cloud's own field names."""
    point_type = np.dtype(
        {
            "names": [field.name for field in cloud.fields],
            "formats": [_POINT_TYPES[field.datatype] for field in cloud.fields],
            "offsets": [field.offset for field in cloud.fields],
            "itemsize": cloud.point_step,
        }
    )
    return np.frombuffer(cloud.data, point_type)
