"""The commands and responses that cars and drones share."""

import functools
from collections.abc import Callable

from carla_air_ros.frames import Vector
from carla_air_ros.ros.cdr_reader import CdrReader
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import MAX_MAGNITUDE, Fields, bad_number

_TWIST_FIELDS = [f"{vector}.{axis}" for vector in ("linear", "angular") for axis in "xyz"]


def decode_twist(kind: str, data: bytes) -> tuple[str, Vector, Vector]:
    """The frame and both velocities in a `Twist` or `TwistStamped`. A message object would cost far more."""
    frame, path = "", ""
    with CdrReader(data, kind) as reader:
        if kind == "TwistStamped":
            reader.unpack("iI")
            frame, path = reader.text(), "twist."
        values = reader.unpack("6d", alignment=8)
    for name, value in zip(_TWIST_FIELDS, values, strict=True):
        if not abs(value) <= MAX_MAGNITUDE:
            raise bad_number(path + name, value)
    return frame, values[:3], values[3:]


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

    def on_twist(topic: str, twist: tuple[str, Vector, Vector]) -> None:
        frame, linear, angular = twist
        callback(group.ros.frame_names.own(frame), linear, angular)
        on_obeyed(topic)

    for topic, has_frame in (("cmd_vel_stamped", True), ("cmd_vel", stamped)):
        kind = "TwistStamped" if has_frame else "Twist"
        on_message, decode = functools.partial(on_twist, topic), functools.partial(decode_twist, kind)
        group.subscribe_setpoint(topic, f"geometry_msgs/msg/{kind}", on_message, decode=decode)


def failure(cause: object) -> Fields:
    """The response of a `Trigger` or `SetBool` service that has failed."""
    return {"success": False, "message": str(cause)}
