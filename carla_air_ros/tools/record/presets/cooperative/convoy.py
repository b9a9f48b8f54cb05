"""The scenario `route`: the cars drive one route in a loose convoy, with drones behind and ahead of it."""

import numpy as np
from scipy.spatial import KDTree

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import POINTS_PER_M, Route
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
from carla_air_ros.tools.record.presets.cooperative.stations import Follow, Station
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S

_GAPS_M, _SPEEDS_M_S = (12.0, 25.0), (6.0, SPEEDS_M_S[1])
_BETWEEN_DRONES_M = 1.5 * DRONES_APART_M  # along the route, which a bend shortens
_STRETCH_M = 60.0  # by which the convoy may grow, when other cars come in between
_PACE = 0.8  # of its cruising speed, with bends and junctions
_LAG_M, _WAITING_M_S = 15.0, 2.0  # a car that stopped for the next could lock a junction
_MOST_TRIES = 300


def convoy_limits_m_s(driven_m: np.ndarray) -> np.ndarray:
    """The speed limit of each car of a convoy. A car slows down while the next one has fallen behind."""
    return np.where(np.append(-np.diff(driven_m), 0.0) > _LAG_M, _WAITING_M_S, np.inf)


def _comes_back(route: Route, within_m: float) -> bool:
    """Whether the route meets itself so soon that two drones of one convoy could be there at once."""
    pairs = KDTree(route.points[::POINTS_PER_M, :2]).query_pairs(DRONES_APART_M / 2, output_type="ndarray")
    apart_m = np.abs(pairs[:, 0] - pairs[:, 1])
    return bool(((apart_m > DRONES_APART_M) & (apart_m < within_m)).any())


def _way(network: LaneNetwork, length_m: float, span_m: float, rng: np.random.Generator) -> list[int] | None:
    for _ in range(_MOST_TRIES if len(network.open_road) else 0):
        nodes = network.random_walk(int(rng.choice(network.open_road)), length_m, rng)
        route = Route(network, nodes)
        if route.length_m > length_m - 1.0 and not _comes_back(route, span_m):
            return nodes
    return None


def along_route(
    network: LaneNetwork, demand: Demand, overhangs_m: OverhangHeights, rng: np.random.Generator
) -> Layout:
    """The first car leads. The drones take turns to fly behind the last car and ahead of the first."""
    heights_m = [drawn_height_m(demand, rng) for _ in range(demand.drones)]
    reach_m = [0.0, 0.0]  # of the drones behind the convoy, and of those ahead of it
    offsets_m = []
    for drone, height_m in enumerate(heights_m):
        is_ahead = drone % 2
        stand_off_m = height_m * rng.uniform(*STAND_OFF_PER_HEIGHT)
        reach_m[is_ahead] = max(reach_m[is_ahead] + _BETWEEN_DRONES_M, stand_off_m)
        offsets_m.append(reach_m[is_ahead] * (1 if is_ahead else -1))
    starts_m = reach_m[0] + np.cumsum([0.0, *rng.uniform(*_GAPS_M, demand.cars - 1)])[::-1]
    span_m = starts_m[0] + reach_m[1]
    nodes = _way(network, span_m + demand.route_m, (span_m + _STRETCH_M) * (demand.drones > 1), rng)
    if nodes is None:
        raise ConfigError(
            f"found no route of {span_m + demand.route_m:,.0f} m on {network.name} for a convoy of "
            f"{span_m:.0f} m. Ask for fewer --ticks, --cars or --drones, or for --scenario junction."
        )
    route, speed_m_s = Route(network, nodes), rng.uniform(*_SPEEDS_M_S)
    along_m = np.cumsum([0.0, *np.linalg.norm(np.diff(network.points[nodes], axis=0), axis=1)])
    firsts = np.searchsorted(along_m, starts_m)
    stations: list[Station] = []
    for height_m, ahead_m in zip(heights_m, offsets_m, strict=True):
        car = 0 if ahead_m > 0 else demand.cars - 1
        clear_m = clear_height_m(height_m, route.points, overhangs_m)
        aside_rad = rng.uniform(-ASIDE_RAD, ASIDE_RAD)
        stations.append(Follow(route, car, along_m[firsts[car]], ahead_m, clear_m, aside_rad))
    last = np.searchsorted(along_m, starts_m[0] + _PACE * speed_m_s * demand.duration_s)
    return Layout(
        ways=[nodes[first:] for first in firsts],
        speeds_m_s=[speed_m_s] * demand.cars,
        stations=stations,
        focus=network.points[nodes[firsts[0] : last + 1]],
        focus_s=_PACE * demand.duration_s,
        onward=lambda node: network.random_walk(node, demand.route_m, rng),
        reserved=frozenset(nodes[firsts[-1] : last + 1]),  # or the convoy would begin in a queue
    )
