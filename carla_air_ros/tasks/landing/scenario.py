"""What a seed decides: the car's speed, and a route that meets a bend during the landing."""

import math
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.roads import pose_of, walk

SPEEDS_M_S = (2.0, 5.0)
BEND_AFTER_S = (6.0, 13.0)  # of driving
ROUTE_S, LEAST_ROUTE_S = 90.0, 30.0
CLEARANCE_M = 10.0
_TRIES = 100


class Scenario(NamedTuple):
    speed_m_s: float
    route: list[Pose]


def _is_in_a_bend(waypoint: Any) -> bool:
    here = pose_of(waypoint).orientation
    return any(frames.angle_between(here, pose_of(on).orientation) > 0.1 for on in waypoint.next(2.0))


def draw(seed: int, waypoints: list[Any], others: list[Vector]) -> Scenario:
    """The route starts clear of the `others`. A map without bends gives a straight one."""
    chance = np.random.default_rng(seed)
    speed_m_s = float(chance.uniform(*SPEEDS_M_S))
    bends = list(filter(_is_in_a_bend, waypoints))
    for choices in filter(None, (bends, waypoints)):
        for _ in range(_TRIES):
            middle = choices[chance.integers(len(choices))]
            before = walk(middle, -speed_m_s * chance.uniform(*BEND_AFTER_S), chance)
            passed = [*reversed(before), middle, *walk(middle, speed_m_s * ROUTE_S, chance)]
            start = pose_of(passed[0]).position
            is_clear = all(math.dist(start, other) > CLEARANCE_M for other in others)
            if is_clear and len(passed) > speed_m_s * LEAST_ROUTE_S:
                return Scenario(speed_m_s, [pose_of(waypoint) for waypoint in passed])
    raise ConfigError(f"found no route of {speed_m_s * LEAST_ROUTE_S:.0f} m with a free start on this map")
