"""Finds the point of the town that a click has hit."""

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Vector


def first_hit(origin: Vector, direction: Vector, triangles: np.ndarray) -> Vector | None:
    """Where a ray first meets a triangle, or else the plane z = 0. `triangles` has the shape (n, 3, 3)."""
    # Möller and Trumbore's test, for all triangles at once.
    edge_u, edge_v = triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    from_corner = np.array(origin) - triangles[:, 0]
    p, q = np.cross(direction, edge_v), np.cross(from_corner, edge_u)
    with np.errstate(divide="ignore", invalid="ignore"):  # a ray along a triangle gives NaN, which is no hit
        products = [(from_corner * p).sum(1), (q * direction).sum(1), (edge_v * q).sum(1)]
        u, v, distances = np.array(products) / (edge_u * p).sum(1)
        distances = distances[(u >= 0) & (v >= 0) & (u + v <= 1) & (distances > 0)]
    if distances.size:
        return frames.add(origin, direction, float(distances.min()))
    if origin[2] * direction[2] < 0:
        return frames.add(origin, direction, -origin[2] / direction[2])
    return None
