"""The walkers of an episode: where they start, and their velocities at each tick. No ROS."""

import numpy as np
from scipy.spatial import KDTree

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.lanes.network import NO_JUNCTION, Lane, LaneNetwork, unit
from carla_air_ros.tools.traffic.hazards import Bodies, distances_to_boxes_m

_SPEEDS_M_S = (1.0, 1.6)
_CROSSING_SHARE = 0.3
_PATH_POINTS, _STRIDE_POINTS = 24, 4
_CLEAR_OF_JUNCTIONS_M, _AROUND_M = 10.0, 10.0
_HEIGHT_M = 1.2  # of a walker's middle over the lane, with the kerb
_ELBOW_ROOM_M, _DODGE_M_S = 1.3, 3.0
_LOOKED_M, _REACHED_M, _KEPT_M = 10.0, 0.5, 0.6


def pavements_of(network: LaneNetwork) -> list[Lane]:
    """The pavements that are long enough for a walk."""
    return [
        lane
        for lane in network.lanes
        if lane.is_pavement and lane.junction == NO_JUNCTION and len(lane.points) > 2 * _STRIDE_POINTS
    ]


def _pavement_path(lane: Lane, first: int, rng: np.random.Generator) -> np.ndarray:
    part = slice(first, first + _PATH_POINTS + 1, _STRIDE_POINTS)
    aside = unit(lane.yaws_rad[part] + np.pi / 2) * lane.widths_m[part, None] * rng.uniform(-0.25, 0.25)
    return lane.points[part] + np.pad(aside, ((0, 0), (0, 1)))


def _anywhere(pavements: list[Lane], rng: np.random.Generator) -> tuple[Lane, int]:
    """A pavement, and the first point of a path on it."""
    sizes = np.array([len(lane.points) for lane in pavements])
    lane = pavements[rng.choice(len(pavements), p=sizes / sizes.sum())]
    return lane, int(rng.integers(max(1, len(lane.points) - _PATH_POINTS)))


def _near(pavements: list[Lane], places: np.ndarray, rng: np.random.Generator) -> tuple[Lane, int]:
    """As `_anywhere`, for a path that passes one of the places."""
    place = places[rng.integers(len(places))]
    gaps_m = np.array([np.linalg.norm(lane.points - place, axis=1).min() for lane in pavements])
    around = [lane for lane, gap_m in zip(pavements, gaps_m, strict=True) if gap_m < gaps_m.min() + _AROUND_M]
    lane = around[rng.integers(len(around))]
    nearest = int(np.linalg.norm(lane.points - place, axis=1).argmin())
    last_first = max(0, len(lane.points) - _PATH_POINTS - 1)
    first = min(max(nearest - _PATH_POINTS // 2, 0), last_first) + rng.integers(
        -_STRIDE_POINTS, _STRIDE_POINTS + 1
    )
    return lane, int(np.clip(first, 0, last_first))


def _circuit(
    network: LaneNetwork, pavements: list[Lane], near: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, list[int]]:
    """The corners of a closed walk, and those of them at which it steps onto the road."""
    lane, first = _anywhere(pavements, rng) if near is None else _near(pavements, near, rng)
    there = _pavement_path(lane, first, rng)
    across = [
        other for other in pavements if other.key[:2] == lane.key[:2] and other.key[2] * lane.key[2] < 0
    ]
    is_clear = network.distances_to_junctions_m(there).min() > _CLEAR_OF_JUNCTIONS_M
    if across and is_clear and rng.random() < _CROSSING_SHARE:
        back = across[0].points[KDTree(across[0].points).query(there[::-1])[1]]
        return np.vstack([there, back]), [len(there) - 1, 2 * len(there) - 1]
    return np.vstack([there, there[-2:0:-1]]), []


def giving_way(positions: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """The walkers' velocities, changed so that in a crowd they step aside for each other."""
    away = positions[:, None, :2] - positions[:, :2]
    apart_m = np.maximum(np.linalg.norm(away, axis=2, keepdims=True), 1e-6)
    push = (away / apart_m * np.maximum(1 - apart_m / _ELBOW_ROOM_M, 0.0)).sum(axis=1) * _DODGE_M_S
    # A push straight back would only stop two who meet head-on, so each also goes round to its right.
    wanted = velocities + push + push[:, ::-1] * (-1, 1)
    return wanted / np.maximum(np.linalg.norm(wanted, axis=1, keepdims=True) / _SPEEDS_M_S[1], 1.0)


class TrafficWalkers:
    """The walkers' paths: up and down a pavement, or across the road when no car is within 10 m.

    They are spread over the town, or else over the positions in `near`.
    """

    def __init__(
        self, network: LaneNetwork, count: int, rng: np.random.Generator, near: np.ndarray | None = None
    ) -> None:
        pavements = pavements_of(network)
        if count and not pavements:
            raise ConfigError(f"{network.name} has no pavement for walkers; add --walkers 0")
        self._circuits = [_circuit(network, pavements, near, rng) for _ in range(count)]
        self._legs = [int(rng.integers(len(corners))) for corners, _ in self._circuits]
        if near is not None:
            self._start_apart()
        self._aims = np.array([c[leg, :2] for (c, _), leg in zip(self._circuits, self._legs, strict=True)])
        self.starts = [
            Pose(tuple(corners[leg] + (0, 0, _HEIGHT_M)))
            for (corners, _), leg in zip(self._circuits, self._legs, strict=True)
        ]
        self._speeds_m_s = rng.uniform(*_SPEEDS_M_S, count)

    def _start_apart(self) -> None:
        """In a crowd, two would often start in one place. Each takes its first corner that is free."""
        taken = np.full((1, 3), np.inf)
        for walker, (corners, _) in enumerate(self._circuits):
            legs = np.roll(np.arange(len(corners)), -self._legs[walker])
            room_m = np.linalg.norm(corners[legs, None] - taken, axis=2).min(axis=1)
            self._legs[walker] = int(legs[np.minimum(room_m, _ELBOW_ROOM_M).argmax()])
            taken = np.vstack([taken, corners[self._legs[walker]]])

    def velocities(self, bodies: Bodies, rows: np.ndarray) -> np.ndarray:
        """The velocities (x, y) of the walkers in these rows of the bodies."""
        places, cars = bodies.positions[rows, :2], ~bodies.are_walkers
        car_places = bodies.positions[cars, :2]
        is_waiting = np.zeros(len(rows), bool)
        for walker in np.flatnonzero(np.linalg.norm(self._aims - places, axis=1) < _REACHED_M):
            (corners, kerbs), leg = self._circuits[walker], self._legs[walker]
            onward = (leg + 1) % len(corners)
            middle = (corners[leg, :2] + corners[onward, :2]) / 2
            if leg in kerbs and np.linalg.norm(car_places - middle, axis=1).min() < _LOOKED_M:
                is_waiting[walker] = True
            else:
                self._legs[walker], self._aims[walker] = onward, corners[onward, :2]
        ways = self._aims - places
        directions = ways / np.maximum(np.linalg.norm(ways, axis=1, keepdims=True), 1e-6)
        offsets = (places + directions * _KEPT_M)[:, None] - car_places
        room_m = distances_to_boxes_m(offsets, bodies.yaws_rad[cars], bodies.half_sizes_m[cars]).min(axis=1)
        return directions * (self._speeds_m_s * ~(is_waiting | (room_m < _KEPT_M)))[:, None]
