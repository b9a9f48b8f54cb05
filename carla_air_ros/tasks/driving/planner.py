"""Routes: the shortest by A*, their high-level commands, and a car's progress along one."""

import enum
import math
from typing import NamedTuple

import networkx
import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.driving.network import NO_JUNCTION, Network, unit, wrapped

SPACING_M = 0.5
GOAL_RADIUS_M = 2.0
BUDGET_SPEED_M_S = 10 / 3.6
ANNOUNCED_M = 15.0
MOST_OFF_LANE_M = 10.0
_LEAST_TURN_RAD = math.radians(35)
_SEARCHED_POINTS = 30


class NoRoute(ConfigError):
    """The text says why."""


class Command(enum.Enum):
    FOLLOW_LANE = "follow_lane"
    STRAIGHT = "straight"
    LEFT = "left"
    RIGHT = "right"


class Passage(NamedTuple):
    """A route's way through a junction, from the point `first` to the point `last`."""

    junction: int
    first: int
    last: int
    command: Command


class Route:
    """Its points are about `SPACING_M` apart. Its yaws are unwrapped, so their differences are turns."""

    def __init__(self, network: Network, nodes: list[int]) -> None:
        corners = network.points[nodes]
        along_m = np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))])
        self.length_m = float(along_m[-1])
        even_m = np.linspace(0.0, self.length_m, max(2, round(self.length_m / SPACING_M) + 1))
        self.points = np.stack([np.interp(even_m, along_m, axis) for axis in corners.T], axis=1)
        self.yaws_rad = np.interp(even_m, along_m, np.unwrap(network.yaws_rad[nodes]))
        self.junctions = network.junctions[nodes][np.searchsorted(along_m, even_m, "right") - 1]
        self.passages = []
        changes = (np.flatnonzero(np.diff(self.junctions)) + 1).tolist()
        for first, end in zip([0, *changes], [*changes, len(even_m)], strict=True):
            if (junction := int(self.junctions[first])) != NO_JUNCTION:
                turn_rad = self.yaws_rad[end - 1] - self.yaws_rad[first]
                side = Command.LEFT if turn_rad > 0 else Command.RIGHT
                command = side if abs(turn_rad) > _LEAST_TURN_RAD else Command.STRAIGHT
                self.passages.append(Passage(junction, first, end - 1, command))

    @property
    def time_budget_s(self) -> float:
        return self.length_m / BUDGET_SPEED_M_S

    def pose_at(self, index: int) -> frames.Pose:
        """Level, also on a slope."""
        return frames.Pose(
            tuple(self.points[index]), frames.quaternion_from_rpy(0.0, 0.0, self.yaws_rad[index])
        )

    def is_at_goal(self, position: np.ndarray) -> bool:
        return math.dist(position, self.points[-1]) <= GOAL_RADIUS_M

    def next_passage(self, index: int) -> Passage | None:
        """The one that this point is in, or else the first after it."""
        return next((passage for passage in self.passages if passage.last >= index), None)

    def command_at(self, index: int) -> Command:
        passage = self.next_passage(index)
        is_near = passage is not None and (passage.first - index) * SPACING_M <= ANNOUNCED_M
        return passage.command if passage and is_near else Command.FOLLOW_LANE

    def speed_limits_m_s(self, top_m_s: float, sideways_m_s2: float, braking_m_s2: float) -> np.ndarray:
        """At each point, the speed from which all later bends can be taken, and the end be stopped at."""
        ends = np.clip(np.arange(len(self.points))[:, None] + (-4, 4), 0, len(self.points) - 1)
        curvatures = np.abs(np.diff(self.yaws_rad[ends])[:, 0]) / (8 * SPACING_M)
        squares = np.minimum(top_m_s**2, sideways_m_s2 / np.maximum(curvatures, 1e-6))
        squares[-1] = 0.0
        gains = 2 * braking_m_s2 * SPACING_M * np.arange(len(squares))
        return np.sqrt(np.maximum(np.minimum.accumulate((squares + gains)[::-1])[::-1] - gains, 0.0))


def shortest(network: Network, start: int, goal: int) -> Route:
    points = network.points.tolist()
    try:
        nodes = networkx.astar_path(
            network.graph, start, goal, lambda a, b: math.dist(points[a], points[b]), "cost_m"
        )
    except networkx.NetworkXNoPath:
        x, y, _ = points[goal]
        raise NoRoute(f"no lane leads from the car to ({x:.1f}, {y:.1f})") from None
    return Route(network, nodes)


def _near(network: Network, node: int, what: str, x: float, y: float) -> int:
    if (off_m := math.dist(network.points[node, :2], (x, y))) > MOST_OFF_LANE_M:
        raise NoRoute(
            f"the {what} at ({x:.1f}, {y:.1f}) is {off_m:.0f} m from the nearest lane; "
            f"the limit is {MOST_OFF_LANE_M:g} m"
        )
    return node


def start_of(network: Network, position: np.ndarray, yaw_rad: float) -> int:
    return _near(network, network.nearest(position, yaw_rad), "car", *position[:2])


def plan(network: Network, position: np.ndarray, yaw_rad: float, goal_x: float, goal_y: float) -> Route:
    """From a car to the lane that is nearest to the goal."""
    goal = _near(network, network.nearest_from_above(goal_x, goal_y), "goal", goal_x, goal_y)
    return shortest(network, start_of(network, position, yaw_rad), goal)


class Progress:
    """Where a car is on a route. It never goes back, nor jumps to a later part that passes nearby."""

    def __init__(self, route: Route) -> None:
        self.route, self.index = route, 0
        self.off_m = 0.0
        self.has_arrived = False
        self._is_far = self._is_against = False

    def update(self, position: np.ndarray, yaw_rad: float) -> None:
        route = self.route
        distances_m = np.linalg.norm(
            route.points[self.index : self.index + _SEARCHED_POINTS] - position, axis=1
        )
        self.index += int(np.argmin(distances_m))
        x, y, _ = position - route.points[self.index]
        self.off_m = abs(float(unit(route.yaws_rad[self.index] + math.pi / 2) @ (x, y)))
        self._is_far = distances_m.min() > MOST_OFF_LANE_M
        self._is_against = abs(wrapped(yaw_rad - route.yaws_rad[self.index])) > math.pi / 2
        # A route by random turns may pass its own end on the way.
        self.has_arrived |= route.is_at_goal(position) and self.left_m < MOST_OFF_LANE_M

    @property
    def is_lost(self) -> bool:
        return self._is_far or self._is_against

    @property
    def left_m(self) -> float:
        return self.route.length_m * (1 - self.index / (len(self.route.points) - 1))

    def point_ahead(self, position: np.ndarray, ahead_m: float) -> np.ndarray:
        """x and y. Between points, or the wheel would jerk at each; straight on past its end."""
        route = self.route
        ahead_m += float((position - route.points[self.index])[:2] @ unit(route.yaws_rad[self.index]))
        index = min(max(self.index + int(ahead_m / SPACING_M), 0), len(route.points) - 1)
        return route.points[index, :2] + (ahead_m - (index - self.index) * SPACING_M) * unit(
            route.yaws_rad[index]
        )
