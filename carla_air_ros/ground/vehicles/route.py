"""A route of straight legs in `map`, and how a car steers along it. No ROS, no simulator."""

import bisect
import itertools
import math
from collections.abc import Sequence

Point = tuple[float, float]

LOOK_AHEAD_S, LEAST_LOOK_AHEAD_M = 0.6, 3.0
BRAKING_M_S2 = 2.5


class Route:
    """A line through points, and how far along it a body has come. The progress never goes back."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._points = [point for point, _ in itertools.groupby(points)]
        legs_m = itertools.starmap(math.dist, itertools.pairwise(self._points))
        self._stations_m = list(itertools.accumulate(legs_m, initial=0.0))
        self._done_m = 0.0

    @property
    def remaining_m(self) -> float:
        return self._stations_m[-1] - self._done_m

    def _leg_at(self, station_m: float) -> int:
        return min(bisect.bisect_right(self._stations_m, station_m), len(self._points) - 1) - 1

    def _on_leg(self, leg: int, station_m: float) -> Point:
        (x, y), (next_x, next_y) = self._points[leg : leg + 2]
        start_m, end_m = self._stations_m[leg : leg + 2]
        share = (station_m - start_m) / ((end_m - start_m) or 1.0)
        return x + share * (next_x - x), y + share * (next_y - y)

    def ahead(self, distance_m: float) -> Point:
        """The point that far beyond the progress. Past the route's end, the last leg goes on."""
        station_m = self._done_m + distance_m
        return self._on_leg(self._leg_at(station_m), station_m) if self._points[1:] else self._points[0]

    def advance(self, position: Point, reach_m: float) -> None:
        """Go on to the point nearest to a position. `reach_m` keeps a route that crosses itself in order."""
        if not self._points[1:]:
            return
        last_m, candidates = self._done_m + reach_m, []
        for leg in range(self._leg_at(self._done_m), self._leg_at(last_m) + 1):
            (x, y), (next_x, next_y) = self._points[leg : leg + 2]
            start_m, end_m = self._stations_m[leg : leg + 2]
            along = (position[0] - x) * (next_x - x) + (position[1] - y) * (next_y - y)
            station_m = start_m + along / ((end_m - start_m) or 1.0)
            station_m = min(max(station_m, start_m, self._done_m), end_m, last_m)
            # Where the route doubles back, both legs are as near, and the later one wins.
            candidates.append((round(math.dist(position, self._on_leg(leg, station_m)), 3), -station_m))
        self._done_m = -min(candidates)[1]


def look_ahead_m(speed_m_s: float) -> float:
    return max(LEAST_LOOK_AHEAD_M, LOOK_AHEAD_S * abs(speed_m_s))


def stopping_speed_m_s(remaining_m: float) -> float:
    return math.sqrt(2 * BRAKING_M_S2 * max(remaining_m, 0.0))


def pursuit_rad(goal_in_body: Point, wheelbase_m: float) -> float:
    """The steering angle for an arc from the rear axle to a goal. A goal behind takes the tightest turn."""
    ahead_m, left_m = goal_in_body[0] + wheelbase_m / 2, goal_in_body[1]
    if ahead_m <= 0:
        return math.copysign(math.pi / 2, left_m)
    return math.atan(2 * wheelbase_m * left_m / (ahead_m**2 + left_m**2))
