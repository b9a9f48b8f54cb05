"""Which points of a lidar's cloud lie in which object's box."""

import numpy as np

from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import rotation_matrices, spans
from carla_air_ros.labels.schema import OBJECT_POINTS

MARGIN_M = 0.05  # many points lie on the very faces of a box
CLEARANCE_M = 0.06  # the lowest part of a box holds the road, also under a car that pitches
_GROWTH_M = np.array([MARGIN_M, MARGIN_M, (MARGIN_M - CLEARANCE_M) / 2], np.float32)
_CELLS = 256


def _near_boxes(xy: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The points [2, n] in those cells of a coarse grid that any of the rectangles [2, m] touches."""
    first, last = np.fmin.reduce(low, axis=1)[:, None], np.fmax.reduce(high, axis=1)[:, None]
    per_m = (_CELLS - 4) / (last - first)
    start = first - 2 / per_m  # so the grid's rim, which takes all points outside, stays empty

    def cells_of(places: np.ndarray) -> np.ndarray:
        cells = places - start
        cells *= per_m
        return cells.clip(0, _CELLS - 1, out=cells).astype(np.uint8)

    is_touched = np.zeros((_CELLS, _CELLS), bool)
    for x0, y0, x1, y1 in zip(*cells_of(low).tolist(), *cells_of(high).tolist(), strict=True):
        is_touched[x0 : x1 + 1, y0 : y1 + 1] = True
    x, y = cells_of(xy)
    return np.flatnonzero(is_touched.take(x.astype(np.uint16) * np.uint16(_CELLS) + y))


def _pairs(xy: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points in each rectangle, one rectangle after the other, and how many each rectangle has."""
    near = _near_boxes(xy, low, high)
    near = near[np.argsort(xy[0].take(near))]  # the points that a rectangle may hold are now one span
    x, y = xy.take(near, axis=1)
    first, last = np.searchsorted(x, (low[0], high[0]))
    counts = last - first
    places = spans(first, counts)
    y = y.take(places)
    kept = np.flatnonzero((y >= low[1].repeat(counts)) & (y <= high[1].repeat(counts)))
    ends = np.cumsum(counts)
    return near[places[kept]], np.searchsorted(kept, ends) - np.searchsorted(kept, ends - counts)


def points_in_boxes(
    objects: np.ndarray, sensor_in_map: Pose, xyz: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `OBJECT_POINTS` of a cloud [n, 3] in the sensor's frame, and each point's row of `objects`, or -1.

    A point in two boxes belongs to the one in which it lies deeper.
    """
    rows = np.full(len(xyz), -1, np.int32)
    if not len(objects):
        return np.empty(0, OBJECT_POINTS), rows
    # With the axes of `map`, in which boxes stand upright, but around the sensor, so that float32 is enough.
    table = np.empty((15, len(objects)), np.float32)
    centres, halves, axes = table[:3], table[3:6], table[6:].reshape(3, 3, -1)
    axes[:] = rotation_matrices(objects["orientation"]).transpose(1, 2, 0)
    centres[:] = (objects["centre"] - sensor_in_map.position).T + axes[:, 2] * ((MARGIN_M + CLEARANCE_M) / 2)
    halves[:] = objects["size"].T / 2 + _GROWTH_M[:, None]
    reach = (np.abs(axes[:2]) * np.abs(halves)).sum(axis=1)
    with np.errstate(invalid="ignore"):  # a cloud may hold NaN and infinity
        points = rotation_matrices(sensor_in_map.orientation).astype(np.float32) @ xyz.T
        point, counts = _pairs(points[:2], centres[:2] - reach, centres[:2] + reach)

    pairs = table.repeat(counts, axis=1)
    offsets = points.take(point, axis=1) - pairs[:3]
    local = offsets[0] * pairs[6:9] + offsets[1] * pairs[9:12] + offsets[2] * pairs[12:]
    outside_m = (np.abs(local) - pairs[3:6]).max(axis=0)
    inside = np.flatnonzero(outside_m <= 0)
    point, owners = point[inside], np.arange(len(objects)).repeat(counts)[inside]
    rows[point] = owners
    if (rows[point] != owners).any():
        order = np.argsort(outside_m[inside])
        point, deepest = np.unique(point[order], return_index=True)
        rows[point] = owners = owners[order[deepest]]

    totals = np.bincount(owners, minlength=len(objects))
    hit = np.flatnonzero(totals)
    result = np.empty(len(hit), OBJECT_POINTS)
    result["id"], result["points"] = objects["id"][hit], totals[hit]
    return result, rows
