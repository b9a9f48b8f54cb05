"""Point clouds from structured arrays, and laser scans from clouds."""

import array
import math
from typing import Any

import numpy as np

from carla_air_ros.messages.motion import header
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp

_DATATYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


def point_type(step: int, **fields: tuple[str, int]) -> np.dtype:
    """The layout of a point: each field's number type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    layout: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": step}
    return np.dtype(layout)


XYZ: dict[str, tuple[str, int]] = {"x": ("<f4", 0), "y": ("<f4", 4), "z": ("<f4", 8)}


class CloudPublisher:
    """Dense clouds of height 1: rays that hit nothing are left out, so no point is NaN."""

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
        """`points` is contiguous, with one item or row for each point."""
        self.publisher.publish_blob(*stamp, len(points), points.nbytes, blob=points)


class ScanPublisher:
    """A one-beam lidar's sweep, in even steps of angle. A ray without a return reads +inf (REP 117)."""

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
        fields = {"header": (stamp, self._frame), "ranges": array.array("f", ranges.tobytes())}
        self.publisher.publish({**self._fixed, **fields})
