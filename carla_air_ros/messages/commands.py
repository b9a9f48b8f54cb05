"""The standard velocity topics, which cars and drones share."""

from collections.abc import Callable
from typing import Any

from carla_air_ros.frames import Vector
from carla_air_ros.messages.fields import vector_of
from carla_air_ros.messages.hub import Group


def take_cmd_vel(group: Group, stamped: bool, obey: Callable[[str, Vector, Vector], None]) -> None:
    """`obey` gets the bridge's own name of the frame (empty for the body), and both velocities."""

    def plain(twist: Any, frame: str = "") -> None:
        obey(frame, vector_of(twist.linear), vector_of(twist.angular))

    def with_frame(message: Any) -> None:
        plain(message.twist, group.hub.frames.own(message.header.frame_id))

    group.command("cmd_vel_stamped", "geometry_msgs/msg/TwistStamped", with_frame)
    if stamped:
        group.command("cmd_vel", "geometry_msgs/msg/TwistStamped", with_frame)
    else:
        group.command("cmd_vel", "geometry_msgs/msg/Twist", plain)
