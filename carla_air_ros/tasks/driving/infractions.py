"""The paper's five infractions: what counts as one, and how often a lasting one counts."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy.spatial import KDTree

from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork, unit
from carla_air_ros.tools.traffic.hazards import Bodies, distances_to_boxes_m

OPPOSITE_LANE, PAVEMENT = "opposite_lane", "pavement"
STATIC, CAR, PEDESTRIAN = "collision_static", "collision_car", "collision_pedestrian"
KINDS = (OPPOSITE_LANE, PAVEMENT, STATIC, CAR, PEDESTRIAN)
MOST_SHARE = 0.3
REPEAT_S = 2.0
_STOREY_M = 3.0
_STANDSTILL_M_S = 0.1
# A Fibonacci lattice on [-1, 1]². Unlike a grid's, its points share no row, so it resolves 1/233 either way.
_LATTICE = (np.outer(np.arange(233), (1, 144)) % 233 + 0.5) / 233 * 2 - 1


class Surfaces:
    """Pavements and lanes as quads. In a junction no lane is the opposite one."""

    def __init__(self, network: LaneNetwork) -> None:
        lanes = [lane for lane in network.lanes if lane.is_pavement or lane.junction == NO_JUNCTION]
        edges = [(lane.edge(-1), lane.edge(1)) for lane in lanes]
        corners = np.concatenate(
            [np.stack([r[:-1], r[1:], left[1:], left[:-1]], axis=1) for r, left in edges]
        )
        sides = np.roll(corners, -1, axis=1) - corners
        self._inward = sides[..., ::-1] * (-1, 1)
        self._thresholds = np.sum(self._inward * corners, axis=2)
        self._heights_m = np.concatenate([lane.points[1:, 2] for lane in lanes])
        self._directions = unit(np.concatenate([lane.yaws_rad[1:] for lane in lanes]))
        self._are_pavement = np.concatenate(
            [np.full(len(lane.points) - 1, lane.is_pavement) for lane in lanes]
        )
        middles = corners.mean(axis=1)
        self._reach_m = float(np.linalg.norm(corners - middles[:, None], axis=2).max())
        self._tree = KDTree(middles)

    def shares(self, position: np.ndarray, yaw_rad: float, half_size_m: np.ndarray) -> dict[str, float]:
        """The shares of a car's footprint on lanes that run against its heading, and on pavements."""
        near = np.array(
            self._tree.query_ball_point(position[:2], self._reach_m + np.hypot(*half_size_m)), int
        )
        near = near[np.abs(self._heights_m[near] - position[2]) < _STOREY_M]
        cos, sin = heading = unit(yaw_rad)
        near = near[self._are_pavement[near] | (self._directions[near] @ heading < 0)]
        points = position[:2] + (_LATTICE * half_size_m) @ np.array([[cos, sin], [-sin, cos]])
        covers = (self._inward[near] @ points.T >= self._thresholds[near, :, None]).all(axis=1)
        are_pavement = self._are_pavement[near]
        return {
            OPPOSITE_LANE: np.count_nonzero(covers[~are_pavement].any(axis=0)) / len(points),
            PAVEMENT: np.count_nonzero(covers[are_pavement].any(axis=0)) / len(points),
        }

    def faults(self, position: np.ndarray, yaw_rad: float, half_size_m: np.ndarray) -> list[str]:
        shares = self.shares(position, yaw_rad, half_size_m)
        return [kind for kind, share in shares.items() if share > MOST_SHARE]


def walkers_hit(bodies: Bodies, car: int) -> list[int]:
    """The ids of the walkers that the moving car in this row touches. CARLA misses invincible walkers."""
    offsets = bodies.positions - bodies.positions[car]
    gaps_m = distances_to_boxes_m(offsets, bodies.yaws_rad[car], bodies.half_sizes_m[car])
    touches = (gaps_m < bodies.half_sizes_m.max(axis=1)) & (np.abs(offsets[:, 2]) < _STOREY_M)
    is_moving = np.hypot(*bodies.velocities[car]) > _STANDSTILL_M_S
    return bodies.ids[touches & bodies.are_walkers & is_moving].tolist()


def counted(faults: Iterable[tuple[int, str, Hashable]], step_s: float) -> list[tuple[int, str]]:
    """Of the faults of every tick, as (tick, kind, with whom), those that count: each once in 2 s."""
    last_ticks: dict[tuple[str, Hashable], int] = {}
    found = []
    for tick, kind, other in sorted(faults, key=lambda fault: fault[:2]):
        if (kind, other) not in last_ticks or (tick - last_ticks[kind, other]) * step_s > REPEAT_S - 1e-6:
            last_ticks[kind, other] = tick
            found.append((tick, kind))
    return found
