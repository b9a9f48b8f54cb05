"""A route over the lanes, a car's progress along it, and the pure pursuit that steers the car."""

import enum
import math
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork, unit, wrapped

POINTS_PER_M = 2
SPACING_M = 1 / POINTS_PER_M
GOAL_RADIUS_M = 2.0
BUDGET_SPEED_M_S = 10 / 3.6
ANNOUNCED_M = 15.0  # how far before a junction its command begins
MOST_OFF_LANE_M = 10.0
_LEAST_TURN_RAD = math.radians(35)
_SEARCHED_POINTS = 30
_LOOK_AHEAD_M, _LOOK_AHEAD_S = 3.0, 0.6  # of a car that takes velocity commands
_MOST_LOOK_AHEAD_M = 6.0  # with more, the car cuts the corners of junctions


class Command(enum.Enum):
    """The high-level command of the CARLA paper: what to do at the next junction."""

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
    """A drive through some nodes of the network, as points that are about `SPACING_M` apart.

    Its yaws are unwrapped, so their differences are turns.
    """

    def __init__(self, network: LaneNetwork, nodes: list[int]) -> None:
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

    def pose_at(self, index: int) -> Pose:
        """The pose at a point. It is level, also on a slope."""
        return Pose(tuple(self.points[index]), frames.quaternion_from_rpy(0.0, 0.0, self.yaws_rad[index]))

    def poses_each_metre(self) -> list[Pose]:
        return [self.pose_at(index) for index in range(0, len(self.points), POINTS_PER_M)]

    @property
    def start_on_road(self) -> Pose:
        """The first pose, pitched with the road's slope, so that a car can be put there."""
        east_m, north_m, up_m = self.points[1] - self.points[0]
        nose_down_rad = math.atan2(-up_m, math.hypot(east_m, north_m))
        return Pose(tuple(self.points[0]), frames.quaternion_from_rpy(0.0, nose_down_rad, self.yaws_rad[0]))

    def is_at_goal(self, position: np.ndarray | Vector) -> bool:
        return math.dist(position, self.points[-1]) <= GOAL_RADIUS_M

    def next_passage(self, index: int) -> Passage | None:
        """The passage that this point is in, or else the first one after it."""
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


def pursuit_curvature(to_aim: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """Pure pursuit: the curvature, in 1/m, of the arc that leaves along `heading` and meets an aim point.

    Both arguments have x and y on their last axis, and `heading` is a unit vector. Left is positive.
    """
    x, y = to_aim[..., 0], to_aim[..., 1]
    return 2 * (y * heading[..., 0] - x * heading[..., 1]) / np.maximum(x * x + y * y, 1e-12)


class RouteProgress:
    """Where a car is on a route. It never goes back, nor jumps to a later part that passes nearby."""

    def __init__(self, route: Route) -> None:
        self.route, self.index = route, 0
        self.distance_m = 0.0  # from the nearest point
        self.off_m = 0.0  # sideways from the route
        self.has_arrived = False
        self._is_against = False

    def update(self, position: np.ndarray | Vector, yaw_rad: float) -> None:
        route = self.route
        distances_m = np.linalg.norm(
            route.points[self.index : self.index + _SEARCHED_POINTS] - position, axis=1
        )
        self.index += int(np.argmin(distances_m))
        x, y, _ = position - route.points[self.index]
        self.off_m = abs(float(unit(route.yaws_rad[self.index] + math.pi / 2) @ (x, y)))
        self.distance_m = float(distances_m.min())
        self._is_against = abs(wrapped(yaw_rad - route.yaws_rad[self.index])) > math.pi / 2
        # A route by random turns may pass its own end on the way.
        self.has_arrived |= route.is_at_goal(position) and self.left_m < MOST_OFF_LANE_M

    @property
    def is_lost(self) -> bool:
        return self.distance_m > MOST_OFF_LANE_M or self._is_against

    @property
    def left_m(self) -> float:
        return self.route.length_m * (1 - self.index / (len(self.route.points) - 1))

    def distance_to_goal_m(self, position: np.ndarray) -> float:
        """The way to the goal: sideways onto the route, and along it. Unlike `left_m`, it is continuous."""
        route = self.route
        past_m = float((position - route.points[self.index])[:2] @ unit(route.yaws_rad[self.index]))
        return abs(self.left_m - past_m) + self.off_m

    def point_ahead(self, position: np.ndarray, ahead_m: float) -> np.ndarray:
        """x and y of the route, this far ahead of the car. Past its end, the route goes straight on."""
        route = self.route
        ahead_m += float((position - route.points[self.index])[:2] @ unit(route.yaws_rad[self.index]))
        index = min(max(self.index + int(ahead_m / SPACING_M), 0), len(route.points) - 1)
        beyond_m = ahead_m - (index - self.index) * SPACING_M  # or the wheel would jerk at each point
        return route.points[index, :2] + beyond_m * unit(route.yaws_rad[index])

    def velocity_command(self, car: Pose, speed_m_s: float) -> tuple[float, float]:
        """The speed and the yaw rate that keep a car on the route. Both are 0 shortly before its end."""
        ahead_m = min(_LOOK_AHEAD_M + _LOOK_AHEAD_S * speed_m_s, _MOST_LOOK_AHEAD_M)
        if self.left_m <= ahead_m:
            return 0.0, 0.0
        position = np.array(car.position)
        to_aim = self.point_ahead(position, ahead_m) - position[:2]
        return speed_m_s, speed_m_s * float(pursuit_curvature(to_aim, unit(frames.yaw_of(car.orientation))))
