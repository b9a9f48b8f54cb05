"""Driving and flying by hand, with buttons or keys."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from geometry_msgs.msg import TwistStamped

from carla_air_ros.client.node import ClientNode
from carla_air_ros.ros.fields import Fields, fill
from carla_air_ros.tools.vehicle_graph import Vehicle
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.server import run_script

# A page repeats each held button, so a page that dies or freezes releases its buttons by its silence.
REPEAT_HZ, SILENCE_S = 10.0, 0.8
LINGER_S = 1.0  # the publisher outlives its last message, so that DDS can still deliver that
CAR_M_S, REVERSE_M_S, CAR_TURN_RAD_S = 6.0, 3.0, 0.6
DRONE_M_S, CLIMB_M_S, DRONE_TURN_RAD_S = 5.0, 2.0, 0.8


class Direction(NamedTuple):
    """One button: its keys as JavaScript names them, and its share of each motion."""

    keys: tuple[str, ...]
    forward: int = 0
    left_turn: int = 0
    up: int = 0


DIRECTIONS = {
    "Forward (W)": Direction(("KeyW", "ArrowUp"), forward=1),
    "Backward (S)": Direction(("KeyS", "ArrowDown"), forward=-1),
    "Turn left (A)": Direction(("KeyA", "ArrowLeft"), left_turn=1),
    "Turn right (D)": Direction(("KeyD", "ArrowRight"), left_turn=-1),
    "Up (E)": Direction(("KeyE",), up=1),
    "Down (Q)": Direction(("KeyQ",), up=-1),
}
# viser reports no key releases, so a key presses its button. While no button is shown, keys move the camera.
_KEYS_SCRIPT = """
window.handControl?.abort();
const options = {capture: true, signal: (window.handControl = new AbortController()).signal};
const labels = %s, held = new Map();
const send = (button, type) => button.dispatchEvent(new PointerEvent(type, {bubbles: true}));
const release = (code) => {
  const button = held.get(code);
  if (held.delete(code)) { send(button, "pointerup"); button.click(); }
};
addEventListener("keydown", (event) => {
  const button = [...document.querySelectorAll("button")].find((b) => b.textContent === labels[event.code]);
  if (!button || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  if (!held.has(event.code)) { held.set(event.code, button); send(button, "pointerdown"); }
}, options);
addEventListener("keyup", (event) => release(event.code), options);
addEventListener("blur", (event) => event.target === window && [...held.keys()].forEach(release), options);
"""


def twist_of(directions: Iterable[Direction], is_drone: bool) -> Fields:
    """The velocity, in the vehicle's own frame, for the buttons that are held."""
    held = list(directions)
    forward, left_turn = sum(d.forward for d in held), sum(d.left_turn for d in held)
    if is_drone:
        linear = (DRONE_M_S * forward, 0, CLIMB_M_S * sum(d.up for d in held))
        return {"linear": linear, "angular": (0, 0, DRONE_TURN_RAD_S * left_turn)}
    speed_m_s = forward * (CAR_M_S if forward > 0 else REVERSE_M_S)
    # As with a steering wheel, the same key turns a reversing car the other way.
    return {"linear": (speed_m_s, 0, 0), "angular": (0, 0, CAR_TURN_RAD_S * left_turn * speed_m_s / CAR_M_S)}


class HandControl:
    """The buttons for steering by hand. Its velocity publisher exists only while someone steers."""

    def __init__(self, context: ViewContext, node: ClientNode, take_over: Callable[[str], object]) -> None:
        self._context, self._node, self._take_over = context, node, take_over
        self._held_at: dict[Direction, float] = {}
        self._steered: Vehicle | None = None
        self._publisher: Any = None
        self._released_at: float | None = None
        gui, callback = context.server.gui, context.inbox.callback
        self._switch = gui.add_checkbox("By hand", False, hint="Steer with the keyboard or with buttons")
        self._buttons = {d: gui.add_button(label, visible=False) for label, d in DIRECTIONS.items()}
        for direction, button in self._buttons.items():
            button.on_hold(callback_hz=REPEAT_HZ)(callback(self._hold(direction)))
            button.on_click(callback(self._release(direction)))
        labels = {key: label for label, direction in DIRECTIONS.items() for key in direction.keys}
        run_script(context.server, _KEYS_SCRIPT % json.dumps(labels))

    def _hold(self, direction: Direction) -> Callable[[object], object]:
        return lambda _: self._held_at.update({direction: time.monotonic()})

    def _release(self, direction: Direction) -> Callable[[object], object]:
        return lambda _: self._held_at.pop(direction, None)

    def update(self, vehicle: Vehicle | None) -> None:
        """Steer this vehicle as the held buttons say. Without a vehicle, stop."""
        now = time.monotonic()
        if not self._switch.value:
            vehicle = None
        for direction, button in self._buttons.items():
            button.visible = vehicle is not None and (vehicle.is_drone or not direction.up)
        self._held_at = {d: at for d, at in self._held_at.items() if now < at + SILENCE_S}
        held = [direction for direction in self._held_at if self._buttons[direction].visible]
        if held and vehicle is not None and self._steered in (None, vehicle):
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

    def _steer(self, vehicle: Vehicle, held: list[Direction]) -> None:
        if self._steered is None or self._released_at is not None:
            self._take_over(vehicle.name)
            if not vehicle.is_drone:  # a car on autopilot refuses velocities
                topic = f"{vehicle.prefix}/enable_autopilot"
                self._context.outbox.publish(topic, "std_msgs/msg/Bool", {"data": False})
                self._context.outbox.update()
        if self._steered is None:
            topic = f"{vehicle.prefix}/cmd_vel_stamped"
            self._publisher = self._node.node.create_publisher(TwistStamped, topic, 1)
        self._steered, self._released_at = vehicle, None
        self._publisher.publish(fill(TwistStamped(), {"twist": twist_of(held, vehicle.is_drone)}))
