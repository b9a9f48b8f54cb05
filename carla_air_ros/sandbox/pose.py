"""Poses as 4x4 matrices in CARLA's frame: x forward, y right, z up, metres."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .options import Refusal

Array = NDArray[Any]
GRAVITY = 9.81
MAX_MAGNITUDE = 1e10


def make_pose(location: Sequence[float] | Array, pitch: float = 0, yaw: float = 0, roll: float = 0) -> Array:
    """Build a pose from a location and CARLA's angles in degrees.

    Pitch lifts the nose, yaw turns right, and roll lowers the right side.
    """
    pitch, yaw, roll = math.radians(pitch), math.radians(yaw), math.radians(roll)
    cp, sp = math.cos(pitch), math.sin(pitch)
    cy, sy = math.cos(yaw), math.sin(yaw)
    cr, sr = math.cos(roll), math.sin(roll)
    return np.array(
        [
            [cp * cy, cy * sp * sr - sy * cr, -cy * sp * cr - sy * sr, location[0]],
            [cp * sy, sy * sp * sr + cy * cr, cy * sr - sy * sp * cr, location[1]],
            [sp, -cp * sr, cp * cr, location[2]],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def angles_deg(pose: Array) -> tuple[float, float, float]:
    """The pitch, yaw and roll of a pose, in degrees."""
    (xx, xy, _), (yx, yy, _), (zx, zy, zz) = pose[:3, :3].tolist()
    level = math.hypot(xx, yx)
    # Looking straight up or down, yaw and roll are one and the same turn.
    yaw, roll = (math.atan2(yx, xx), math.atan2(-zy, zz)) if level > 1e-7 else (math.atan2(-xy, yy), 0.0)
    return math.degrees(math.atan2(zx, level)), math.degrees(yaw), math.degrees(roll)


def directions(azimuth_rad: Array, elevation_rad: Array) -> Array:
    """Unit vectors, (n, 3), for angles that broadcast. Azimuth is to the right and elevation up."""
    level = np.cos(elevation_rad)
    axes = np.broadcast_arrays(
        level * np.cos(azimuth_rad), level * np.sin(azimuth_rad), np.sin(elevation_rad)
    )
    return np.stack(axes, axis=-1).reshape(-1, 3)


def finite(values: Any, *shape: int) -> Array:
    """Convert a client's numbers to an array, and refuse them unless they are finite and of `shape`.

    In `shape`, -1 means any length. One NaN would spread to everything that its actor touches, and a huge
    number would soon become NaN.
    """
    array = np.array(values, dtype=float)
    if not (abs(array) <= MAX_MAGNITUDE).all():
        cause = f"beyond the limit of {MAX_MAGNITUDE:g}" if np.isfinite(array).all() else "not finite"
        raise Refusal(f"a number is {cause}: {values}")
    if shape and array.reshape(shape).shape != array.shape:
        raise Refusal(f"not of the shape {shape}: {values}")
    return array


def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
