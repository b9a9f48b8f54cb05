"""How a drone's visible pawn follows its physics: Unreal's sweep, and CARLA-Air's ground clamp."""

import math
from typing import NamedTuple

import numpy as np

from ..pose import Array
from ..scene import kernels
from ..scene.level import Level

HALF_SIZE_M = (0.3, 0.3, 0.1)
_STEP_M, _MAX_STEPS, _BISECTIONS = 0.15, 2000, 8
_CLAMP_FROM_M, _CLEARANCE_M = 100.0, 0.05
_DOWN = np.array([[0.0, 0.0, -1.0]])


class Obstacles(NamedTuple):
    """Everything that a pawn can hit at this tick. Movable obstacles come first."""

    solids: Array
    names: list[str]
    actor_ids: list[int]  # of those that can move; -1 for a drone


class Hit(NamedTuple):
    """A pawn's overlap with an obstacle, in CARLA's axes. `obstacle` is an index, or -1 for the ground."""

    obstacle: int
    normal: Array
    depth_m: float


def _hit_at(position: Array, offset: Array, yaw_rad: float, level: Level, solids: Array) -> Hit | None:
    """The first overlap at a position. An obstacle that the pawn moves away from does not count."""
    touches = kernels.overlaps(np.array([*position, *HALF_SIZE_M, yaw_rad]), solids)
    ground_z = float(level.ground_below(position[None] + (0, 0, 0.5))[0][0])
    if position[2] - HALF_SIZE_M[2] < ground_z:
        touches.append((-1, 0.0, 0.0, 1.0, ground_z + HALF_SIZE_M[2] - position[2]))
    hits = (Hit(index, np.array(normal), depth_m) for index, *normal, depth_m in touches)
    return next((hit for hit in hits if hit.normal @ offset < 0), None)


def sweep(start: Array, end: Array, yaw_rad: float, level: Level, solids: Array) -> tuple[Array, Hit | None]:
    """Move a pawn along a line, without sliding. Return where it stops, and what it has hit."""
    offset = end - start
    if (length_m := math.hypot(*offset)) < 1e-6:
        return end, None
    steps = min(math.ceil(length_m / _STEP_M), _MAX_STEPS)
    for step in range(steps):
        free, blocked = step / steps, (step + 1) / steps
        if hit := _hit_at(start + blocked * offset, offset, yaw_rad, level, solids):
            if stuck := _hit_at(start + free * offset, offset, yaw_rad, level, solids):
                return start + free * offset, stuck
            for _ in range(_BISECTIONS):
                middle = (free + blocked) / 2
                earlier = _hit_at(start + middle * offset, offset, yaw_rad, level, solids)
                free, blocked, hit = (free, middle, earlier) if earlier else (middle, blocked, hit)
            return start + free * offset, hit._replace(depth_m=0.0)
    return end, None


def clamped_z(position: Array, level: Level, moving_solids: Array) -> float:
    """The pawn's height after CARLA-Air's ground clamp.

    A ray from far above lifts the pawn onto the first thing that the ray hits, even a tree or a drone.
    """
    x, y, z = position
    (range_m,), _ = level.rays.cast(position + (0, 0, _CLAMP_FROM_M), _DOWN)
    tops = [z + _CLAMP_FROM_M - range_m]
    ray = np.array([x, y, z + _CLAMP_FROM_M / 2, 0, 0, _CLAMP_FROM_M / 2, 0])
    tops += [moving_solids[i, 2] + moving_solids[i, 5] for i, *_ in kernels.overlaps(ray, moving_solids)]
    return float(max(z, max(tops) + _CLEARANCE_M))
