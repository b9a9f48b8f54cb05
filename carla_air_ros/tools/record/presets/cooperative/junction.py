"""The scenario `junction`: the cars cross it from different sides, and the drones hover around it."""

import math

import networkx
import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork, wrapped
from carla_air_ros.tools.record.presets.cooperative.layout import (
    ASIDE_RAD,
    DRONES_APART_M,
    STAND_OFF_PER_HEIGHT,
    Demand,
    Layout,
    OverhangHeights,
    clear_height_m,
    drawn_height_m,
)
from carla_air_ros.tools.record.presets.cooperative.stations import Hover, Station
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S

_START_M, _QUEUED_M, _FARTHEST_START_M = (9.0, 20.0), 11.0, 120.0  # before the junction
_SAME_SIDE_RAD = math.radians(30)
_THROUGH_M = 60.0  # enough to get out of a junction
_ARRIVALS_S = 9.0  # the other cars would reach the junction within this time, if none had to wait
_M_PER_RAD = 10.0  # what a bearing of its own is worth to a drone, against its distance from the junction
_SWAY_PERIODS_S = (6.0, 10.0)


class _WaysIn:
    """The shortest ways to one junction, without changes of lane."""

    def __init__(self, network: LaneNetwork, junction: int) -> None:
        self._network, inside = network, np.flatnonzero(network.junctions == junction)
        self.centre = network.points[inside].mean(axis=0)
        self.left_m: dict[int, float] = networkx.multi_source_dijkstra_path_length(
            network.graph.reverse(copy=False),
            set(inside.tolist()),
            weight=lambda _, __, edge: None if edge["is_lane_change"] else edge["cost_m"],
        )

    def way_from(self, node: int) -> list[int]:
        """The nodes up to the first in the junction. It is only `node` if there is no way."""
        nodes = [node]
        while self.left_m.get(nodes[-1], 0.0) > 0:
            ways = self._network.graph.succ[nodes[-1]].items()
            costs_m = {
                n: e["cost_m"] + self.left_m.get(n, math.inf) for n, e in ways if not e["is_lane_change"]
            }
            nodes.append(min(costs_m, key=costs_m.__getitem__))
        return nodes

    def tour(self, start: int, length_m: float, rng: np.random.Generator) -> list[int]:
        """A drive that crosses the junction by a random way, and comes back to it again and again."""
        nodes, points = [start], self._network.points
        while length_m > 0:
            way = self.way_from(nodes[-1])[:-1] or nodes[-1:]  # a node inside would settle the turn
            way += self._network.random_walk(way[-1], _THROUGH_M, rng)[1:]
            if len(way) == 1:  # a dead end
                break
            nodes += way[1:]
            length_m -= np.linalg.norm(np.diff(points[way], axis=0), axis=1).sum()
        return nodes

    def sides(self) -> list[list[int]]:
        """The nodes on which a car can start, grouped by the heading with which it enters the junction."""
        sides: dict[float, list[int]] = {}
        for node in self._network.open_road.tolist():
            if self.left_m.get(node, math.inf) < _FARTHEST_START_M:
                yaw_rad = self._network.yaws_rad[self.way_from(node)[-1]]
                same = (known for known in sides if abs(wrapped(known - yaw_rad)) < _SAME_SIDE_RAD)
                sides.setdefault(next(same, yaw_rad), []).append(node)
        return [
            nodes for nodes in sides.values() if min(map(self.left_m.__getitem__, nodes)) < 2 * _START_M[1]
        ]


def _starts(network: LaneNetwork, ways: _WaysIn, cars: int, rng: np.random.Generator) -> list[int] | None:
    """A node for each car, on a side of its own while there are sides left. None if there is no room."""
    if len(sides := ways.sides()) < 2:
        return None
    starts: list[int] = []
    for side in np.resize(rng.permutation(len(sides)), cars):
        nodes, wanted_m = np.array(sides[side]), rng.uniform(*_START_M)
        for start in starts:
            if start in sides[side]:
                nodes = nodes[
                    np.linalg.norm(network.points[nodes] - network.points[start], axis=1) > _QUEUED_M
                ]
        if not len(nodes):
            return None
        starts.append(min(nodes.tolist(), key=lambda node: abs(ways.left_m[node] - wanted_m)))
    return starts


def _stations(
    network: LaneNetwork,
    centre: np.ndarray,
    demand: Demand,
    overhangs_m: OverhangHeights,
    rng: np.random.Generator,
) -> list[Station]:
    """Over the lanes, where no building stands, and on sides that differ as far as the streets allow."""
    x, y, _ = (centre - network.points).T
    radii_m, yaws_rad = np.hypot(x, y), np.arctan2(y, x)
    is_free, lonely_rad = np.ones(len(x), bool), np.full(len(x), math.pi)
    stations: list[Station] = []
    for _ in range(demand.drones):
        if not is_free.any():
            raise ConfigError(f"{network.name} has no room for {demand.drones} drones")
        height_m = drawn_height_m(demand, rng)
        costs_m = np.abs(radii_m - height_m * rng.uniform(*STAND_OFF_PER_HEIGHT)) - _M_PER_RAD * lonely_rad
        node = int(np.where(is_free, costs_m + rng.random(len(x)), np.inf).argmin())
        below = network.points[node]
        position = below + (0.0, 0.0, clear_height_m(height_m, below[None], overhangs_m))
        yaw_rad = yaws_rad[node] + rng.uniform(-ASIDE_RAD, ASIDE_RAD)
        stations.append(Hover(position, yaw_rad, network.yaws_rad[node], rng.uniform(*_SWAY_PERIODS_S)))
        is_free &= np.linalg.norm((network.points - below)[:, :2], axis=1) > DRONES_APART_M
        lonely_rad = np.minimum(lonely_rad, np.abs(wrapped(yaws_rad - yaws_rad[node])))
    return stations


def at_junction(
    network: LaneNetwork, demand: Demand, overhangs_m: OverhangHeights, rng: np.random.Generator
) -> Layout:
    for junction in rng.permutation(np.setdiff1d(network.junctions, NO_JUNCTION)).tolist():
        ways = _WaysIn(network, junction)
        if (starts := _starts(network, ways, demand.cars, rng)) is not None:
            break
    else:
        raise ConfigError(
            f"{network.name} has no junction with room for {demand.cars} cars on two or more sides; "
            "try --scenario route"
        )
    # No other car starts nearer to the junction, or a short episode would end with the agents still waiting.
    farthest_m = max(ways.left_m[start] for start in starts)
    return Layout(
        ways=[ways.tour(start, demand.route_m, rng) for start in starts],
        speeds_m_s=rng.uniform(*SPEEDS_M_S, demand.cars).tolist(),
        stations=_stations(network, ways.centre, demand, overhangs_m, rng),
        focus=ways.centre[None],
        focus_s=_ARRIVALS_S,
        onward=lambda node: ways.tour(node, demand.route_m, rng),
        reserved=frozenset(node for node, left_m in ways.left_m.items() if left_m < farthest_m),
        junction=junction,
    )
