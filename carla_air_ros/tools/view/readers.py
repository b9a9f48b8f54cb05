"""Plain data from serialized markers, transforms and paths. rclpy's decoder is too slow for these."""

from typing import Any, NamedTuple

import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros.frames import Pose
from carla_air_ros.ros.cdr_reader import CdrReader, check_array
from carla_air_ros.ros.fields import MAX_MAGNITUDE, normalised

MARKER_ARRAY = "visualization_msgs/msg/MarkerArray"
TOWN, ACTORS, TRAFFIC_LIGHTS = (f"carla/scene/{name}" for name in ("town", "actors", "traffic_lights"))


class StampedTransform(NamedTuple):
    """The pose of a child frame in its parent at one time."""

    stamp_ns: int
    parent: str
    child: str
    pose: Pose


def read_markers(data: bytes, marker_type: int) -> list[Any]:
    """The markers of one type that a `MarkerArray` adds. Their points and colours are arrays."""
    with CdrReader(data, "MarkerArray") as reader:
        markers = [reader.message(Marker) for _ in range(reader.count())]
    return [marker for marker in markers if marker.action == Marker.ADD and marker.type == marker_type]


def extent_of_town(markers: list[Any]) -> np.ndarray:
    """The least and the greatest corner of the town's roads. The ground reaches far beyond those."""
    points = np.concatenate([marker.points for marker in [m for m in markers if m.ns == "Roads"] or markers])
    return np.array([points.min(axis=0), points.max(axis=0)])


def _header(reader: CdrReader) -> tuple[int, str]:
    seconds, nanoseconds = reader.unpack("iI")
    return seconds * 10**9 + nanoseconds, reader.text()


def read_transforms(data: bytes) -> list[StampedTransform]:
    """The transforms of a `TFMessage`. As in tf2, one with a NaN is left out."""
    transforms = []
    with CdrReader(data, "TFMessage") as reader:
        for _ in range(reader.count()):
            (stamp_ns, parent), child = _header(reader), reader.text()
            numbers = reader.unpack("7d", alignment=8)
            if sum(map(abs, numbers)) <= MAX_MAGNITUDE:
                pose = Pose(numbers[:3], normalised(*numbers[3:]))
                transforms.append(StampedTransform(stamp_ns, parent, child, pose))
    return transforms


def read_path(data: bytes) -> tuple[str, np.ndarray]:
    """The frame of a `Path`, and its positions in rows."""
    positions = []
    with CdrReader(data, "Path") as reader:
        _, frame = _header(reader)
        for _ in range(reader.count()):
            _header(reader)
            positions.append(reader.unpack("3d32x", alignment=8))
    check_array(points := np.array(positions).reshape(-1, 3), "a position")
    return frame, points
