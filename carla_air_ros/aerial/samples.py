"""What AirSim's replies contain, after `replies.py` has decoded them. The axes are still AirSim's."""

from typing import NamedTuple

import numpy as np

from carla_air_ros.frames import ZERO, Pose, Quaternion, Vector
from carla_air_ros.geo import Fix


class Kinematics(NamedTuple):
    """A drone's motion in NED. The body rate is forward-right-down."""

    pose: Pose
    velocity: Vector
    body_rate: Vector
    acceleration: Vector


class VehicleState(NamedTuple):
    """A drone's motion, and AirSim's time."""

    air_ns: int
    kinematics: Kinematics


class CollisionInfo(NamedTuple):
    """A drone's last collision. Without one, the time is long ago."""

    air_ns: int
    point_ned: Vector


class EnvironmentSample(NamedTuple):
    """The true position, gravity and air at a drone."""

    position_ned: Vector
    fix: Fix
    gravity: Vector
    air_pressure: float
    temperature: float
    air_density: float


class ImuSample(NamedTuple):
    """An IMU's sample, forward-right-down."""

    air_ns: int
    orientation: Quaternion
    angular_velocity: Vector
    specific_force: Vector


class BarometerSample(NamedTuple):
    """A barometer's sample."""

    air_ns: int
    altitude: float
    pressure: float
    qnh: float


class MagnetometerSample(NamedTuple):
    """A magnetometer's sample, forward-right-down."""

    air_ns: int
    field_gauss: Vector


class GpsSample(NamedTuple):
    """A GPS's sample. It has no fix while AirSim marks it as not valid."""

    air_ns: int
    fix: Fix | None = None
    velocity_ned: Vector = ZERO
    horizontal_error_m: float = 0.0
    vertical_error_m: float = 0.0
    fix_type: float = 0


class DistanceSample(NamedTuple):
    """A range sensor's sample."""

    air_ns: int
    range_m: float
    min_m: float
    max_m: float


class LidarScan(NamedTuple):
    """A lidar's scan: one row for each point, and the sensor's pose in NED."""

    air_ns: int
    points: np.ndarray
    pose: Pose


class Image(NamedTuple):
    """An image's values, row after row, and the camera's pose in NED."""

    pixels: np.ndarray
    camera_pose: Pose
