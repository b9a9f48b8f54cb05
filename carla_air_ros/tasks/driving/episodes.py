"""The four tasks, the weathers, and the seeded routes. An episode depends on no other."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.driving.planner import NoRoute, shortest
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Command, Route

DYNAMIC = "navigation-dynamic"
TASKS = ("straight", "one-turn", "navigation", DYNAMIC)
WEATHERS = {
    "training": ("ClearNoon", "ClearSunset", "HardRainNoon", "WetNoon"),
    "test": ("CloudyNoon", "SoftRainSunset"),
}
ALL_WEATHERS = "all"
WEATHER_SETS = {**WEATHERS, ALL_WEATHERS: WEATHERS["training"] + WEATHERS["test"]}
_MOST_TRIES = 2000


class Episode(NamedTuple):
    """One scored drive: a task, the number of its route, and a weather preset."""

    task: str
    number: int
    weather: str


def schedule(tasks: Sequence[str], count: int, sets: Sequence[str], every_weather: bool) -> list[Episode]:
    """The episodes of a run. A set's weathers take turns, unless each route is driven in every one."""
    return [
        Episode(task, number, weather)
        for task in sorted(set(tasks), key=TASKS.index)
        for weathers in (WEATHER_SETS[name] for name in sets)
        for number in range(count)
        for weather in (weathers if every_weather else [weathers[number % len(weathers)]])
    ]


def _turning_deg(route: Route) -> float:
    return math.degrees(np.abs(np.diff(route.yaws_rad)).sum())


def _has_one_turn(route: Route) -> bool:
    turns = [passage for passage in route.passages if passage.command is not Command.STRAIGHT]
    return len(turns) == 1 and _turning_deg(route) < 135


def _has_one_junction(route: Route) -> bool:
    """Its command must begin on the way, as on a longer route."""
    return len(route.passages) == 1 and route.command_at(0) is Command.FOLLOW_LANE


class _RouteKind(NamedTuple):
    """What the routes of a task must be like."""

    least_m: float
    most_m: float
    fits: Callable[[Route], bool]


ROUTE_KINDS = {
    "straight": _RouteKind(50.0, 200.0, lambda route: _turning_deg(route) < 15),
    "one-turn": _RouteKind(60.0, 250.0, _has_one_turn),
    "navigation": _RouteKind(100.0, 500.0, lambda _: True),
    "junction": _RouteKind(40.0, 70.0, _has_one_junction),  # for training, and not a task
}


def route_of(network: LaneNetwork, task: str, seed: int, number: int) -> Route:
    """The shortest route between two random places. The navigation tasks share routes, as in the paper."""
    name = "navigation" if task == DYNAMIC else task
    kind, places = ROUTE_KINDS[name], network.open_road
    rng = np.random.default_rng([seed, list(ROUTE_KINDS).index(name), number])
    for _ in range(_MOST_TRIES if len(places) else 0):
        start, goal = map(int, rng.choice(places, 2))
        if name != "navigation":  # two places at random would hardly ever fit
            way = network.random_walk(start, rng.uniform(kind.least_m, kind.most_m), rng)
            if (goal := way[-1]) not in places or not kind.fits(Route(network, way)):
                continue
        try:
            route = shortest(network, start, goal)
        except NoRoute:
            continue
        is_apart = math.dist(route.points[0], route.points[-1]) > kind.least_m / 2
        if is_apart and kind.least_m <= route.length_m <= kind.most_m and kind.fits(route):
            return route
    raise ConfigError(
        f"found no route of {kind.least_m:g} to {kind.most_m:g} m for the task {task} on {network.name}"
    )
