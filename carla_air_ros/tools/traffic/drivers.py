"""The pedals of many cars that each follow a route. No ROS."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from carla_air_ros import frames
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork, unit, wrapped
from carla_air_ros.tools.lanes.route import SPACING_M, Passage, Route, pursuit_curvature
from carla_air_ros.tools.traffic.hazards import LOOKOUT_M, Bodies, free_ways_m, stopping_speed_m_s

SPEEDS_M_S = (18 / 3.6, 30 / 3.6)  # the range of cruising speeds in a town
_QUEUE_M, _HALF_LENGTH_M, _HALF_WHEELBASE_M = 13.0, 2.5, 1.35
_MAX_STEER_RAD = 1.1
_WAY_STRIDE = 2
_PADDING = round(LOOKOUT_M / SPACING_M) + 1
_PASSING_M, _TAIL_POINTS = 3.2, round(_HALF_LENGTH_M / SPACING_M)
_EGO = -1


def _is_same_side(a_rad: float, b_rad: float) -> bool:
    return abs(wrapped(a_rad - b_rad)) <= 0.3


class Drivers:
    """The drivers of some cars. They follow their routes, stop for obstacles, and ignore traffic lights.

    At a junction they go in the order of arrival; those from one lane go together.
    """

    def __init__(self, network: LaneNetwork, routes: Sequence[Route], speeds_m_s: Sequence[float]) -> None:
        self._network, self._routes, count = network, routes, len(routes)
        longest = max((len(route.points) for route in self._routes), default=0) + _PADDING
        self._points, self._limits_m_s = np.empty((count, longest, 2)), np.zeros((count, longest))
        for car, route in enumerate(self._routes):
            self._points[car] = np.pad(
                route.points[:, :2], ((0, longest - len(route.points)), (0, 0)), "edge"
            )
            self._limits_m_s[car, : len(route.points)] = route.speed_limits_m_s(speeds_m_s[car], 3, 1.5)
        self.most_m_s = np.full(count, np.inf)  # a further limit for each car, which the owner may set
        self._indices = np.zeros(count, int)
        self._queues: dict[int, list[int]] = {}

    @property
    def driven_m(self) -> np.ndarray:
        """How far each car has come along its route."""
        return self._indices * SPACING_M

    def control(self, bodies: Bodies, rows: np.ndarray, ego_row: int | None = None) -> np.ndarray:
        """Throttle, steer and brake of the cars in these rows of the bodies.

        The car in `ego_row` has another driver, but gets its turn at junctions too.
        """
        cars, places, headings = np.arange(len(rows)), bodies.positions[rows, :2], unit(bodies.yaws_rad[rows])
        near = self._points[cars[:, None], self._indices[:, None] + np.arange(8)]
        self._indices += np.argmin(np.sum((near - places[:, None]) ** 2, axis=2), axis=1)
        ways = self._points[cars[:, None], self._indices[:, None] + np.arange(0, _PADDING, _WAY_STRIDE)]
        free_m = free_ways_m(bodies, rows, ways, _WAY_STRIDE * SPACING_M)
        free_m = np.minimum(free_m, self._stop_lines_m(bodies, ego_row))
        wanted_m_s = np.minimum(self._limits_m_s[cars, self._indices], stopping_speed_m_s(free_m))
        wanted_m_s = np.minimum(wanted_m_s, self.most_m_s)
        push = 0.5 * (wanted_m_s - np.sum(bodies.velocities[rows] * headings, axis=1)) + 0.1
        push[wanted_m_s < 0.3] = -1.0
        rear_axles = places - headings * _HALF_WHEELBASE_M
        wheel_rad = np.arctan(2 * _HALF_WHEELBASE_M * pursuit_curvature(ways[:, 4] - rear_axles, headings))
        steer = frames.carla_from_ros_yaw(wheel_rad / _MAX_STEER_RAD).clip(-1, 1)
        return np.stack([push.clip(0, 0.6), steer, (-push).clip(0, 1)], axis=1)

    def _arrival_of(self, bodies: Bodies, row: int) -> tuple[int, float, float] | None:
        """The junction that a car without a known route is heading for, if it is near one."""
        yaw_rad, probes_m = bodies.yaws_rad[row], np.array([0.0, _HALF_LENGTH_M, _QUEUE_M / 2, _QUEUE_M])
        probes = bodies.positions[row] + probes_m[:, None] * (math.cos(yaw_rad), math.sin(yaw_rad), 0.0)
        for junction, ahead_m in zip(self._network.junctions_at(probes).tolist(), probes_m, strict=True):
            if junction != NO_JUNCTION:
                return junction, ahead_m - _HALF_LENGTH_M, yaw_rad
        return None

    def _stop_lines_m(self, bodies: Bodies, ego_row: int | None) -> np.ndarray:
        """The distance from each car's nose to the junction that it must wait at."""
        # Of those at a junction: its id, the distance to it, and the heading that it is entered with.
        arrivals: dict[int, tuple[int, float, float]] = {}
        for car, (route, index) in enumerate(zip(self._routes, self._indices.tolist(), strict=True)):
            passage: Passage | None = route.next_passage(index)
            if passage and (ahead_m := (passage.first - index) * SPACING_M) < _QUEUE_M:
                arrivals[car] = (passage.junction, ahead_m - _HALF_LENGTH_M, route.yaws_rad[passage.first])
        if ego_row is not None and (arrival := self._arrival_of(bodies, ego_row)):
            arrivals[_EGO] = arrival
        queues: dict[int, list[int]] = {}
        for car in sorted(arrivals, key=lambda car: arrivals[car][1]):
            queues.setdefault(arrivals[car][0], []).append(car)
        lines_m = np.full(len(self._routes), np.inf)
        for junction, queue in queues.items():
            earlier = self._queues.get(junction, [])
            # Whoever is inside goes first, in turn or not.
            queue.sort(
                key=lambda car: (arrivals[car][1] > 0, earlier.index(car) if car in earlier else math.inf)
            )
            for car in self._held(queue, {car: arrivals[car][2] for car in queue}):
                if car != _EGO and arrivals[car][1] > 0:
                    lines_m[car] = arrivals[car][1]
        self._queues = queues
        return lines_m

    def _held(self, queue: list[int], entries_rad: dict[int, float]) -> list[int]:
        """The cars of a junction's queue that must wait: all from the first that comes from another side."""
        return list(
            itertools.dropwhile(lambda car: _is_same_side(entries_rad[car], entries_rad[queue[0]]), queue)
        )


class BriskDrivers(Drivers):
    """Drivers who wait at a junction only for those whose way they would cross. All cars must be theirs."""

    def _way_through(self, car: int) -> np.ndarray:
        """What is left of a car's way through its junction, from its tail on."""
        index = int(self._indices[car])
        passage = self._routes[car].next_passage(index)
        assert passage is not None  # or it would be in no queue
        return self._points[car, max(passage.first, index - _TAIL_POINTS) : passage.last + 1 : _WAY_STRIDE]

    def _held(self, queue: list[int], entries_rad: dict[int, float]) -> list[int]:
        ways = {car: self._way_through(car) for car in queue}

        def meet(a: int, b: int) -> bool:
            is_apart = np.linalg.norm(ways[a][:, None] - ways[b], axis=2).min() > _PASSING_M
            return not (is_apart or _is_same_side(entries_rad[a], entries_rad[b]))

        return [car for n, car in enumerate(queue) if any(meet(car, earlier) for earlier in queue[:n])]
