"""Plans the short episodes of a recording: the car's way and start, and the cars that it meets. No ROS.

On a benchmark's route most images show an empty, straight road. These episodes leave most of that out.
"""

from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork, unit
from carla_air_ros.tools.lanes.route import POINTS_PER_M, Route

# How often an episode passes each kind of place, by (is in a junction, is in a bend).
_PLACE_SHARES = {(True, True): 0.5, (True, False): 0.12, (False, True): 0.2, (False, False): 0.18}
_APPROACH_M, _DEPARTURE_M = (8.0, 28.0), (10.0, 20.0)
# The driver slows down for its route's end, which no camera sees. So the episode ends this far before it.
_UNDRIVEN_M = 20.0
_OFFSET_M, _YAW_ERROR_RAD = 0.6, 0.15  # standard deviations
_AT_REST_SHARE, _START_SPEEDS_M_S = 0.2, (2.0, 7.0)
_LEADER_SHARE, _LEADER_AHEAD_M, _SAFE_GAP_M = 0.3, (5.5, 26.0), 14.0
_MOST_MET_CARS, _MEETING_M, _MET_AFTER_M = 4, 7.0, (0.0, 35.0)
_APART_M, _OTHERS_WAY_M = 8.0, 200.0
_MOST_TRIES = 200


class Staging(NamedTuple):
    """The plan of one episode."""

    route: Route
    last_index: int  # of the route's points, at which the episode ends
    start: Pose
    start_velocity: Vector
    other_routes: list[Route]
    has_leader: bool  # whether the first of the other cars is ahead in the car's own lane


class Stager:
    """Plans episodes on one map."""

    def __init__(self, network: LaneNetwork, cars: int) -> None:
        self._network, self._cars = network, cars
        places: dict[tuple[bool, bool], list[int]] = {}
        for point in network.start_points:
            places.setdefault((point.is_in_junction, point.is_in_bend), []).append(point.node)
        shares = np.array([_PLACE_SHARES[kind] for kind in places])
        self._places, self._shares = list(places.values()), shares / shares.sum()

    def _way(self, rng: np.random.Generator) -> list[int]:
        network = self._network
        for _ in range(_MOST_TRIES if self._places else 0):
            place = int(rng.choice(self._places[rng.choice(len(self._places), p=self._shares)]))
            before = network.random_walk(place, -rng.uniform(*_APPROACH_M), rng)
            after = network.random_walk(place, rng.uniform(*_DEPARTURE_M) + _UNDRIVEN_M, rng)
            # A route that begins inside a junction may not turn enough to get the turn's command.
            if network.junctions[before[0]] == NO_JUNCTION and len(after) > _DEPARTURE_M[0] + _UNDRIVEN_M:
                return before + after[1:]
        raise ConfigError(f"the lanes of {network.name} are too short to record a drive on")

    def _is_free(self, node: int, taken: list[int]) -> bool:
        points = self._network.points
        is_apart = np.linalg.norm(points[taken] - points[node], axis=1).min() > _APART_M
        return bool(is_apart and self._network.junctions[node] == NO_JUNCTION)

    def _met_way(self, way: list[int], driven: np.ndarray, rng: np.random.Generator) -> list[int]:
        """The nodes by which a car comes to some place beside the driven points, on another lane."""
        network = self._network
        gaps_m = np.linalg.norm(network.points - driven[rng.integers(len(driven))], axis=1)
        place = int(rng.choice(np.flatnonzero(gaps_m < _MEETING_M)))
        nodes = network.random_walk(place, -rng.uniform(*_MET_AFTER_M), rng)
        return [] if nodes[0] in way else nodes

    def _other_ways(
        self, way: list[int], driven: np.ndarray, ways: list[list[int]], rng: np.random.Generator
    ) -> list[list[int]]:
        """`ways`, and the first nodes of each further car. Some meet the car, and the rest are anywhere."""
        ways, network = list(ways), self._network
        met = len(ways) + rng.integers(_MOST_MET_CARS + 1)
        for attempt in range(_MOST_TRIES):
            if len(ways) == self._cars:
                return ways
            is_met = len(ways) < met and attempt < _MOST_TRIES // 4
            nodes = self._met_way(way, driven, rng) if is_met else [int(rng.integers(len(network.points)))]
            if nodes and self._is_free(nodes[0], [way[0], *(other[0] for other in ways)]):
                ways.append(nodes)
        raise ConfigError(f"{network.name} has no room for {self._cars} other cars")

    def plan(self, rng: np.random.Generator) -> Staging:
        network, way = self._network, self._way(rng)
        route = Route(network, way)
        last_index = len(route.points) - round(_UNDRIVEN_M * POINTS_PER_M)
        ahead_m = rng.uniform(*_LEADER_AHEAD_M)
        leader = network.nearest(*_place_on(route, min(round(ahead_m * POINTS_PER_M), last_index)))
        has_leader = bool(rng.random() < _LEADER_SHARE)
        ways = self._other_ways(way, route.points[:last_index], [[leader]] * has_leader, rng)
        others = [Route(network, w[:-1] + network.random_walk(w[-1], _OTHERS_WAY_M, rng)) for w in ways]

        position, yaw_rad = _place_on(route, 0)
        position = position + np.append(unit(yaw_rad + np.pi / 2) * rng.normal(0.0, _OFFSET_M), 0.0)
        is_close = has_leader and ahead_m < _SAFE_GAP_M
        turn = frames.quaternion_from_rpy(0.0, 0.0, rng.normal(0.0, _YAW_ERROR_RAD))
        start = Pose(tuple(position), frames.multiply(turn, route.start_on_road.orientation))
        speed_m_s = 0.0 if is_close or rng.random() < _AT_REST_SHARE else rng.uniform(*_START_SPEEDS_M_S)
        velocity = frames.rotate(start.orientation, (speed_m_s, 0.0, 0.0))
        return Staging(route, last_index, start, velocity, others, has_leader)


def _place_on(route: Route, index: int) -> tuple[np.ndarray, float]:
    return route.points[index], float(route.yaws_rad[index])
