"""The `carla` module's geometry objects as plain values in ROS axes, and back."""

import math
from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose, Vector


def vector_of(v: Any) -> Vector:
    return frames.ros_from_carla_vector((v.x, v.y, v.z))


def pose_of(placed: Any) -> Pose:
    """The pose of a transform or a bounding box."""
    r = placed.rotation
    return Pose(vector_of(placed.location), frames.ros_from_carla_rotation(r.roll, r.pitch, r.yaw))


def size_of(box: Any) -> Vector:
    half = box.extent
    return (2 * half.x, 2 * half.y, 2 * half.z)


def motion_of(state: Any) -> Motion:
    """The motion in an actor's part of a snapshot."""
    deg_s = state.get_angular_velocity()
    rate = frames.ros_from_carla_rate((math.radians(deg_s.x), math.radians(deg_s.y), math.radians(deg_s.z)))
    return Motion(
        pose_of(state.get_transform()),
        vector_of(state.get_velocity()),
        rate,
        vector_of(state.get_acceleration()),
    )


def to_vector(v: Vector) -> Any:
    return carla.Vector3D(*frames.carla_from_ros_vector(v))


def to_location(position: Vector) -> Any:
    return carla.Location(*frames.carla_from_ros_vector(position))


def to_rate_deg_s(rate_rad_s: Vector) -> Any:
    return carla.Vector3D(*map(math.degrees, frames.carla_from_ros_rate(rate_rad_s)))


def to_transform(pose: Pose) -> Any:
    roll, pitch, yaw = frames.carla_from_ros_rotation(pose.orientation)
    return carla.Transform(to_location(pose.position), carla.Rotation(pitch=pitch, yaw=yaw, roll=roll))
