"""The commands and responses that cars and drones share."""

import functools
from collections.abc import Callable
from typing import Any

from carla_air_ros.frames import Vector
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Fields, vector_of


def subscribe_cmd_vel(
    group: EndpointGroup,
    stamped: bool,
    callback: Callable[[str, Vector, Vector], None],
    on_obeyed: Callable[[str], None] = lambda topic: None,
) -> None:
    """Subscribe to `cmd_vel` and `cmd_vel_stamped`.

    `callback` gets the bridge's own name of the frame (empty for the body), and both velocities. If it
    accepts them, `on_obeyed` gets the topic's name.
    """

    def plain(topic: str, twist: Any, frame: str = "") -> None:
        callback(frame, vector_of(twist.linear), vector_of(twist.angular))
        on_obeyed(topic)

    def with_frame(topic: str, message: Any) -> None:
        plain(topic, message.twist, group.ros.frame_names.own(message.header.frame_id))

    for topic, has_frame in (("cmd_vel_stamped", True), ("cmd_vel", stamped)):
        kind, on_message = ("TwistStamped", with_frame) if has_frame else ("Twist", plain)
        group.subscribe_setpoint(topic, f"geometry_msgs/msg/{kind}", functools.partial(on_message, topic))


def failure(cause: object) -> Fields:
    """The response of a `Trigger` or `SetBool` service that has failed."""
    return {"success": False, "message": str(cause)}
