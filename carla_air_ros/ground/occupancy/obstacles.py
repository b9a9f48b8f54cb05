"""The cells in which the town's bounding boxes reach into a band of heights. No ROS, no simulator.

CARLA gives one box for each mesh. So the box of a tree or of a street lamp stands on the ground, and is as
wide as the crown or the arm. Rays would find the true shapes, but each ray is a call that the server's game
thread answers, and a town would need millions.
"""

import itertools
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.occupancy.lanes import LaneMap

# CARLA's traffic uses every lane, so up to this height the part of a loose box over a lane must be air.
HEADROOM_M = 3.0
_POST_M, _PROP_M = 1.0, 8.0  # the longest side from above of what is taken to fill its box, tall and low
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = [[corner, corner | bit] for corner in range(8) for bit in (1, 2, 4) if not corner & bit]


class Band(NamedTuple):
    """The heights above the nearest lane at which obstacles count."""

    bottom_m: float
    top_m: float
    is_for_drone: bool  # then all that is above the band counts too


class Solid(NamedTuple):
    """A bounding box in `map`. A loose box may be mostly air."""

    corners: np.ndarray
    is_loose: bool


def solid_of(pose: Pose, size_m: Vector, is_vehicle: bool = False) -> Solid:
    axes = np.array([frames.rotate(pose.orientation, axis) for axis in ((1, 0, 0), (0, 1, 0), (0, 0, 1))])
    sides = axes * np.abs(size_m)[:, None]  # a mirrored mesh has a negative size
    length_m, height_m = np.hypot(sides[:, 0], sides[:, 1]).max(), np.abs(sides[:, 2]).sum()
    is_loose = not is_vehicle and length_m > (_POST_M if height_m > HEADROOM_M else _PROP_M)
    return Solid(_CORNERS @ sides + pose.position, bool(is_loose))


def draw_obstacles(lanes: LaneMap, solids: list[Solid], band: Band) -> Generator[None, None, np.ndarray]:
    """Whether each cell is occupied. It is if a box touches it, so that no thin pole is lost."""
    top_m = np.inf if band.is_for_drone else band.top_m
    deck_m = lanes.highest_z_m - lanes.lowest_z_m  # of a road that passes over another
    is_deck = (deck_m > HEADROOM_M) & (deck_m >= band.bottom_m) & (deck_m <= top_m)
    height, width = lanes.is_lane.shape
    is_occupied = is_deck.repeat(lanes.block, axis=0)[:height].repeat(lanes.block, axis=1)[:, :width].copy()
    yield
    corners = np.array([solid.corners for solid in solids]).reshape(-1, 8, 3)
    is_loose = np.array([solid.is_loose for solid in solids], bool)
    low_z_m, high_z_m = corners[..., 2].min(axis=1), corners[..., 2].max(axis=1)
    near = np.flatnonzero(
        (high_z_m >= lanes.lowest_z_m.min() + band.bottom_m) & (low_z_m <= lanes.lowest_z_m.max() + top_m)
    )
    for shapes, rows, columns in lanes.grid.cells_of(corners[near][:, _EDGES, :2], is_touch_enough=True):
        yield
        boxes, road_z_m = near[shapes], lanes.road_z_m(rows, columns)
        low_m, high_m = low_z_m[boxes] - road_z_m, high_z_m[boxes] - road_z_m
        is_hollow = is_loose[boxes] & lanes.is_lane[rows, columns]
        low_m[is_hollow] = np.maximum(low_m[is_hollow], HEADROOM_M)
        is_hit = np.maximum(low_m, band.bottom_m) <= np.minimum(high_m, top_m)
        is_occupied[rows[is_hit], columns[is_hit]] = True
    return is_occupied
