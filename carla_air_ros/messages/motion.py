"""Publishers of odometry and of the small sensors. `publisher` is each one's `LazyPublisher`."""

import functools
from collections.abc import Sequence

from rclpy.qos import QoSProfile
from sensor_msgs.msg import NavSatFix, NavSatStatus, Range

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Quaternion, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp

# Ground truth has no error, but to consumers a covariance of zero means "unknown", and filters divide by it.
LEAST_VARIANCE = 1e-6
_LEAST_VARIANCE_TESLA2 = 1e-18


def covariance(variances: Sequence[float], least: float = LEAST_VARIANCE) -> list[float]:
    """A diagonal covariance matrix, row by row."""
    matrix = [0.0] * len(variances) ** 2
    matrix[:: len(variances) + 1] = [max(variance, least) for variance in variances]
    return matrix


@functools.lru_cache(maxsize=64)
def _cached_covariance(*variances: float) -> list[float]:
    """Most sensors have the same variances at every sample. The result must not be changed."""
    return covariance(variances)


def header(group: EndpointGroup, frame: str, stamp: Stamp = (0, 0)) -> dict:
    """The `header` field of a message, with the frame under its public name."""
    return {"header": {"stamp": stamp, "frame_id": group.frame_id(frame)}}


class OdometryPublisher:
    """A publisher of ground-truth `nav_msgs/Odometry`."""

    def __init__(
        self, group: EndpointGroup, name: str, frame: str, child_frame: str, qos: QoSProfile | None = None
    ) -> None:
        exact = {"covariance": covariance([0.0] * 6)}
        fixed = {
            **header(group, frame),
            "child_frame_id": group.frame_id(child_frame),
            "pose": exact,
            "twist": exact,
        }
        self.publisher = group.create_publisher(name, "nav_msgs/msg/Odometry", qos)
        self.publisher.with_template(fixed, ("header.stamp", "pose.pose", "twist.twist"))

    def publish(self, stamp: Stamp, motion: Motion) -> None:
        """The motion is given in the parent frame's axes. Its twist is published in the child's."""
        position, orientation = motion.pose
        linear = frames.unrotate(orientation, motion.velocity)
        angular = frames.unrotate(orientation, motion.angular_velocity)
        self.publisher.publish_values(*stamp, *position, *orientation, *linear, *angular)


class ImuPublisher:
    """A publisher of `sensor_msgs/Imu`, whose orientation is ground truth in `map`."""

    def __init__(self, group: EndpointGroup, name: str, frame: str, gyro_variances: Sequence[float]) -> None:
        fixed = {
            **header(group, frame),
            "orientation_covariance": covariance([0.0] * 3),
            "angular_velocity_covariance": covariance(gyro_variances),
        }
        slots = ("orientation", "angular_velocity", "linear_acceleration", "linear_acceleration_covariance")
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/Imu")
        self.publisher.with_template(fixed, ("header.stamp", *slots))

    def publish(
        self,
        stamp: Stamp,
        orientation: Quaternion,
        angular_velocity: Vector,
        specific_force: Vector,
        accel_variances: Sequence[float],
    ) -> None:
        self.publisher.publish_values(
            *stamp, *orientation, *angular_velocity, *specific_force, *_cached_covariance(*accel_variances)
        )


class NavSatFixPublisher:
    """A publisher of `sensor_msgs/NavSatFix`."""

    def __init__(self, group: EndpointGroup, name: str, frame: str) -> None:
        fixed = {
            **header(group, frame),
            "status": {"service": NavSatStatus.SERVICE_GPS},
            "position_covariance_type": NavSatFix.COVARIANCE_TYPE_DIAGONAL_KNOWN,
        }
        slots = ("header.stamp", "status.status", "latitude", "longitude", "altitude", "position_covariance")
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/NavSatFix").with_template(fixed, slots)

    def publish(
        self, stamp: Stamp, fix: Fix, variances_enu_m2: Sequence[float] = frames.ZERO, has_fix: bool = True
    ) -> None:
        status = NavSatStatus.STATUS_FIX if has_fix else NavSatStatus.STATUS_NO_FIX
        self.publisher.publish_values(*stamp, status, *fix, *_cached_covariance(*variances_enu_m2))


class MagneticFieldPublisher:
    """A publisher of `sensor_msgs/MagneticField`."""

    def __init__(self, group: EndpointGroup, name: str, frame: str, variance_tesla2: float) -> None:
        matrix = covariance([variance_tesla2] * 3, _LEAST_VARIANCE_TESLA2)
        fixed = {**header(group, frame), "magnetic_field_covariance": matrix}
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/MagneticField")
        self.publisher.with_template(fixed, ("header.stamp", "magnetic_field"))

    def publish(self, stamp: Stamp, field_tesla: Vector) -> None:
        self.publisher.publish_values(*stamp, *field_tesla)


class RangePublisher:
    """A publisher of `sensor_msgs/Range` for a single ray."""

    def __init__(self, group: EndpointGroup, name: str, frame: str) -> None:
        self._group, self._frame = group, frame
        self.publisher = group.create_publisher(name, "sensor_msgs/msg/Range")

    def publish(self, stamp: Stamp, range_m: float, min_range_m: float, max_range_m: float) -> None:
        self.publisher.publish_packed(
            {
                **header(self._group, self._frame, stamp),
                "radiation_type": Range.INFRARED,
                "min_range": min_range_m,
                "max_range": max_range_m,
                "range": range_m,
            }
        )
