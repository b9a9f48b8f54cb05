"""The route planner: the shortest route between two places, by A*."""

import math

import networkx
import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import MOST_OFF_LANE_M, Route


class NoRoute(ConfigError):
    """There is no route to the goal. The message says why."""


def shortest(network: LaneNetwork, start: int, goal: int) -> Route:
    points = network.points.tolist()
    try:
        nodes = networkx.astar_path(
            network.graph, start, goal, lambda a, b: math.dist(points[a], points[b]), "cost_m"
        )
    except networkx.NetworkXNoPath:
        x, y, _ = points[goal]
        raise NoRoute(f"no lane leads from the car to ({x:.1f}, {y:.1f})") from None
    return Route(network, nodes)


def _near(network: LaneNetwork, node: int, what: str, x: float, y: float) -> int:
    if (off_m := math.dist(network.points[node, :2], (x, y))) > MOST_OFF_LANE_M:
        raise NoRoute(
            f"the {what} at ({x:.1f}, {y:.1f}) is {off_m:.0f} m from the nearest lane; "
            f"the limit is {MOST_OFF_LANE_M:g} m"
        )
    return node


def start_of(network: LaneNetwork, position: np.ndarray, yaw_rad: float) -> int:
    """The node at which a car's route begins."""
    return _near(network, network.nearest(position, yaw_rad), "car", *position[:2])


def plan(network: LaneNetwork, position: np.ndarray, yaw_rad: float, goal_x: float, goal_y: float) -> Route:
    """The route from a car to the lane that is nearest to the goal."""
    goal = _near(network, network.nearest_from_above(goal_x, goal_y), "goal", goal_x, goal_y)
    return shortest(network, start_of(network, position, yaw_rad), goal)
