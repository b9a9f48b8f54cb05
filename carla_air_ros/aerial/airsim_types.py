"""Converts plain values to AirSim's structs, and back without any check. The axes stay AirSim's.

Only the probes read structs so. The aerial node reads them with `replies.py`.
"""

from typing import Any

from carla_air_ros.frames import ZERO, Pose, Quaternion, Vector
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


def to_kinematics(pose: Pose, velocity: Vector = ZERO, body_rate: Vector = ZERO) -> Struct:
    """The argument of `simSetKinematics`, without acceleration."""
    return {
        **to_pose(pose),
        "linear_velocity": to_struct(velocity),
        "angular_velocity": to_struct(body_rate),
        "linear_acceleration": to_struct(ZERO),
        "angular_acceleration": to_struct(ZERO),
    }


def camera_pose_of(image: Struct) -> Pose:
    """The pose of the camera that took an image of `simGetImages`."""
    return Pose(vector_of(image["camera_position"]), quaternion_of(image["camera_orientation"]))
