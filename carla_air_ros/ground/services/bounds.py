"""The `Bounds` of `simulation_interfaces`: those of a body's box, and whether a body overlaps given ones."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.services.results import Refused, Result
from carla_air_ros.ros.fields import BadInput, Fields, find_type, vector_of

Bounds = find_type("simulation_interfaces/msg/Bounds")  # None without the package
Box = tuple[Pose, Vector]  # a box's pose in its body, and its full size


def _axes(pose: Pose) -> np.ndarray:
    """The pose's x, y and z axis as rows."""
    return np.array([frames.rotate(pose.orientation, tuple(axis)) for axis in np.eye(3)])


def around(box: Box) -> Fields:
    """The least `Bounds` along the body's axes that hold its box: the upper corner, and then the lower."""
    pose, size_m = box
    half_m = np.abs(_axes(pose)).T @ size_m / 2
    return {"type": Bounds.TYPE_BOX, "points": [(pose.position + sign * half_m).tolist() for sign in (1, -1)]}


def sphere_overlaps(centre: Vector, radius_m: float, body: Pose, box: Box) -> bool:
    inside = frames.relative(frames.compose(body, box[0]), Pose(centre)).position
    return bool(np.linalg.norm(np.maximum(np.abs(inside) - np.divide(box[1], 2), 0)) <= radius_m)


def box_overlaps(corner: Vector, opposite: Vector, body: Pose, box: Box) -> bool:
    """Two boxes overlap unless one of 15 directions separates them: their axes, and those axes' products."""
    pose = frames.compose(body, box[0])
    own, maps = _axes(pose), np.eye(3)
    directions = np.vstack([own, maps, np.cross(own[:, None], maps).reshape(-1, 3)])
    reach_m = (
        np.abs(directions @ own.T) @ box[1] + np.abs(directions) @ np.abs(np.subtract(corner, opposite))
    ) / 2
    apart_m = np.abs(directions @ (pose.position - np.add(corner, opposite) / 2))
    return bool((apart_m <= reach_m).all())


def overlap_test(bounds: Any) -> Callable[[Pose, Box], bool] | None:
    """A function of a body's pose and box, for `Bounds` in `map`. None for empty bounds."""
    if bounds.type == Bounds.TYPE_EMPTY:
        return None
    if bounds.type not in (Bounds.TYPE_BOX, Bounds.TYPE_SPHERE):
        raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "the bounds of a filter must be a box or a sphere")
    if len(bounds.points) != 2:
        raise BadInput(f"a box or a sphere has 2 points, and the bounds have {len(bounds.points)}")
    first, second = map(vector_of, bounds.points)
    if bounds.type == Bounds.TYPE_BOX:
        return functools.partial(box_overlaps, first, second)
    return functools.partial(sphere_overlaps, first, second[0])
