"""Odometry and the small sensors. Each function says which values its outlet's `publish_values` takes."""

from collections.abc import Sequence

from rclpy.qos import QoSProfile

from carla_air_ros import frames
from carla_air_ros.frames import Motion
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp
from carla_air_ros.ros.publisher import LazyPublisher

# Ground truth has no error, but to consumers a covariance of zero means "unknown", and filters divide by it.
LEAST_VARIANCE = 1e-6


def covariance(variances: Sequence[float], least: float = LEAST_VARIANCE) -> list[float]:
    size = range(len(variances))
    return [max(variances[row], least) if row == column else 0.0 for row in size for column in size]


def header(group: EndpointGroup, frame: str) -> dict:
    return {"header": {"frame_id": group.frame_id(frame)}}


class OdometryPublisher:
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
        """The motion is given in the parent frame's axes; its twist is published in the child's."""
        position, orientation = motion.pose
        linear = frames.unrotate(orientation, motion.velocity)
        angular = frames.unrotate(orientation, motion.angular_velocity)
        self.publisher.publish_values(*stamp, *position, *orientation, *linear, *angular)


def imu_publisher(
    group: EndpointGroup,
    name: str,
    frame: str,
    gyro_variances: Sequence[float],
    accel_variances: Sequence[float],
) -> LazyPublisher:
    """Stamp, orientation in `map`, angular velocity, specific force."""
    fixed = {
        **header(group, frame),
        "orientation_covariance": covariance([0.0] * 3),
        "angular_velocity_covariance": covariance(gyro_variances),
        "linear_acceleration_covariance": covariance(accel_variances),
    }
    slots = ("header.stamp", "orientation", "angular_velocity", "linear_acceleration")
    return group.create_publisher(name, "sensor_msgs/msg/Imu").with_template(fixed, slots)


def fix_publisher(group: EndpointGroup, name: str, frame: str) -> LazyPublisher:
    """Stamp, status (0 with a fix, -1 without), latitude, longitude, altitude, covariance in m² (ENU)."""
    gps, diagonal_known = 1, 2
    fixed = {**header(group, frame), "status": {"service": gps}, "position_covariance_type": diagonal_known}
    slots = ("header.stamp", "status.status", "latitude", "longitude", "altitude", "position_covariance")
    return group.create_publisher(name, "sensor_msgs/msg/NavSatFix").with_template(fixed, slots)


def magnetic_field_publisher(
    group: EndpointGroup, name: str, frame: str, variance_tesla2: float
) -> LazyPublisher:
    """Stamp, field in tesla."""
    fixed = {**header(group, frame), "magnetic_field_covariance": covariance([variance_tesla2] * 3, 1e-18)}
    publisher = group.create_publisher(name, "sensor_msgs/msg/MagneticField")
    return publisher.with_template(fixed, ("header.stamp", "magnetic_field"))


def range_publisher(group: EndpointGroup, name: str, frame: str) -> LazyPublisher:
    """Stamp, least range, greatest range, range."""
    infrared = 1
    publisher = group.create_publisher(name, "sensor_msgs/msg/Range")
    slots = ("header.stamp", "min_range", "max_range", "range")
    return publisher.with_template({**header(group, frame), "radiation_type": infrared}, slots)
