"""Joins the slices that a lidar casts at each tick into whole sweeps."""

from typing import NamedTuple

import numpy as np


class Slice(NamedTuple):
    """Rows of 32-bit words, each a point that begins with x and y in ROS axes."""

    stamp_ns: int
    points: np.ndarray


class Sweeps:
    """Angles are CARLA's: degrees from the left edge of the field of view, clockwise."""

    def __init__(self, fov_deg: float, ray_step_deg: float) -> None:
        self._fov_deg, self._slack_deg = fov_deg, ray_step_deg / 2
        self._slices: list[Slice] | None = None  # None until a sweep begins
        self._end_deg = 0.0

    def forget(self) -> None:
        self._slices = None

    def _same(self, a_deg: float, b_deg: float) -> bool:
        return (a_deg - b_deg + self._slack_deg) % self._fov_deg < 2 * self._slack_deg

    def add(self, new: Slice, end_deg: float, width_deg: float) -> list[Slice] | None:
        """Take a slice that ends at an angle. Returns the slices of the sweep that it completes, if any."""
        if width_deg > self._fov_deg - self._slack_deg:
            return [new]
        if not self._same(end_deg - width_deg, self._end_deg):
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
