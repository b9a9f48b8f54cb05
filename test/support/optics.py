"""Pinhole geometry from `camera_info` alone, and boxes from CARLA's own description."""

import numpy as np

from support.ros import pixels
from support.system import moved, true_matrix


def unprojected(depth, info):
    """A point in the optical frame for each pixel, by rows and columns. A pixel's centre is at +0.5."""
    z = pixels(depth).astype(float)
    rows, columns = np.indices(z.shape) + 0.5
    with np.errstate(invalid="ignore"):
        return np.stack(
            [(columns - info.k[2]) / info.k[0] * z, (rows - info.k[5]) / info.k[4] * z, z], axis=-1
        )


def pixel_of(point_in_map, camera_in_map, info):
    """Row and column."""
    u, v, w = info.k.reshape(3, 3) @ moved(np.linalg.inv(camera_in_map), np.array(point_in_map))
    assert w > 0 and 0 <= u / w < info.width and 0 <= v / w < info.height
    return int(v / w), int(u / w)


def outside_m(points_in_map, actor):
    """How far each point is outside an actor's bounding box; 0 inside."""
    box = actor.bounding_box
    local = moved(np.linalg.inv(true_matrix(actor)), points_in_map) - (box.location.x, 0, box.location.z)
    return np.linalg.norm(np.maximum(np.abs(local) - (box.extent.x, box.extent.y, box.extent.z), 0), axis=-1)
