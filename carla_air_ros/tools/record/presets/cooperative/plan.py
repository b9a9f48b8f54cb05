"""The plan of one episode. It depends on the map, the options and the episode's number, and nothing else."""

from typing import NamedTuple

import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.lanes.network import LaneNetwork, wrapped
from carla_air_ros.tools.lanes.route import Route
from carla_air_ros.tools.record.presets.cooperative.convoy import along_route
from carla_air_ros.tools.record.presets.cooperative.junction import at_junction
from carla_air_ros.tools.record.presets.cooperative.layout import Demand, Layout, OverhangHeights
from carla_air_ros.tools.record.presets.cooperative.stations import Station
from carla_air_ros.tools.record.presets.sensors import JUNCTION
from carla_air_ros.tools.traffic.background import CAR_MODELS, WALKER_MODELS, Look
from carla_air_ros.tools.traffic.drivers import SPEEDS_M_S
from carla_air_ros.tools.traffic.walkers import TrafficWalkers, pavements_of

_VANS, _TRUCKS = ("mercedes.sprinter", "volkswagen.t2_2021"), ("carlamotors.carlacola",)
_MOTORCYCLES, _BICYCLES = ("yamaha.yzf",), ("diamondback.century",)
# The other vehicles are drawn from these in turn, so that ten of them have every class.
_KINDS = (CAR_MODELS, _VANS, CAR_MODELS, _TRUCKS, CAR_MODELS, _MOTORCYCLES, CAR_MODELS, _BICYCLES) + (
    CAR_MODELS,
) * 2
_PAINTS = ("236,236,230", "20,20,24", "150,156,164", "60,64,72", "200,40,44", "40,70,140", "40,130,90")
_IN_LANE_M, _BESIDE_M, _OPPOSITE_RAD = 10.0, 3.0, 2.6  # the room that a car needs at its start
_MEETING_M, _WIDENING_M, _MOST_TRIES = 16.0, 0.5, 400
_LEAST_WAY_NODES = 10


class Plan(NamedTuple):
    """Everything that moves in one episode. The agents' cars come first in `routes` and `speeds_m_s`."""

    routes: list[Route]
    speeds_m_s: list[float]
    stations: list[Station]
    other_cars: list[Look]
    walker_looks: list[Look]
    walkers: TrafficWalkers
    junction: int | None


def _has_room(network: LaneNetwork, node: int, taken: list[int]) -> bool:
    apart_m = np.linalg.norm(network.points[taken] - network.points[node], axis=1)
    is_opposite = np.abs(wrapped(network.yaws_rad[taken] - network.yaws_rad[node])) > _OPPOSITE_RAD
    return bool((apart_m > np.where(is_opposite, _BESIDE_M, _IN_LANE_M)).all())


def _meeting_way(
    network: LaneNetwork, layout: Layout, speed_m_s: float, taken: list[int], rng: np.random.Generator
) -> list[int] | None:
    """Another car's way, which passes the agents' focus at some time. It is found backwards from there."""
    for tries in range(_MOST_TRIES):
        share = rng.random()
        apart_m = np.linalg.norm(network.points - layout.focus[int(share * len(layout.focus))], axis=1)
        meeting = int(rng.choice(np.flatnonzero(apart_m < apart_m.min() + _MEETING_M + _WIDENING_M * tries)))
        nodes = network.random_walk(meeting, -speed_m_s * share * layout.focus_s, rng)
        start = nodes[0]
        if start not in layout.reserved and start in network.open_road and _has_room(network, start, taken):
            nodes += layout.onward(meeting)[1:]
            if len(nodes) >= _LEAST_WAY_NODES:
                return nodes
    return None


def plan_episode(
    network: LaneNetwork, overhangs_m: OverhangHeights, demand: Demand, seed: int, index: int
) -> Plan:
    if demand.walkers and not pavements_of(network):
        raise ConfigError(f"{network.name} has no pavement for walkers; add --traffic {demand.other_cars} 0")
    rng = np.random.default_rng([seed, index])
    layout = (at_junction if demand.scenario == JUNCTION else along_route)(network, demand, overhangs_m, rng)
    ways, speeds_m_s, looks = list(layout.ways), list(layout.speeds_m_s), []
    for number in range(demand.other_cars):
        models = _KINDS[number % len(_KINDS)]
        looks.append(Look(str(rng.choice(models)), str(rng.choice(_PAINTS)) if models is CAR_MODELS else ""))
        speeds_m_s.append(SPEEDS_M_S[0] if models is _BICYCLES else rng.uniform(*SPEEDS_M_S))
        if (way := _meeting_way(network, layout, speeds_m_s[-1], [way[0] for way in ways], rng)) is None:
            raise ConfigError(
                f"episode {index} on {network.name} has room for about {number} other cars, and not for "
                f"{demand.other_cars}; lower --traffic"
            )
        ways.append(way)
    return Plan(
        routes=[Route(network, way) for way in ways],
        speeds_m_s=speeds_m_s,
        stations=layout.stations,
        other_cars=looks,
        walker_looks=[Look(str(model)) for model in rng.choice(WALKER_MODELS, demand.walkers)],
        walkers=TrafficWalkers(network, demand.walkers, rng, near=layout.focus),
        junction=layout.junction,
    )
