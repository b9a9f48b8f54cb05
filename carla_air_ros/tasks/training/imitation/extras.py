"""Moves the other cars and the walkers of an episode, so that the driver has reasons to brake. No ROS."""

import numpy as np
from scipy.spatial import KDTree

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.pipeline import CRUISE_M_S
from carla_air_ros.tasks.training.imitation.staging import Staging
from carla_air_ros.tools.lanes.network import LaneNetwork, unit
from carla_air_ros.tools.lanes.route import SPACING_M
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S, Drivers
from carla_air_ros.tools.traffic.hazards import Bodies
from carla_air_ros.tools.traffic.walkers import TrafficWalkers, pavements_of

CARS, STROLLERS, CROSSERS = 6, 4, 2
_LEADER_SPEEDS_M_S, _LEADER_PHASE_S = (0.0, 0.0, 2.0, 4.0, np.inf), (1.5, 4.0)
_CROSSING_SHARE, _WALKING_M_S, _WALKER_HEIGHT_M = 0.3, (1.0, 1.6), 1.2
_KERBS_M = (-4.0, 8.0)  # to the left of the car's lane, where the two pavements are looked for
_MEETING_M = (0.0, 16.0)  # how far off the car would be, unbraked, when a walker is in the middle of its lane
_REACHED_M = 0.5


class Crossers:
    """Walkers who stand on a pavement. Some cross the car's lane as the car comes near."""

    def __init__(self, network: LaneNetwork, staging: Staging, count: int, rng: np.random.Generator) -> None:
        route = staging.route
        pavement = np.concatenate([lane.points for lane in pavements_of(network)])
        indices = rng.integers(staging.last_index // 3, staging.last_index, count)
        places, yaws_rad = route.points[indices, :2], route.yaws_rad[indices]
        sides_m = rng.permuted(np.tile(_KERBS_M, (count, 1)), axis=1)
        kerbs = places[:, None] + unit(yaws_rad + np.pi / 2)[:, None] * sides_m[..., None]
        ends = pavement[KDTree(pavement[:, :2]).query(kerbs)[1]]
        ends[..., :2] += rng.uniform(-0.7, 0.7, (count, 2, 2))
        self._aims, self._speeds_m_s = ends[:, 1, :2], rng.uniform(*_WALKING_M_S, count)
        walk_s = np.linalg.norm(ends[:, 0, :2] - places, axis=1) / self._speeds_m_s
        cues_m = indices * SPACING_M - walk_s * CRUISE_M_S - rng.uniform(*_MEETING_M, count)
        self._cues_m = np.where(rng.random(count) < _CROSSING_SHARE, cues_m, np.inf)
        # One whose cue is before the car's start is on the way already.
        ways = self._aims - ends[:, 0, :2]
        walked_m = np.maximum(-self._cues_m, 0.0) / CRUISE_M_S * self._speeds_m_s
        shares = np.minimum(walked_m / np.maximum(np.linalg.norm(ways, axis=1), 1e-6), 1.0)
        starts = ends[:, 0] + np.c_[ways * shares[:, None], np.full(count, _WALKER_HEIGHT_M)]
        self.starts = [
            Pose(tuple(start), frames.quaternion_from_rpy(0.0, 0.0, rng.uniform(-np.pi, np.pi)))
            for start in starts
        ]

    def velocities(self, places: np.ndarray, driven_m: float) -> np.ndarray:
        """The velocities (x, y) of the walkers at these places, when the car has come this far."""
        ways = self._aims - places
        left_m = np.maximum(np.linalg.norm(ways, axis=1), 1e-6)
        is_walking = (driven_m >= self._cues_m) & (left_m > _REACHED_M)
        return ways * (is_walking * self._speeds_m_s / left_m)[:, None]


def walker_count(network: LaneNetwork) -> int:
    return STROLLERS + CROSSERS if pavements_of(network) else 0


class Extras:
    """The other cars and the walkers of one episode. A car that leads the way stops and goes."""

    def __init__(self, network: LaneNetwork, staging: Staging, rng: np.random.Generator) -> None:
        order = rng.permutation(len(staging.other_routes))  # so that each model leads at times
        routes = [staging.other_routes[number] for number in order]
        self._rng, self._leader = rng, int(order.argmin())
        self._drivers = Drivers(network, routes, rng.uniform(*SPEEDS_M_S, len(routes)).tolist())
        self._phase_end_s = 0.0 if staging.has_leader else np.inf
        self.starts = [route.start_on_road for route in routes]
        if walker_count(network):
            self._strollers = TrafficWalkers(network, STROLLERS, rng, near=staging.route.points)
            self._crossers = Crossers(network, staging, CROSSERS, rng)
            self.starts += self._strollers.starts + self._crossers.starts

    def pedals(self, bodies: Bodies, rows: np.ndarray, ego_row: int, time_s: float) -> np.ndarray:
        if time_s >= self._phase_end_s:
            self._phase_end_s = time_s + self._rng.uniform(*_LEADER_PHASE_S)
            self._drivers.most_m_s[self._leader] = self._rng.choice(_LEADER_SPEEDS_M_S)
        return self._drivers.control(bodies, rows, ego_row)

    def velocities(self, bodies: Bodies, rows: np.ndarray, driven_m: float) -> np.ndarray:
        crossing = self._crossers.velocities(bodies.positions[rows[STROLLERS:], :2], driven_m)
        return np.vstack([self._strollers.velocities(bodies, rows[:STROLLERS]), crossing])
