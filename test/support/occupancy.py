"""Reads occupancy grids, and compares them with CARLA's own waypoints."""

import carla
import numpy as np


def cells_of(grid):
    return np.array(grid.data, np.int8).reshape(grid.info.height, grid.info.width)


def origin_of(grid):
    return grid.info.origin.position.x, grid.info.origin.position.y


def values_at(grid, points):
    """The values of the cells under some points in `map`."""
    columns, rows = ((np.array(points)[:, :2] - origin_of(grid)) // grid.info.resolution).astype(int).T
    return cells_of(grid)[rows, columns]


def lane_iou(town, is_free, origin_xy, resolution_m, samples=15_000):
    """The intersection over the union of the free cells and the driving lanes, at random points."""
    in_cells = np.random.default_rng(3).uniform(0, is_free.shape[::-1], (samples, 2))
    places = (carla.Location(x, -y, 0) for x, y in (in_cells * resolution_m + origin_xy).tolist())
    is_lane = np.array([town.get_waypoint(place, project_to_road=False) is not None for place in places])
    is_marked = is_free[tuple(in_cells.astype(int).T[::-1])]
    return (is_lane & is_marked).sum() / (is_lane | is_marked).sum()
