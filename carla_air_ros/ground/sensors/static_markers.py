"""`markers/static`, the town's boxes by class and its lanes' edges, and `markers/parked`."""

import itertools
from typing import Any

import carla
import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.sensors.camera import CLASS_COLOURS
from carla_air_ros.labels.categories import category_named
from carla_air_ros.labels.schema import FIRST_PARKED_ID
from carla_air_ros.messages.markers import marker
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.fields import build

_CLASSES = (
    *("Buildings", "Fences", "Poles", "RoadLines", "Roads", "Sidewalks", "TrafficSigns", "TrafficLight"),
    *("Vegetation", "Walls", "Bridge", "RailTrack", "GuardRail"),
)
VEHICLE_CLASSES = ("Car", "Truck", "Bus", "Train", "Motorcycle", "Bicycle")
# AirSim gives an arbitrary class to a mesh without one, which may be the sky's.
MAX_BOX_M = 500.0
_LANE_STEP_M = 2.0


def _lane_edges(carla_map: Any) -> list[Vector]:
    """The edges of all lanes, as the two end points of each line segment."""
    points = []
    for here in carla_map.generate_waypoints(_LANE_STEP_M):
        for ahead in here.next(_LANE_STEP_M)[:1]:
            ends = [(convert.pose_of(point.transform), point.lane_width) for point in (here, ahead)]
            for side in (-0.5, 0.5):
                points += [
                    frames.compose(pose, Pose((0, side * width, 0.05))).position for pose, width in ends
                ]
    return points


def _packed(frame: str, first: list[Element], boxes: list[tuple[str, int, Any]]) -> bytes:
    """A serialized `MarkerArray`: the `first` elements, then a cube for each (class, id, box)."""
    cubes = {}
    for name in {name for name, _, _ in boxes}:
        colour = CLASS_COLOURS[int(getattr(carla.CityObjectLabel, name))]
        rgba = (*(byte / 255 for byte in colour.to_bytes(3, "big")), 0.4)
        text = category_named(name).name.lower() if name in VEHICLE_CLASSES else ""
        cube = marker(frame, ns=name, type=Marker.CUBE, color=rgba, text=text)
        cubes[name] = Element(cube, ("id", "pose", "scale"))
    rows = [
        (number, *itertools.chain(*convert.pose_of(box)), *convert.size_of(box)) for _, number, box in boxes
    ]
    table = np.array(rows).reshape(-1, 11)
    # A mirrored mesh has a negative size, and rviz2 complains of flat boxes.
    sizes = np.maximum(np.abs(table[:, 8:]), 0.01)
    elements = [*first, *(cubes[name] for name, _, _ in boxes)]
    return Rows(build("visualization_msgs/MarkerArray", {}), (), elements).pack(
        (), (table[:, :1], table[:, 1:8], sizes)
    )


def level_boxes(connection: CarlaConnection, classes: tuple[str, ...]) -> list[tuple[str, Any]]:
    world = connection.world
    return [
        (name, box) for name in classes for box in world.get_level_bbs(getattr(carla.CityObjectLabel, name))
    ]


def parked_boxes(connection: CarlaConnection) -> list[tuple[str, Any]]:
    """The class and the box of each vehicle that is scenery, and no actor."""
    found = level_boxes(connection, VEHICLE_CLASSES)
    ids = sorted({box.actor_id for _, box in found})
    actors = {actor.id for actor in connection.world.get_actors(ids).filter("vehicle.*")}
    return [(name, box) for name, box in found if box.actor_id not in actors]


def scenery_markers(connection: CarlaConnection, frame: str) -> bytes:
    points = _lane_edges(connection.map)
    lanes = marker(
        frame, ns="Lanes", type=Marker.LINE_LIST, scale={"x": 0.12}, color=(1, 1, 1, 0.8), points=points
    )
    boxes = [(name, number, box) for number, (name, box) in enumerate(level_boxes(connection, _CLASSES))]
    return _packed(frame, [Element(lanes)], boxes)


def numbered_parked_boxes(connection: CarlaConnection) -> list[tuple[str, int, Any]]:
    """As `parked_boxes`, with an id for each. Its low 16 bits are the id that an instance camera shows."""
    return [
        (name, FIRST_PARKED_ID + (number << 16) + (box.actor_id & 0xFFFF), box)
        for number, (name, box) in enumerate(parked_boxes(connection))
    ]


def parked_markers(connection: CarlaConnection, frame: str) -> bytes:
    return _packed(frame, [], numbered_parked_boxes(connection))
