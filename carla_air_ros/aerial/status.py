"""One drone's topics `drone_state` and `flight_state`."""

import math
from typing import Any

from carla_air_ros.aerial.drone_client import DroneClient
from carla_air_ros.aerial.flight_controller import FlightController
from carla_air_ros.aerial.flight_state import FlightState
from carla_air_ros.aerial.orders import OrderKind
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Fields, stamp_of
from carla_air_ros.ros.publisher import latched_qos

CONTROL_POLL_PERIOD_S = 1.0
_MANOEUVRES = {OrderKind.TAKE_OFF: "TAKING_OFF", OrderKind.LAND: "LANDING"}


class DroneStatus:
    """The publisher of a drone's state. Both topics are latched, and get a message at each change."""

    def __init__(self, group: EndpointGroup, controller: FlightController, client: DroneClient) -> None:
        self._controller, self._client, self._drone = controller, client, controller.drone
        self._frame_id = group.frame_id(self._drone.name)
        self._text = group.create_publisher("flight_state", "std_msgs/msg/String", latched_qos(1))
        self._typed = group.create_publisher("drone_state", "carla_air_msgs/msg/DroneState", latched_qos(1))
        self._published_state: FlightState | None = None
        self._published_fields: Fields = {}
        self._causes: tuple = ()  # all that the fields depend on
        self._poll_at_s = -math.inf

    def on_tick(self, now_s: float, state: FlightState | None) -> None:
        if self._typed.type is not None and not self._drone.spec.has_external_autopilot:
            self._client.take_control_reply()
            if now_s >= self._poll_at_s:
                self._poll_at_s = now_s + CONTROL_POLL_PERIOD_S
                self._client.ask_for_control()
        client, is_outdated = self._client, self._drone.is_outdated
        control = client.has_api_control, client.has_enabled_control, client.control_failure
        if (
            state is None
            or (causes := (state, self._controller.command, is_outdated, control)) == self._causes
        ):
            return
        self._causes = causes
        if state is not self._published_state:
            self._published_state = state
            self._text.publish({"data": state.value})
        if self._typed.type and (fields := self._fields(self._typed.type, state)) != self._published_fields:
            self._published_fields = fields
            header = {"stamp": stamp_of(round(now_s * 1e9)), "frame_id": self._frame_id}
            self._typed.publish({"header": header, **fields})

    def _fields(self, constants: Any, state: FlightState) -> Fields:
        kind, refusal = self._controller.command, self._not_ready_reason
        return {
            "state": getattr(constants, f"STATE_{(kind and _MANOEUVRES.get(kind)) or state.name}"),
            "controller": self._controlled_by(constants, is_commanded=kind is not None),
            "command": kind.value if kind else "",
            "ready": not refusal,
            "not_ready_reason": refusal,
        }

    def _controlled_by(self, constants: Any, is_commanded: bool) -> int:
        if self._drone.spec.has_external_autopilot:
            return constants.CONTROLLER_AUTOPILOT
        if not self._client.has_api_control:
            return constants.CONTROLLER_NONE
        is_ours = is_commanded or self._client.has_enabled_control
        return constants.CONTROLLER_BRIDGE if is_ours else constants.CONTROLLER_OTHER_CLIENT

    @property
    def _not_ready_reason(self) -> str:
        if self._drone.is_outdated:
            return "AirSim does not report a valid state of the drone"
        return self._controller.refusal or self._client.control_failure
