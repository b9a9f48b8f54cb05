"""What a seed decides: the car's speed, and a route under open sky that meets a bend."""

import math
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tasks.landing.guidance import START_ASIDE_M
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Route
from carla_air_ros.tools.overhangs import Overhangs

SPEEDS_M_S = (2.0, 5.0)
BEND_AFTER_S = (6.0, 13.0)  # of driving
ROUTE_S, LEAST_ROUTE_S = 90.0, 30.0
CLEARANCE_M = 10.0
OPEN_SKY_S, OPEN_SKY_M = 22.0, 1.0  # for how long a drive, and how far to each side
ASIDE_S, ASIDE_FROM_M = 14.0, 8.0  # for how long the drone is beside the lane, and how low at the least
_TRIES = 200


class Scenario(NamedTuple):
    """What the car does during one landing."""

    speed_m_s: float
    route: Route


def count_covered(route: list[Pose], speed_m_s: float, overhangs: Overhangs) -> int:
    """How many points of the drone's way have something above them. The route has a pose for each metre."""
    lane = np.array([pose.position for pose in route])
    aside = np.array(
        [
            frames.compose(pose, Pose((0.0, share * START_ASIDE_M, 0.0))).position
            for pose in route[: round(speed_m_s * ASIDE_S)]
            for share in (1 / 3, 2 / 3, 1)
        ]
    )
    is_over_lane = overhangs.heights_m(lane, OPEN_SKY_M) > 0
    return int(is_over_lane.sum() + (overhangs.heights_m(aside, OPEN_SKY_M) > ASIDE_FROM_M).sum())


def draw(
    seed: int,
    network: LaneNetwork,
    others: list[Vector],
    overhangs: Overhangs,
    speed_m_s: float | None = None,
) -> Scenario:
    """A seed's scenario. Its route starts clear of the `others`, and is straight on a map without bends.

    CARLA-Air would lift the drone onto whatever it flies under, so the route with the least of that wins.
    """
    rng = np.random.default_rng(seed)
    speed_m_s = speed_m_s or float(rng.uniform(*SPEEDS_M_S))
    bends = [point for point in network.start_points if point.is_in_bend]
    for choices in filter(None, (bends, network.start_points)):
        routes: dict[int, Route] = {}  # by how many of their points are covered
        for _ in range(_TRIES):
            middle = choices[rng.integers(len(choices))].node
            before = network.random_walk(middle, -speed_m_s * rng.uniform(*BEND_AFTER_S), rng)
            route = Route(network, before[:-1] + network.random_walk(middle, speed_m_s * ROUTE_S, rng))
            is_clear = all(math.dist(route.points[0], other) > CLEARANCE_M for other in others)
            if is_clear and route.length_m > speed_m_s * LEAST_ROUTE_S:
                flown = route.poses_each_metre()[: round(speed_m_s * OPEN_SKY_S)]
                covered = count_covered(flown, speed_m_s, overhangs)
                routes.setdefault(covered, route)
                if not covered:
                    break
        if routes:
            return Scenario(speed_m_s, routes[min(routes)])
    raise ConfigError(f"found no route of {speed_m_s * LEAST_ROUTE_S:.0f} m with a free start on this map")
