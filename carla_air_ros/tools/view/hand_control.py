"""Driving and flying by hand, with buttons or keys."""

import time
from collections.abc import Callable, Container
from typing import Any

from geometry_msgs.msg import TwistStamped

from carla_air_ros.client.node import ClientNode
from carla_air_ros.ros.fields import Fields, fill
from carla_air_ros.tools.vehicle_graph import Vehicle
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.key_pad import KeyPad

CAR_KEYS, DRONE_KEYS = "WASD", "WASDEQ"
LINGER_S = 1.0  # the publisher outlives its last message, so that DDS can still deliver that
CAR_M_S, REVERSE_M_S, CAR_TURN_RAD_S = 6.0, 3.0, 0.6
DRONE_M_S, CLIMB_M_S, DRONE_TURN_RAD_S = 5.0, 2.0, 0.8


def twist_of(keys: Container[str], is_drone: bool) -> Fields:
    """The velocity, in the vehicle's own frame, for the keys that are held."""
    forward, left_turn, up = ((plus in keys) - (minus in keys) for plus, minus in ("WS", "AD", "EQ"))
    if is_drone:
        linear = (DRONE_M_S * forward, 0, CLIMB_M_S * up)
        return {"linear": linear, "angular": (0, 0, DRONE_TURN_RAD_S * left_turn)}
    speed_m_s = forward * (CAR_M_S if forward > 0 else REVERSE_M_S)
    # As with a steering wheel, the same key turns a reversing car the other way.
    return {"linear": (speed_m_s, 0, 0), "angular": (0, 0, CAR_TURN_RAD_S * left_turn * speed_m_s / CAR_M_S)}


class HandControl:
    """The control for steering by hand. Its velocity publisher exists only while someone steers."""

    def __init__(self, context: ViewContext, node: ClientNode, take_over: Callable[[str], object]) -> None:
        self._context, self._node, self._take_over = context, node, take_over
        self._steered: Vehicle | None = None
        self._publisher: Any = None
        self._released_at: float | None = None
        self._switch: Any = context.server.gui.add_checkbox("By hand", False)
        self._keys = KeyPad(context.server, context.inbox)

    def update(self, vehicle: Vehicle | None) -> None:
        """Steer this vehicle as the held keys say. Without a vehicle, stop."""
        now = time.monotonic()
        if vehicle is None:
            self._switch.value = False
        if vehicle is not None and self._switch.value:
            self._keys.show(DRONE_KEYS if vehicle.is_drone else CAR_KEYS, vehicle.name)
        else:
            self._keys.show("")
        if (held := self._keys.held) and vehicle is not None and self._steered in (None, vehicle):
            self._steer(vehicle, held)
        elif self._steered is not None:
            self.stop()
            if now > (self._released_at or now) + LINGER_S:
                self._node.node.destroy_publisher(self._publisher)
                self._steered = self._publisher = None

    def stop(self) -> None:
        """Command a standstill, once: each further message would end a trip to a goal."""
        if self._steered is not None and self._released_at is None:
            self._released_at = time.monotonic()
            self._publisher.publish(TwistStamped())

    def _steer(self, vehicle: Vehicle, held: set[str]) -> None:
        if self._steered is None or self._released_at is not None:
            self._take_over(vehicle.name)
            self._context.status.mention_pause()
            if not vehicle.is_drone:  # a car on autopilot refuses velocities
                topic = f"{vehicle.prefix}/enable_autopilot"
                self._context.outbox.publish(topic, "std_msgs/msg/Bool", {"data": False})
                self._context.outbox.update()
        if self._steered is None:
            topic = f"{vehicle.prefix}/cmd_vel_stamped"
            self._publisher = self._node.node.create_publisher(TwistStamped, topic, 1)
        self._steered, self._released_at = vehicle, None
        self._publisher.publish(fill(TwistStamped(), {"twist": twist_of(held, vehicle.is_drone)}))
