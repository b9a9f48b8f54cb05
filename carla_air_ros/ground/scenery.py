"""`markers/static`: the town's boxes by class, and its lanes' edges."""

from typing import Any

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground import convert
from carla_air_ros.ground.sensors.camera import CLASS_COLOURS
from carla_air_ros.ground.simulator import Simulator
from carla_air_ros.messages.cdr import Element, Rows
from carla_air_ros.messages.fields import build

_CLASSES = (
    *("Buildings", "Fences", "Poles", "RoadLines", "Roads", "Sidewalks", "TrafficSigns", "TrafficLight"),
    *("Vegetation", "Walls", "Bridge", "RailTrack", "GuardRail"),
)
_CUBE, _LINE_LIST = 1, 5
_LANE_STEP_M = 2.0


def _lane_edges(carla_map: Any) -> list[Vector]:
    """Pairs of points."""
    points = []
    for here in carla_map.generate_waypoints(_LANE_STEP_M):
        for ahead in here.next(_LANE_STEP_M)[:1]:
            ends = [(convert.pose_of(point.transform), point.lane_width) for point in (here, ahead)]
            for side in (-0.5, 0.5):
                points += [
                    frames.compose(pose, Pose((0, side * width, 0.05))).position for pose, width in ends
                ]
    return points


def scenery_markers(simulator: Simulator, frame: str) -> bytes:
    def marker(**fields: Any) -> Any:
        return build("visualization_msgs/Marker", {"header": {"frame_id": frame}, **fields})

    lanes = _lane_edges(simulator.map)
    elements = [
        Element(marker(ns="Lanes", type=_LINE_LIST, scale=(0.12,), color=(1, 1, 1, 0.8), points=lanes))
    ]
    rows: list[tuple] = []
    for name in _CLASSES:
        label = getattr(carla.CityObjectLabel, name)
        rgb = [byte / 255 for byte in CLASS_COLOURS[int(label)].to_bytes(3, "big")]
        cube = Element(marker(ns=name, type=_CUBE, color=(*rgb, 0.4)), ("id", "pose", "scale"))
        for box in simulator.world.get_level_bbs(label):
            position, orientation = convert.pose_of(box)
            elements.append(cube)
            rows.append((len(rows), *position, *orientation, *convert.size_of(box)))
    table = np.array(rows).reshape(-1, 11)
    sizes = np.maximum(table[:, 8:], 0.01)  # rviz2 complains of flat boxes
    return Rows(build("visualization_msgs/MarkerArray", {}), (), elements).pack(
        (), (table[:, :1], table[:, 1:8], sizes)
    )
