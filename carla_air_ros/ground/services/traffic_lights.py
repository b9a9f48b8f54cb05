"""`carla/set_traffic_lights`: holds traffic lights in a state, and releases them to their cycle."""

from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client.trigger_volume import trigger_volume
from carla_air_ros.ground.context import GroundContext, claim_topic
from carla_air_ros.ground.entities import Entity
from carla_air_ros.rig.reserved_names import LIGHTS_TOPIC
from carla_air_ros.ros.json_command import JsonCommand, offer_service, offer_topic

CYCLE = "cycle"
MAX_BYTES = 32 * 1024
_STATES = {name: getattr(carla.TrafficLightState, name.title()) for name in ("red", "yellow", "green", "off")}
_SUBJECT = "the traffic lights"

Junction = tuple[int, ...]  # the ids of its lights


class TrafficLightControl:
    """The server of the topic and of the Python client's services, and the lights that are held.

    CARLA can stop only a whole junction's cycle. That junction's other lights are red meanwhile.
    """

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        self._held: dict[int, str] = {}
        self._junctions: dict[int, Junction] = {}  # by light, as far as CARLA has been asked
        self._stop_positions: dict[int, Vector] = {}
        context.traffic_manager.on_lights_restarted = self._show
        group = context.ros.group("carla")
        offer_service(group, "get_traffic_lights", _SUBJECT, lambda _: self._describe())
        offer_service(group, LIGHTS_TOPIC, _SUBJECT, self._on_command, MAX_BYTES)
        if claim_topic(context, LIGHTS_TOPIC):
            offer_topic(group, LIGHTS_TOPIC, _SUBJECT, self._on_command, MAX_BYTES)

    @property
    def _lights(self) -> dict[int, Entity]:
        return {light.id: light for light in self._context.entities.traffic_lights}

    @property
    def _frozen(self) -> set[Junction]:
        return {self._junctions[light_id] for light_id in self._held}

    def _describe(self) -> list[Any]:
        lights = self._lights.values()
        for light in lights:
            if light.id not in self._stop_positions:
                centre, _ = trigger_volume(light.actor, light.pose)
                self._stop_positions[light.id] = frames.compose(light.pose, Pose(centre)).position
        return [
            (
                each.id,
                each.pose,
                self._stop_positions[each.id],
                str(each.actor.state).lower(),
                each.id in self._held,
            )
            for each in lights
        ]

    def _on_command(self, command: JsonCommand) -> None:
        command.allow_only(("state", "ids"))
        if (state := command.text("state")) not in (*_STATES, CYCLE):
            command.refuse(f"the state '{state[:40]}' is none of {', '.join((*_STATES, CYCLE))}")
        if not (lights := self._lights) and state != CYCLE:
            command.refuse("this map has none")
        if not isinstance(ids := command.values.get("ids", list(lights)), list):
            command.refuse("'ids' must be a list of the lights' ids")
        for light_id in ids:
            if type(light_id) is not int or light_id not in lights:
                command.refuse(f"no traffic light has the id {light_id!r:.40}")
        if state == CYCLE:
            return self._hold({key: value for key, value in self._held.items() if key not in ids})
        for light_id in ids:
            if light_id not in self._junctions:
                junction = tuple(
                    sorted({light_id, *(a.id for a in lights[light_id].actor.get_group_traffic_lights())})
                )
                self._junctions |= dict.fromkeys(junction, junction)
        self._hold(self._held | dict.fromkeys(ids, state))

    def _hold(self, held: dict[int, str]) -> None:
        """Hold these lights and no others. A junction that is released starts its cycle anew."""
        connection, before, self._held = self._context.connection, self._frozen, held
        after = self._frozen
        if after:
            connection.world_changes.note_frozen_lights(True)
        for junction in before ^ after:
            # The `carla` module's own `freeze` would stop all junctions.
            connection.port.call("freeze_traffic_light", junction[0], junction in after)
            if junction in before:
                connection.port.call("reset_traffic_light_group", junction[0])
        if not after:
            connection.world_changes.note_frozen_lights(False)
        self._show()

    def _show(self) -> None:
        if self._held:
            lights = self._lights
            for light_id in lights.keys() & {light_id for junction in self._frozen for light_id in junction}:
                lights[light_id].actor.set_state(_STATES[self._held.get(light_id, "red")])
            self._context.connection.await_tick_end()  # so that the tick cannot overtake those calls

    def reset(self) -> None:
        self._hold({})
        self._context.connection.world.reset_all_traffic_lights()
