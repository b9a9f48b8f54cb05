"""Joins the slices that a lidar casts at each tick into whole sweeps."""

from typing import NamedTuple

import numpy as np

# A point is a float32 in the world before it is one in the sensor's frame, which blurs a near one's angle.
ANGLE_ERROR_DEG = 0.05
MIN_RANGE_M = 0.2


class Slice(NamedTuple):
    """The points of one tick. Each row of 32-bit words is a point, and begins with x and y in ROS axes."""

    stamp_ns: int
    points: np.ndarray


class _Arc(NamedTuple):
    """An interval of angles, as its middle and half of its width."""

    middle_deg: float
    half_deg: float


class RotationTracker:
    """Estimates the rotation angle of the plain lidar, which CARLA does not report.

    Each sample advances the angle by a known width, and the sample's points limit where it can have begun.
    """

    def __init__(self, fov_deg: float) -> None:
        self._fov_deg, self._angle_deg = fov_deg, 0.0
        self._possible = _Arc(0.0, fov_deg / 2)

    def _between(self, from_deg: float, to_deg: float) -> float:
        return (to_deg - from_deg + self._fov_deg / 2) % self._fov_deg - self._fov_deg / 2

    def _narrow(self, seen: _Arc) -> None:
        known = self._possible
        apart_deg = self._between(known.middle_deg, seen.middle_deg)
        low_deg = max(-known.half_deg, apart_deg - seen.half_deg)
        high_deg = min(known.half_deg, apart_deg + seen.half_deg)
        if low_deg > high_deg + ANGLE_ERROR_DEG or seen.half_deg < ANGLE_ERROR_DEG:
            self._possible = seen  # it rotated while nobody subscribed, or these points fix the angle
        elif known.half_deg + seen.half_deg >= self._fov_deg - abs(apart_deg):  # they meet at both ends
            self._possible = min(known, seen, key=lambda arc: arc.half_deg)
        else:
            half_deg = max(high_deg - low_deg, 0.0) / 2
            self._possible = _Arc(known.middle_deg + (low_deg + high_deg) / 2, half_deg)
        middle_deg, half_deg = self._possible
        off_deg = self._between(middle_deg, self._angle_deg)
        self._angle_deg = middle_deg + min(max(off_deg, -half_deg), half_deg)

    def advance(self, xy: np.ndarray, counts: np.ndarray, width_deg: float, rays: int) -> float:
        """The angle at which a slice ends. Its points are in casting order, `counts` of them a channel."""
        fov_deg, ends = self._fov_deg, np.cumsum(counts)
        x, y = xy[np.array([ends - counts, ends - 1])[:, counts > 0]].astype(float).transpose(2, 0, 1)
        first_deg, last_deg = fov_deg / 2 - np.degrees(np.arctan2(y, x))
        # What each channel's points leave of the slice, of which any part may come before the first.
        room_deg = width_deg * (1 - 1 / rays) - (last_deg - first_deg) % fov_deg
        is_usable = (room_deg > -ANGLE_ERROR_DEG) & (np.hypot(x, y) > MIN_RANGE_M).all(axis=0)
        if is_usable.any():
            best = np.where(is_usable, room_deg, np.inf).argmin()
            half_deg = max(float(room_deg[best]), 0.0) / 2
            self._narrow(_Arc(float(first_deg[best]) - half_deg, half_deg))
        middle_deg, half_deg = self._possible
        self._possible = _Arc((middle_deg + width_deg) % fov_deg, half_deg)
        self._angle_deg = (self._angle_deg + width_deg) % fov_deg
        return self._angle_deg


class Sweeps:
    """Collects a lidar's slices until they make a whole sweep.

    Angles are CARLA's: degrees from the left edge of the field of view, clockwise.
    """

    def __init__(self, fov_deg: float, ray_step_deg: float) -> None:
        self._fov_deg, self._slack_deg = fov_deg, ray_step_deg / 2
        self._slices: list[Slice] | None = None  # None until a sweep begins
        self._end_deg = 0.0

    def forget(self) -> None:
        self._slices = None

    def restart(self) -> None:
        """Expect the slices of a new lidar."""
        self._slices, self._end_deg = None, 0.0

    def _same(self, a_deg: float, b_deg: float, min_slack_deg: float = 0.0) -> bool:
        slack_deg = max(self._slack_deg, min_slack_deg)
        return (a_deg - b_deg + slack_deg) % self._fov_deg < 2 * slack_deg

    def add(self, new: Slice, end_deg: float, width_deg: float) -> list[Slice] | None:
        """Take a slice that ends at an angle. Returns the slices of the sweep that it completes, if any."""
        if width_deg > self._fov_deg - self._slack_deg:
            return [new]
        if not self._same(end_deg - width_deg, self._end_deg, ANGLE_ERROR_DEG):
            self.forget()  # a slice was lost
        if self._slices is None and self._same(end_deg, width_deg):
            self._slices = []
        self._end_deg, so_far = end_deg, self._slices
        if self._same(end_deg, 0.0):
            self._slices = []
        elif end_deg < width_deg - self._slack_deg:
            xy = new.points[:, :2].view("<f4")
            angle_deg = self._fov_deg / 2 - np.degrees(np.arctan2(xy[:, 1], xy[:, 0]))
            is_next = (angle_deg + self._slack_deg / 2) % self._fov_deg < end_deg
            self._slices = [new._replace(points=new.points[is_next])]
            new = new._replace(points=new.points[~is_next])
        else:
            self._slices = None if so_far is None else [*so_far, new]
            return None
        return None if so_far is None else [*so_far, new]
