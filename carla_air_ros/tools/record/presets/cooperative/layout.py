"""What the two scenarios have in common: the request, the answer, and the rule for a drone's height."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from carla_air_ros.tools.overhangs import MARGIN_M
from carla_air_ros.tools.record.presets.cooperative.stations import Station
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S
from carla_air_ros.tools.traffic.hazards import LOOKOUT_M

HEIGHT_SPREAD = 1.5  # the highest drone's height over the lowest's
# CARLA-Air lifts a drone onto whatever is over it, so stations keep this far apart, seen from above.
DRONES_APART_M = 8.0
STAND_OFF_PER_HEIGHT = (0.6, 0.9)  # from what a drone watches. Its cameras look 50° down.
ASIDE_RAD = math.radians(15)
_STRAY_M = 4.0  # how far a drone may be from its station
# For points on the road and a margin, how far above each the highest thing ends, as `Overhangs.heights_m`.
OverhangHeights = Callable[[np.ndarray, float], np.ndarray]


class Demand(NamedTuple):
    """What every episode of a run must have."""

    scenario: str
    cars: int
    drones: int
    other_cars: int
    walkers: int
    duration_s: float
    least_height_m: float

    @property
    def route_m(self) -> float:
        """A length of route that no car can use up."""
        return SPEEDS_M_S[1] * self.duration_s + 2 * LOOKOUT_M


class Layout(NamedTuple):
    """The agents of one episode, and where the other traffic should be."""

    ways: list[list[int]]  # the nodes of each car's route
    speeds_m_s: list[float]
    stations: list[Station]
    focus: np.ndarray  # positions that the agents look at, evenly spread over `focus_s`
    focus_s: float
    onward: Callable[[int], list[int]]  # another car's way from a node
    reserved: frozenset[int] = frozenset()  # nodes on which no other car may start
    junction: int | None = None


def drawn_height_m(demand: Demand, rng: np.random.Generator) -> float:
    return demand.least_height_m * rng.uniform(1.0, HEIGHT_SPREAD)


def clear_height_m(height_m: float, over: np.ndarray, overhangs_m: OverhangHeights) -> float:
    """A height over these points of a road, raised if something there is as high."""
    return max(height_m, float(overhangs_m(over, _STRAY_M).max()) + MARGIN_M)
