"""How a drone's visible pawn follows its physics: Unreal's sweep, and CARLA-Air's ground clamp."""

import math
from typing import NamedTuple

import numpy as np

from ..pose import Array
from ..scene import kernels
from ..scene.level import Level

HALF = (0.3, 0.3, 0.1)
_STRIDE_M, _MOST_STRIDES, _HALVINGS = 0.15, 2000, 8
_CLAMP_FROM_M, _CLEARANCE_M = 100.0, 0.05
_DOWN = np.array([[0.0, 0.0, -1.0]])


class Obstacles(NamedTuple):
    """Everything solid at this tick, but the pawn itself. What can move comes first."""

    solids: Array
    names: list[str]
    actor_ids: list[int]  # of those that can move; -1 for a drone


class Hit(NamedTuple):
    """In CARLA's axes. `obstacle` is an index, or -1 for the ground."""

    obstacle: int
    normal: Array
    depth_m: float


def _hit_at(position: Array, way: Array, yaw_rad: float, level: Level, solids: Array) -> Hit | None:
    """What it is leaving does not stop it."""
    touches = kernels.overlaps(np.array([*position, *HALF, yaw_rad]), solids)
    ground_z = float(level.ground_below(position[None] + (0, 0, 0.5))[0][0])
    if position[2] - HALF[2] < ground_z:
        touches.append((-1, 0.0, 0.0, 1.0, ground_z + HALF[2] - position[2]))
    hits = (Hit(index, np.array(normal), depth_m) for index, *normal, depth_m in touches)
    return next((hit for hit in hits if hit.normal @ way < 0), None)


def sweep(start: Array, end: Array, yaw_rad: float, level: Level, solids: Array) -> tuple[Array, Hit | None]:
    """Where a pawn gets to on its way, and what stops it there. It does not slide along that."""
    way = end - start
    if (length_m := math.hypot(*way)) < 1e-6:
        return end, None
    strides = min(math.ceil(length_m / _STRIDE_M), _MOST_STRIDES)
    for stride in range(strides):
        free, blocked = stride / strides, (stride + 1) / strides
        if hit := _hit_at(start + blocked * way, way, yaw_rad, level, solids):
            if stuck := _hit_at(start + free * way, way, yaw_rad, level, solids):
                return start + free * way, stuck
            for _ in range(_HALVINGS):
                middle = (free + blocked) / 2
                earlier = _hit_at(start + middle * way, way, yaw_rad, level, solids)
                free, blocked, hit = (free, middle, earlier) if earlier else (middle, blocked, hit)
            return start + free * way, hit._replace(depth_m=0.0)
    return end, None


def clamped_z(position: Array, level: Level, moving_solids: Array) -> float:
    """A ray from far above lifts the pawn onto the first thing that it meets, be that a tree or a drone."""
    x, y, z = position
    (range_m,), _ = level.rays.cast(position + (0, 0, _CLAMP_FROM_M), _DOWN)
    tops = [z + _CLAMP_FROM_M - range_m]
    ray = np.array([x, y, z + _CLAMP_FROM_M / 2, 0, 0, _CLAMP_FROM_M / 2, 0])
    tops += [moving_solids[i, 2] + moving_solids[i, 5] for i, *_ in kernels.overlaps(ray, moving_solids)]
    return float(max(z, max(tops) + _CLEARANCE_M))
