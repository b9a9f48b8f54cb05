"""A grid of square cells in `map`, and the cells that convex shapes cover. No ROS, no simulator."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_CELLS = 16_000_000
_SHAPES_PER_STEP, _CELLS_PER_STEP = 64, 30_000


class Cells(NamedTuple):
    """Some cells of a grid, each with the index of the shape that covers it."""

    shapes: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All numbers of several ranges. The first result says which range each number is from."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - (np.cumsum(counts) - counts))[owners]


def _covered(low: np.ndarray, high: np.ndarray, reach: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first and the number of the indices below `count` that are within `reach` of each interval."""
    first, end = np.ceil(low - reach).clip(0, count), (np.floor(high + reach) + 1).clip(0, count)
    return first.astype(int), np.maximum(end - first, 0).astype(int)


class Grid(NamedTuple):
    """The layout of an `OccupancyGrid`. Rows run along x, and the first cell's corner is the origin."""

    origin_x_m: float
    origin_y_m: float
    resolution_m: float
    height: int
    width: int

    @classmethod
    def around(cls, low_xy: np.ndarray, high_xy: np.ndarray, resolution_m: float) -> "Grid":
        """The grid over a rectangle. Its cells are a multiple of `resolution_m` if they would be too many."""
        multiple = max(1, int(math.sqrt(np.prod(high_xy - low_xy) / MAX_CELLS) / resolution_m))
        while True:
            side_m = multiple * resolution_m
            first = np.floor(low_xy / side_m)
            width, height = (int(count) for count in np.floor(high_xy / side_m) + 1 - first)
            if width * height <= MAX_CELLS:
                return cls(float(first[0] * side_m), float(first[1] * side_m), side_m, height, width)
            multiple += 1

    def cells_of(self, edges_xy: np.ndarray, is_touch_enough: bool) -> Iterator[Cells]:
        """The cells whose centres lie in convex shapes, or else all that they touch, a few at a time.

        `edges_xy` has the axes shape, edge, end and coordinate. A shape is the hull of its edges, and these
        must include its outline.
        """
        reach = 0.5 - 1e-6 if is_touch_enough else 0.0
        for start in range(0, len(edges_xy), _SHAPES_PER_STEP):
            # In these units, the centre of a cell is at its column and row.
            edges = (edges_xy[start : start + _SHAPES_PER_STEP] - self[:2]) / self.resolution_m - 0.5
            ys = edges[..., 1]
            shapes, rows = _ranges(*_covered(ys.min(axis=(1, 2)), ys.max(axis=(1, 2)), reach, self.height))
            firsts, counts = _covered(*_extent_in_rows(edges[shapes], rows, reach), reach, self.width)
            cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _CELLS_PER_STEP)) + 1
            for part in np.split(np.arange(len(rows)), cuts):
                spans, columns = _ranges(firsts[part], counts[part])
                yield Cells(start + shapes[part][spans], rows[part][spans], columns)


def _extent_in_rows(edges: np.ndarray, rows: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest x of each set of edges, within `reach` of its row."""
    (x0, y0), (x1, y1) = edges.transpose(2, 3, 0, 1)
    below, above = rows[:, None] - reach, rows[:, None] + reach
    is_crossing = (np.minimum(y0, y1) <= above) & (np.maximum(y0, y1) >= below)
    rise = np.where(y0 == y1, 1e-12, y1 - y0)
    xs = np.stack([x0 + (x1 - x0) * ((y - y0) / rise).clip(0, 1) for y in (below, above)])
    return (
        xs.min(axis=(0, 2), where=is_crossing, initial=np.inf),
        xs.max(axis=(0, 2), where=is_crossing, initial=-np.inf),
    )
