"""The traffic lights, as the client reads and sets them."""

from collections.abc import Iterable
from typing import NamedTuple

from carla_air_ros.client.json_command import send_json
from carla_air_ros.client.node import ClientNode
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.rig.reserved_names import LIGHTS_TOPIC

_IF_ABSENT = "the bridge offers no control of traffic lights; it may be of an earlier release"


class TrafficLight(NamedTuple):
    """One traffic light in `map`, with its state at the last tick."""

    id: int
    pose: Pose  # of the pole
    stop_position: Vector  # the middle of the place where cars wait for it
    state: str  # red, yellow, green, off or unknown
    is_held: bool


def read_lights(node: ClientNode) -> list[TrafficLight]:
    rows = send_json(node, "carla/_get_traffic_lights", {}, _IF_ABSENT)
    return [
        TrafficLight(light_id, Pose(*map(tuple, pose)), tuple(stop_position), state, is_held)
        for light_id, pose, stop_position, state, is_held in rows
    ]


def set_lights(node: ClientNode, state: str, lights: Iterable[TrafficLight | int] | int | None) -> None:
    ids = None
    if lights is not None:
        several = [lights] if isinstance(lights, TrafficLight) or not isinstance(lights, Iterable) else lights
        ids = [light.id if isinstance(light, TrafficLight) else light for light in several]
    send_json(node, f"carla/_{LIGHTS_TOPIC}", {"state": state, "ids": ids}, _IF_ABSENT)
