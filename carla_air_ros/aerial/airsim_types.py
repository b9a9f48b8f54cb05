"""AirSim's structs as plain values, and back. Axes stay AirSim's."""

from typing import Any

from carla_air_ros.frames import Pose, Quaternion, Vector
from carla_air_ros.geo import Fix

Struct = dict[str, Any]
_KEYS = ("x_val", "y_val", "z_val", "w_val")


def vector_of(struct: Struct) -> Vector:
    return (struct["x_val"], struct["y_val"], struct["z_val"])


def quaternion_of(struct: Struct) -> Quaternion:
    return (struct["x_val"], struct["y_val"], struct["z_val"], struct["w_val"])


def pose_of(struct: Struct) -> Pose:
    return Pose(vector_of(struct["position"]), quaternion_of(struct["orientation"]))


def fix_of(struct: Struct) -> Fix:
    return Fix(struct["latitude"], struct["longitude"], struct["altitude"])


def to_struct(values: Vector | Quaternion) -> Struct:
    return dict(zip(_KEYS, map(float, values), strict=False))


def to_pose(pose: Pose) -> Struct:
    return {"position": to_struct(pose.position), "orientation": to_struct(pose.orientation)}
