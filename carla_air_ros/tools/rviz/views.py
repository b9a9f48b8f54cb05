"""The camera positions of rviz2's panel Views."""

import itertools
import math
from typing import Any

import numpy as np

from carla_air_ros.messages.markers import LABEL_HEIGHT_M
from carla_air_ros.tools.rviz.survey import Survey

_PITCH_RAD = 0.8
_TAN_HALF_FOV = np.array([0.44, 0.36])  # sideways and upwards: a little less than rviz2's window shows
_LEAST_OVERVIEW_M, _FOLLOW_CAR_M, _FOLLOW_DRONE_M = 45.0, 30.0, 8.0


def _orbit(
    name: str, frame: str, distance_m: float, yaw_rad: float, focus: Any = (0, 0, 0)
) -> dict[str, Any]:
    """A view that moves with a frame, but does not turn with it."""
    return {
        "Class": "rviz_default_plugins/Orbit",
        "Name": name,
        "Target Frame": frame,
        "Distance": round(distance_m, 1),
        "Pitch": _PITCH_RAD,
        "Yaw": round(yaw_rad % math.tau, 2),
        "Focal Point": {axis: round(float(value), 1) for axis, value in zip("XYZ", focus, strict=True)},
        # The default of 1 cm leaves too little depth precision for a town.
        "Near Clip Distance": round(min(distance_m / 30, 1.0), 2),
    }


def _distance_that_shows_m(offsets: np.ndarray, yaw_rad: float) -> float:
    """How far from its focal point the camera must be, to see the points at these offsets from there."""
    back = np.array([math.cos(yaw_rad), math.sin(yaw_rad), math.tan(_PITCH_RAD)]) * math.cos(_PITCH_RAD)
    side = np.array([-math.sin(yaw_rad), math.cos(yaw_rad), 0.0])
    across = np.abs(offsets @ np.array([side, np.cross(back, side)]).T)
    return float(((across / _TAN_HALF_FOV).max(axis=1) + offsets @ back).max())


def _whole_town(survey: Survey) -> list[dict[str, Any]]:
    """A view from the south that does not move, if the town's size is known."""
    if (extent := survey.town_extent) is None:
        return []
    focus, yaw_rad = extent.mean(axis=0), -math.pi / 2
    corners = np.array(list(itertools.product(*extent.T)))
    distance_m = max(_distance_that_shows_m(corners - focus, yaw_rad), _LEAST_OVERVIEW_M)
    return [_orbit("Whole town", survey.map_frame, distance_m, yaw_rad, focus)]


def views(survey: Survey) -> dict[str, Any]:
    """The first view shows all vehicles and their names, and moves with the first. Others follow each one."""
    known = {
        frame: survey.positions[v.name] for v, frame in survey.vehicles.items() if v.name in survey.positions
    }
    known = known or {survey.map_frame: (0.0, 0.0, 0.0)}
    places = np.array(list(known.values()))
    points = np.concatenate([places, places + (0, 0, LABEL_HEIGHT_M)]) - places[0]
    focus = (points.min(axis=0) + points.max(axis=0)) / 2
    # The first vehicle is near, and the farthest is beyond it and to the side.
    east_m, north_m, _ = points[np.linalg.norm(points, axis=1).argmax()]
    yaw_rad = math.atan2(-north_m, -east_m) + 1.0
    distance_m = max(_distance_that_shows_m(points - focus, yaw_rad), _LEAST_OVERVIEW_M)
    overview = _orbit("First view", next(iter(known)), distance_m, yaw_rad, focus)
    following = [
        _orbit(f"Follow {v.name}", frame, _FOLLOW_DRONE_M if v.is_drone else _FOLLOW_CAR_M, yaw_rad)
        for v, frame in survey.vehicles.items()
    ]
    return {
        "Current": overview | {"Name": "Current View"},
        "Saved": [overview, *_whole_town(survey), *following],
    }
