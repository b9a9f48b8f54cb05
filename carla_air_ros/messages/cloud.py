"""Point clouds from structured arrays, and laser scans from clouds."""

import array
import math
from typing import Any

import numpy as np
from sensor_msgs.msg import PointField

from carla_air_ros.messages.motion import header
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp

_DATATYPES = {
    "i1": PointField.INT8,
    "u1": PointField.UINT8,
    "i2": PointField.INT16,
    "u2": PointField.UINT16,
    "i4": PointField.INT32,
    "u4": PointField.UINT32,
    "f4": PointField.FLOAT32,
    "f8": PointField.FLOAT64,
}


def point_type(step: int, **fields: tuple[str, int]) -> np.dtype:
    """The layout of a point: each field's number type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    layout: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": step}
    return np.dtype(layout)


XYZ: dict[str, tuple[str, int]] = {"x": ("<f4", 0), "y": ("<f4", 4), "z": ("<f4", 8)}


class CloudPublisher:
    """Publishes `PointCloud2`s of height 1. They are dense: a ray that hits nothing has no point."""

    def __init__(self, group: EndpointGroup, name: str, frame: str, point: np.dtype) -> None:
        fields = [
            {"name": field, "offset": layout[1], "datatype": _DATATYPES[layout[0].str[1:]], "count": 1}
            for field, layout in (point.fields or {}).items()
        ]
        fixed = {"height": 1, "fields": fields, "point_step": point.itemsize, "is_dense": True}
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/PointCloud2")
        self.publisher.with_template(
            {**header(group, frame), **fixed}, ("header.stamp", "width", "row_step"), "data"
        )

    def publish(self, stamp: Stamp, points: np.ndarray) -> None:
        """Publish a cloud. `points` is a contiguous array with one item or one row per point."""
        self.publisher.publish_blob(*stamp, len(points), points.nbytes, blob=points)


class ScanPublisher:
    """Publishes the sweeps of a one-beam lidar as `LaserScan`s. A ray without a hit is +inf (REP 117)."""

    def __init__(
        self,
        group: EndpointGroup,
        name: str,
        frame: str,
        fov_rad: float,
        rays: int,
        range_m: float,
        period_s: float,
    ) -> None:
        self._rays, self._step_rad = rays, fov_rad / rays
        # CARLA casts its first ray at the left edge, and stops one step short of the right one.
        self._first_rad = self._step_rad - fov_rad / 2
        self._is_circle = math.isclose(fov_rad, math.tau)
        self._frame = group.frame_id(frame)
        self._fixed = {
            "angle_min": self._first_rad,
            "angle_max": fov_rad / 2,
            "angle_increment": self._step_rad,
            "scan_time": period_s,
            "range_max": range_m,
        }
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/LaserScan")

    def publish(self, stamp: Stamp, x: np.ndarray, y: np.ndarray) -> None:
        bins = np.rint((np.arctan2(y, x) - self._first_rad) / self._step_rad).astype(int)
        bins = bins % self._rays if self._is_circle else bins.clip(0, self._rays - 1)
        ranges = np.full(self._rays, np.inf, np.float32)
        np.minimum.at(ranges, bins, np.hypot(x, y))
        fields = {
            "header": {"stamp": stamp, "frame_id": self._frame},
            "ranges": array.array("f", ranges.tobytes()),
        }
        self.publisher.publish({**self._fixed, **fields})
