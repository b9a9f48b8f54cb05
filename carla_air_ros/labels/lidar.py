"""Which points of a lidar's cloud lie in which object's box."""

import numpy as np

from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import boxes_in, rotation_matrices, spans
from carla_air_ros.labels.schema import OBJECT_POINTS

MARGIN_M = 0.05  # many points lie on the very faces of a box
CLEARANCE_M = 0.06  # the lowest part of a box holds the road, also under a car that pitches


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
    centres, axes, halves = boxes_in(objects, Pose(sensor_in_map.position))
    centres = centres + axes[:, :, 2] * (MARGIN_M + CLEARANCE_M) / 2
    halves = halves + np.array([MARGIN_M, MARGIN_M, (MARGIN_M - CLEARANCE_M) / 2])
    reach = np.einsum("nij,nj->ni", np.abs(axes), halves)
    low, high = (centres - reach).T.astype(np.float32), (centres + reach).T.astype(np.float32)
    with np.errstate(invalid="ignore"):
        points = rotation_matrices(sensor_in_map.orientation).astype(np.float32) @ xyz.T
    x, y, z = points

    # Sorted by x, the points that a box may hold are one span. Only those are compared with that box.
    order = np.flatnonzero((z >= np.fmin.reduce(low[2])) & (z <= np.fmax.reduce(high[2])))
    order = order[np.argsort(x[order])]
    first, last = np.searchsorted(x[order], (low[0], high[0]))
    point, counts = order[spans(first, last - first)], last - first
    pair_y = y[point]
    kept = np.flatnonzero((pair_y >= np.repeat(low[1], counts)) & (pair_y <= np.repeat(high[1], counts)))
    point, counts = point[kept], np.diff(np.searchsorted(kept, np.cumsum(counts)), prepend=0)

    table = np.concatenate([centres, halves, axes.reshape(-1, 9)], axis=1).T.astype(np.float32)
    pairs = np.repeat(table, counts, axis=1)
    offsets = points.take(point, axis=1) - pairs[:3]
    local = offsets[0] * pairs[6:9] + offsets[1] * pairs[9:12] + offsets[2] * pairs[12:]
    outside_m = (np.abs(local) - pairs[3:6]).max(axis=0)
    inside = np.flatnonzero(outside_m <= 0)
    inside = inside[np.argsort(-outside_m[inside])]  # of two values for one point, numpy assigns the last
    rows[point[inside]] = np.repeat(np.arange(len(objects)), counts)[inside]

    totals = np.bincount(rows[rows >= 0], minlength=len(objects))
    hit = np.flatnonzero(totals)
    result = np.empty(len(hit), OBJECT_POINTS)
    result["id"], result["points"] = objects["id"][hit], totals[hit]
    return result, rows
