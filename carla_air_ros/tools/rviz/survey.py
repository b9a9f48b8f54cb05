"""Asks a running bridge what there is to show."""

import contextlib
import json
import re
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros import frames
from carla_air_ros.client import ATTACH_S, DISCOVERY_S, LATCHED, ClientNode
from carla_air_ros.client.node import AERIAL_NODE, DESCRIBE, POLL_S
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Vector
from carla_air_ros.messages.markers import LABEL_HEIGHT_M
from carla_air_ros.names import MAP
from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC
from carla_air_ros.ros.fields import vector_of
from carla_air_ros.tools.vehicle_graph import Vehicle, find_vehicles
from carla_air_ros.tools.view.readers import MARKER_ARRAY, TOWN, extent_of_town, read_markers

CAR_LABELS, DRONE_LABELS = "carla/scene/labels", f"{AERIAL_NODE}/labels"


class Survey(NamedTuple):
    """What a bridge publishes. Topics are relative to its namespace."""

    map_frame: str
    town_extent: np.ndarray | None  # two opposite corners in `map`
    vehicles: dict[Vehicle, str]  # with their frames; the cars first, and then the default drone
    positions: dict[str, Vector]  # of each vehicle in `map`, by its name
    topics: dict[str, str]  # the type of each topic
    sensor_types: dict[str, str]  # CARLA's type of each object, by the start of its topics' names
    best_effort_topics: frozenset[str] = frozenset()


def _ask(node: ClientNode) -> dict[str, str]:
    answer = node.call(*DESCRIBE)
    if not answer.success:
        raise BridgeError(f"the bridge could not describe the world: {answer.message}")
    return {path: item["type"] for path, item in json.loads(answer.message)["objects"].items()}


def _await_vehicles(node: ClientNode) -> None:
    """Vehicles get their descriptions at the first ticks. A bridge without ticks is shown as it is."""
    car_count = sum(type_id.startswith("vehicle.") for type_id in _ask(node).values())

    def has_all() -> bool:
        drones = [vehicle.is_drone for vehicle in find_vehicles(node)]
        has_aerial_node = node.client(f"{AERIAL_NODE}/get_parameters", "rcl_interfaces/srv/GetParameters")
        return drones.count(False) >= car_count and (any(drones) or not has_aerial_node.service_is_ready())

    node.spin_until(lambda: False, DISCOVERY_S)
    node.spin_until(has_all, 3 * ATTACH_S)
    topics: dict[str, str] = {}
    while topics != (topics := node.topics()):  # a fleet's topics appear one by one
        node.spin_until(lambda: False, DISCOVERY_S)


def _town_extent(node: ClientNode) -> np.ndarray | None:
    with contextlib.closing(node.queue(TOWN, MARKER_ARRAY, LATCHED)) as queue:
        messages = node.spin_until(queue.take, ATTACH_S, POLL_S)
    markers = read_markers(messages[-1], Marker.TRIANGLE_LIST) if messages else []
    return extent_of_town(markers) if markers else None


def take_survey(node: ClientNode) -> Survey:
    """Call this once the bridge offers `carla/describe`."""
    _await_vehicles(node)
    topics = node.topics(f"(carla|{AERIAL_NODE})/.*")
    labels = [node.follow(topic, MARKER_ARRAY, 1) for topic in (CAR_LABELS, DRONE_LABELS) if topic in topics]
    urdfs = {
        vehicle: node.follow(f"{vehicle.prefix}/{DESCRIPTION_TOPIC}", "std_msgs/msg/String", LATCHED)
        for vehicle in find_vehicles(node)
    }
    node.spin_until(lambda: all([*labels, *urdfs.values()]), ATTACH_S)
    markers = [marker for heard in labels for message in heard for marker in message.markers]
    types = _ask(node)
    # Of the drones, CARLA knows only the default one.
    vehicles = sorted((v for v in urdfs if urdfs[v]), key=lambda v: (v.is_drone, v.name not in types))
    return Survey(
        map_frame=markers[0].header.frame_id if markers else MAP,
        town_extent=_town_extent(node) if TOWN in topics else None,
        vehicles={v: ElementTree.fromstring(urdfs[v][0].data)[0].attrib["name"] for v in vehicles},
        positions={
            marker.text: frames.subtract(vector_of(marker.pose.position), (0, 0, LABEL_HEIGHT_M))
            for marker in markers
            if marker.text
        },
        topics={topic: kind for topic, kind in topics.items() if not re.search("/_", topic)},
        sensor_types={f"carla/{path}": type_id for path, type_id in types.items()},
        best_effort_topics=frozenset(filter(node.is_best_effort, topics)),
    )
