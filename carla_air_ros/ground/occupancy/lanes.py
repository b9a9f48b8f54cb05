"""The lanes that a car may drive on, as cells of a grid, and the height of the road near each cell."""

import math
from collections.abc import Generator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from carla_air_ros.ground.occupancy.grid import Grid
from carla_air_ros.opendrive_lanes import DRIVEN, lane_geometry, road_length_m, sample_lanes

MARGIN_M = 30.0  # of the grid, around all lanes
# Neighbours are sampled at different places. A crack between them would be a wall for a planner.
_OVERLAP_M = 0.03
_FINE_ROAD_LENGTH_M = 100_000.0  # a map with more road is sampled less often than once per metre
_BLOCK_M, _MAX_BLOCKS_PER_SIDE = 2.0, 256
_OUTLINE = [[0, 1], [1, 2], [2, 3], [3, 0]]


class LaneMap(NamedTuple):
    """The cells that are on a lane, and the heights of the lanes."""

    grid: Grid
    is_lane: np.ndarray
    block: int  # heights are kept for square blocks with this many cells a side
    lowest_z_m: np.ndarray  # of the lanes in each block, or else of the nearest block that has a lane
    highest_z_m: np.ndarray  # of the lanes in each block, or else minus infinity

    def road_z_m(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.lowest_z_m[rows // self.block, columns // self.block]


def lane_quads(carla_map: Any) -> Generator[None, None, np.ndarray]:
    """The four corners in `map` of each short piece of each lane, made in short steps."""
    opendrive = ElementTree.fromstring(carla_map.to_opendrive())
    spacing_m = max(1.0, road_length_m(opendrive) / _FINE_ROAD_LENGTH_M)
    quads = [np.empty((0, 4, 3))]
    for _, waypoints in sample_lanes(carla_map, opendrive, DRIVEN, spacing_m):
        yield
        centres, leftward, widths_m = lane_geometry(waypoints)
        onward = centres[[1, -1]] - centres[[0, -2]]
        onward /= np.maximum(np.linalg.norm(onward, axis=1, keepdims=True), 1e-9)
        centres[[0, -1]] += onward * [[-_OVERLAP_M], [_OVERLAP_M]]
        half_widths = leftward * (widths_m[:, None] / 2 + _OVERLAP_M)
        left, right = centres + half_widths, centres - half_widths
        quads.append(np.stack([right[:-1], right[1:], left[1:], left[:-1]], axis=1))
    return np.concatenate(quads)


def draw_lanes(quads: np.ndarray, resolution_m: float) -> Generator[None, None, LaneMap]:
    """A cell is on a lane if its centre is."""
    corners_xy = quads[..., :2].reshape(-1, 2) if len(quads) else np.zeros((1, 2))
    grid = Grid.around(corners_xy.min(axis=0) - MARGIN_M, corners_xy.max(axis=0) + MARGIN_M, resolution_m)
    size = (grid.height, grid.width)
    block = math.ceil(max(_BLOCK_M / grid.resolution_m, max(size) / _MAX_BLOCKS_PER_SIDE))
    is_lane, z_m = np.zeros(size, bool), quads[..., 2].mean(axis=1)
    lowest_z_m = np.full([math.ceil(count / block) for count in size], np.inf)
    highest_z_m = -lowest_z_m
    for shapes, rows, columns in grid.cells_of(quads[:, _OUTLINE, :2], is_touch_enough=False):
        yield
        is_lane[rows, columns] = True
        blocks = rows // block * lowest_z_m.shape[1] + columns // block
        # `at` is slow, so it gets only one cell of each run that has the same piece and block.
        is_first = (np.diff(blocks, prepend=-1) != 0) | (np.diff(shapes, prepend=-1) != 0)
        np.minimum.at(lowest_z_m.reshape(-1), blocks[is_first], z_m[shapes[is_first]])
        np.maximum.at(highest_z_m.reshape(-1), blocks[is_first], z_m[shapes[is_first]])
    if not is_lane.any():
        lowest_z_m[:] = 0.0
    while (is_unset := np.isinf(lowest_z_m)).any():
        yield
        wider = np.pad(lowest_z_m, 1, constant_values=np.inf)
        neighbours = (wider[:-2, 1:-1], wider[2:, 1:-1], wider[1:-1, :-2], wider[1:-1, 2:])
        lowest_z_m[is_unset] = np.minimum.reduce(neighbours)[is_unset]
    return LaneMap(grid, is_lane, block, lowest_z_m, highest_z_m)
