"""The commands and responses that cars and drones share."""

from collections.abc import Callable
from typing import Any

from carla_air_ros.frames import Vector
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Fields, vector_of


def subscribe_cmd_vel(
    group: EndpointGroup, stamped: bool, callback: Callable[[str, Vector, Vector], None]
) -> None:
    """Subscribe to `cmd_vel` and `cmd_vel_stamped`.

    `callback` gets the bridge's own name of the frame (empty for the body), and both velocities.
    """

    def plain(twist: Any, frame: str = "") -> None:
        callback(frame, vector_of(twist.linear), vector_of(twist.angular))

    def with_frame(message: Any) -> None:
        plain(message.twist, group.ros.frame_names.own(message.header.frame_id))

    group.subscribe_command("cmd_vel_stamped", "geometry_msgs/msg/TwistStamped", with_frame)
    if stamped:
        group.subscribe_command("cmd_vel", "geometry_msgs/msg/TwistStamped", with_frame)
    else:
        group.subscribe_command("cmd_vel", "geometry_msgs/msg/Twist", plain)


def failure(cause: object) -> Fields:
    """The response of a `Trigger` or `SetBool` service that has failed."""
    return {"success": False, "message": str(cause)}
