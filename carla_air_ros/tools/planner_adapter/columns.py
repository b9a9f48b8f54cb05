"""Remembers what a depth camera has seen, as columns that are solid from the floor up to their top.

CARLA-Air lifts a drone onto anything above it, so the space beneath a tree is as bad as a wall.
"""

import itertools
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector

CELL_M = 0.2
NEAREST_M, FARTHEST_M = 0.2, 20.0  # a high overhang leaves the image long before the drone is under it
KEPT_M = 30.0
HEADROOM_M = 0.4  # EGO-Planner inflates a cloud upwards by one cell only
WIDEST_GAP_M = 2.0
_BODY_HEIGHT_M = 0.2  # below the drone's centre
_SEEN_THROUGH_M = 0.5
_DIRECTIONS = 720


class DepthView(NamedTuple):
    """A depth image in metres, with its optical frame's pose. Pixel centres are at whole numbers."""

    depth_m: np.ndarray
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy
    pose: Pose

    @property
    def axes(self) -> np.ndarray:
        """The optical frame's axes, as rows."""
        return np.array(
            [frames.rotate(self.pose.orientation, (x, y, z)) for x, y, z in np.eye(3)], np.float32
        )

    def rays(self) -> np.ndarray:
        """For each pixel, the way from the camera to the point that has a depth of 1 m."""
        (fx, fy, cx, cy), (right, down, ahead) = self.intrinsics, self.axes
        rows, columns = (np.arange(count, dtype=np.float32) for count in self.depth_m.shape)
        return ((rows - cy) / fy)[:, None, None] * down + (((columns - cx) / fx)[:, None] * right + ahead)

    def sees_through(self, points: np.ndarray) -> np.ndarray:
        """For each point, whether the image shows only things behind it, at its pixel and around that."""
        (fx, fy, cx, cy), (height, width) = self.intrinsics, self.depth_m.shape
        x, y, z = self.axes @ (points - self.pose.position).T
        ahead_m = np.maximum(z, NEAREST_M)
        u, v = (np.rint(value).astype(int) for value in (cx + fx * x / ahead_m, cy + fy * y / ahead_m))
        is_shown = (z > NEAREST_M) & (u > 0) & (u < width - 1) & (v > 0) & (v < height - 1)
        u, v = u[is_shown], v[is_shown]
        around_m = np.min([self.depth_m[v + dv, u + du] for dv in (-1, 0, 1) for du in (-1, 0, 1)], axis=0)
        is_shown[is_shown] = around_m > z[is_shown] + _SEEN_THROUGH_M
        return is_shown


def _cells(points: np.ndarray) -> np.ndarray:
    return np.floor(points[..., :2] / CELL_M).astype(np.int64)


class Columns:
    """The highest point that was seen in each cell of the floor. What lies below z = 0 is ignored."""

    def __init__(self) -> None:
        self.tops = np.empty((0, 3))

    def add(self, view: DepthView) -> None:
        """Add what the view shows, and forget what has moved away or is far behind."""
        is_near = np.abs(self.tops[:, :2] - view.pose.position[:2]).max(axis=1) < KEPT_M
        kept = self.tops[is_near & ~view.sees_through(self.tops)]
        is_valid = (view.depth_m > NEAREST_M) & (view.depth_m < FARTHEST_M)
        seen = view.rays()[is_valid] * view.depth_m[is_valid, None] + view.pose.position
        points = np.concatenate([kept, seen[seen[:, 2] > 0]])
        points = points[np.argsort(-points[:, 2])]
        self.tops = points[np.unique(_cells(points) @ (1 << 32, 1), return_index=True)[1]]

    def _near(self, position: Vector, range_m: float) -> np.ndarray:
        return self.tops[np.abs(self.tops[:, :2] - position[:2]).max(axis=1) < range_m]

    def gap_m(self, way: list[Vector]) -> float:
        """How near a way comes, sideways, to a column that it does not pass over. At most `WIDEST_GAP_M`."""
        points = np.concatenate([way, *(np.linspace(a, b, 9) for a, b in itertools.pairwise(way))])
        tops = self._near(way[0], np.abs(points - way[0]).max() + WIDEST_GAP_M)
        gaps_m = np.linalg.norm(points[:, None, :2] - tops[:, :2], axis=2)
        return float(gaps_m.min(initial=WIDEST_GAP_M, where=points[:, 2:] < tops[:, 2] + _BODY_HEIGHT_M))

    def cloud(self, position: Vector, range_m: float, ceiling_m: float) -> np.ndarray:
        """Points that fill the columns around a position, from the floor to the top or to the ceiling."""
        tops = self._near(position, range_m)
        heights_m = np.arange(CELL_M / 2, ceiling_m, CELL_M)
        columns, levels = np.nonzero(heights_m <= tops[:, 2:] + HEADROOM_M)
        return np.column_stack([tops[columns, :2], heights_m[levels]])

    def depth_m(self, view: DepthView, range_m: float) -> np.ndarray:
        """The view's image, with a wall under everything that is higher than the camera."""
        position, rays = view.pose.position, view.rays()
        tops = self._near(position, range_m)
        tops = tops[tops[:, 2] > position[2]]
        # In each direction only the nearest such column counts. Neighbours can be two cells apart.
        east, north = (tops[:, :2] - position[:2]).T
        distance_m, per_rad = np.maximum(np.hypot(east, north), NEAREST_M), _DIRECTIONS / (2 * np.pi)
        reach = np.ceil(np.arctan(CELL_M / distance_m) * per_rad).astype(int)
        steps = np.arange(-reach.max(initial=0), reach.max(initial=0) + 1)
        columns, step = np.nonzero(np.abs(steps) <= reach[:, None])
        directions = (
            np.rint(np.arctan2(north, east) * per_rad).astype(int)[columns] + steps[step]
        ) % _DIRECTIONS
        order = np.argsort(distance_m[columns])
        covered, first = np.unique(directions[order], return_index=True)
        wall_m, top_m = np.full((2, _DIRECTIONS), 1e6, np.float32)
        wall_m[covered], top_m[covered] = distance_m[columns[order[first]]], tops[columns[order[first]], 2]

        of_pixel = np.rint(np.arctan2(rays[..., 1], rays[..., 0]) * per_rad).astype(int) % _DIRECTIONS
        depth_m = wall_m[of_pixel] / np.maximum(np.hypot(rays[..., 0], rays[..., 1]), 1e-6)
        is_hit = (wall_m[of_pixel] < 1e6) & (position[2] + depth_m * rays[..., 2] <= top_m[of_pixel])
        # A real wall keeps its measured depth.
        return np.where(is_hit & (depth_m < view.depth_m - 2 * CELL_M), depth_m, view.depth_m)
