"""`carla/background_control` and its typed form, `carla/background_cmd`: one topic for many cars and walkers.

Topics of their own would slow the bridge: each subscription adds to every wait for a command.
"""

import json
import math
from typing import Any

import carla
from std_msgs.msg import String

from carla_air_ros.ground.actor_factory import BACKGROUND_ROLE
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.context import GroundContext, claim_topic
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.vehicles.controls import Controls
from carla_air_ros.rig.reserved_names import BACKGROUND_TOPIC
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, decode_message, find_type

MAX_CHARACTERS = 1_000_000
MAX_BYTES = 1024 * 1024  # a name is ASCII, so each character has one byte
_TYPED = "carla_air_msgs/msg/BackgroundControl"
_NUMBERS = {"vehicle": ("throttle", "steer", "brake"), "walker": ("x", "y")}


def _decode(data: bytes) -> dict[str, Any]:
    text = decode_message(String, data).data
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"it is over {MAX_CHARACTERS} characters long")
    try:
        orders = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON: {error}") from None
    if not isinstance(orders, dict):
        raise BadInput("it is not a JSON object of names")
    return orders


def _decode_typed(data: bytes) -> dict[str, Any]:
    message = decode_message(find_type(_TYPED), data)
    return {
        **{car.name: [car.throttle, car.steer, car.brake] for car in message.cars},
        **{walker.name: [walker.velocity_x, walker.velocity_y] for walker in message.walkers},
    }


class _StopOnReset(ActorPlugin):
    """The plugin that stops a background walker at a reset."""

    def __init__(self, entity: Entity) -> None:
        self._entity = entity

    def reset(self) -> None:
        self._entity.actor.apply_control(carla.WalkerControl())


class BackgroundControl:
    """The subscriber of both topics."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group = context.ros.group("carla")
        group.subscribe_setpoint(
            "background_control",
            "std_msgs/msg/String",
            self._on_command,
            target=frozenset,  # the actors that the message names
            max_bytes=MAX_BYTES,
            decode=_decode,
        )
        if claim_topic(context, BACKGROUND_TOPIC):
            group.subscribe_setpoint(
                BACKGROUND_TOPIC, _TYPED, self._on_command, frozenset, decode=_decode_typed
            )

    def _on_command(self, orders: dict[str, Any]) -> None:
        """Apply all of a message's controls, or none if one is invalid."""
        for entity, control in [self._control(*order) for order in orders.items()]:
            self._context.entities.set_route(entity, None)
            if controls := next((plugin for plugin in entity.plugins if isinstance(plugin, Controls)), None):
                controls.apply(control)
            else:
                entity.plugins = entity.plugins or [_StopOnReset(entity)]
                entity.actor.apply_control(control)

    def _control(self, name: str, numbers: Any) -> tuple[Entity, Any]:
        entity = self._context.entities.roots.get(name)
        wanted = _NUMBERS.get(entity.type_id.split(".")[0]) if entity else None
        if not (entity and wanted) or entity.is_ego or entity.origin not in (Origin.RIG, Origin.SERVICE):
            raise BadInput(
                f"'{name}' is no car or walker that was spawned with the role_name {BACKGROUND_ROLE}"
            )
        if not (
            isinstance(numbers, list)
            and len(numbers) == len(wanted)
            and all(isinstance(number, int | float) and abs(number) <= MAX_MAGNITUDE for number in numbers)
        ):
            raise BadInput(f"'{name}' takes the numbers [{', '.join(wanted)}]")
        if entity.type_id.startswith("vehicle."):
            return entity, carla.VehicleControl(*map(float, numbers))
        speed_m_s = math.hypot(*numbers)
        x, y = (number / (speed_m_s or 1.0) for number in numbers)
        return entity, carla.WalkerControl(convert.to_vector((x, y, 0.0)), speed_m_s)
