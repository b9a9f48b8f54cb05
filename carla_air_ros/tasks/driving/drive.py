"""Plans routes and drives them by pedals and steering. It waits for goals, unless it is given one route."""

import argparse
import collections
import contextlib
import math
import sys
from typing import Any

import numpy as np

from carla_air_ros.client.simulation import LEAVING_S
from carla_air_ros.errors import BridgeError
from carla_air_ros.ros.fields import MAX_MAGNITUDE
from carla_air_ros.tasks.driving import planner
from carla_air_ros.tasks.driving.car import Car, own_sandbox
from carla_air_ros.tasks.driving.driver import FULL_BRAKE, Driver, Sight, State
from carla_air_ros.tasks.driving.guide import GOAL_TOPIC, GOAL_TYPE, Guide
from carla_air_ros.tasks.driving.planner import NoRoute, Progress, Route
from carla_air_ros.tools.command_line import (
    SEED,
    Parser,
    simulation_of,
    until_interrupted,
    whole_number,
)

_LEAST_BUDGET_S = 10.0  # a few metres from a standstill cannot be done at 10 km/h
_STOPPING_S, _STANDSTILL_M_S = 10.0, 0.05
_REPORT_PERIOD_NS = 10 * 10**9


class Chauffeur:
    """Answers each tick with one command."""

    def __init__(self, car: Car, is_stepped: bool, is_driving: bool) -> None:
        self._car, self._is_stepped, self._is_driving = car, is_stepped, is_driving
        self._guide = Guide(car)
        self._driver: Driver | None = None
        self._shown: tuple[State, int] | None = None
        self.worst_off_m = 0.0
        self._step_s = 0.0
        self.sight = self._look(0)

    def _look(self, least_ns: int) -> Sight:
        """However long another client keeps the world paused."""
        car, has_told = self._car, False
        while not car.simulation.graph.spin_until(lambda: car.news(least_ns), 2.0):
            if not car.simulation.graph.topics("clock"):
                raise BridgeError("the bridge has gone")
            state = car.simulation.request("get_simulation_state").state
            if state.state != state.STATE_PLAYING and not least_ns and not has_told:
                has_told = True
                print("the world is paused; waiting for another client to play or step it", flush=True)
        return car.look(least_ns)

    def advance(self) -> None:
        last_ns = self.sight.stamp_ns
        self.sight = self._car.step() if self._is_stepped else self._look(last_ns + 1)
        self._step_s = (self.sight.stamp_ns - last_ns) / 1e9

    def begin(self, route: Route) -> None:
        self._guide.take(route, self.sight)
        self._driver, self.worst_off_m = None, 0.0
        x, y, _ = route.points[-1]
        turns = ", ".join(passage.command.value for passage in route.passages) or "none"
        print(f"route of {route.length_m:.0f} m to ({x:.1f}, {y:.1f}); junctions: {turns}", flush=True)

    def plan(self, x: float, y: float) -> Route:
        return planner.plan(self._car.network, self.sight.position, self.sight.yaw_rad, x, y)

    def answer(self) -> bool:
        """Says whether the car has just arrived."""
        pedals, has_arrived = FULL_BRAKE, False
        if (last := self._guide.progress) is not None:
            progress = self._guide.update(last, self.sight)
            self.worst_off_m = max(self.worst_off_m, last.off_m)
            if has_arrived := progress.has_arrived:
                self._guide.drop(self.sight)
            elif self._is_driving:
                if self._driver is None or progress is not last:
                    self._driver = Driver(self._car.network, self._car.chassis, progress)
                pedals = self._driver.pedals(self.sight, self._step_s)
                self._report(self._driver.state, progress)
        if self._is_driving:
            self._car.press(pedals, self.sight.stamp_ns)
        return has_arrived

    def _report(self, state: State, progress: Progress) -> None:
        now_ns = self.sight.stamp_ns
        if not self._shown or state is not self._shown[0] or now_ns >= self._shown[1] + _REPORT_PERIOD_NS:
            self._shown = (state, now_ns)
            print(
                f"{state.value:<15}{3.6 * self.sight.speed_m_s:5.1f} km/h {progress.left_m:6.0f} m to go",
                flush=True,
            )

    def stop(self) -> None:
        self._guide.drop(self.sight)
        end_ns = self.sight.stamp_ns + _STOPPING_S * 1e9
        while (
            self._is_driving and abs(self.sight.speed_m_s) > _STANDSTILL_M_S and self.sight.stamp_ns < end_ns
        ):
            self.answer()
            self.advance()


def _one_route(chauffeur: Chauffeur, car: Car, options: argparse.Namespace) -> int:
    if options.goal:
        route = chauffeur.plan(*options.goal)
    else:
        start = planner.start_of(car.network, chauffeur.sight.position, chauffeur.sight.yaw_rad)
        route = Route(
            car.network, car.network.wander(start, options.distance, np.random.default_rng(options.seed))
        )
    chauffeur.begin(route)
    start_ns, budget_s = chauffeur.sight.stamp_ns, max(route.time_budget_s, _LEAST_BUDGET_S)
    while not (has_arrived := chauffeur.answer()) and chauffeur.sight.stamp_ns - start_ns < budget_s * 1e9:
        chauffeur.advance()
    print(
        f"{'arrived' if has_arrived else 'out of time'} "
        f"after {(chauffeur.sight.stamp_ns - start_ns) / 1e9:.1f} s "
        f"of {budget_s:.1f} s; at most {chauffeur.worst_off_m:.2f} m off the route",
        flush=True,
    )
    if has_arrived:
        chauffeur.advance()
    chauffeur.stop()
    return 0 if has_arrived else 1


def _serve_goals(chauffeur: Chauffeur, car: Car, goals: collections.deque[Any]) -> int:
    print(f"waiting for goals on {GOAL_TOPIC}, as from rviz2's 2D Goal Pose", flush=True)
    while True:
        if goals:
            goal = goals.pop()
            try:
                x, y = goal.pose.position.x, goal.pose.position.y
                if goal.header.frame_id not in ("", car.map_frame):
                    raise NoRoute(f"its frame is '{goal.header.frame_id}', and not '{car.map_frame}'")
                if not abs(x) + abs(y) < MAX_MAGNITUDE:
                    raise NoRoute(f"its position is ({x}, {y})")
                chauffeur.begin(chauffeur.plan(x, y))
            except NoRoute as error:
                print(f"drive: ignored a goal: {error}", file=sys.stderr, flush=True)
        if chauffeur.answer():
            print("arrived", flush=True)
        chauffeur.advance()


def _drive(options: argparse.Namespace) -> int:
    has_route = bool(options.goal or options.distance)
    is_stepped = options.step or (options.sandbox and has_route and not options.plan_only)
    with simulation_of("drive", options, own_sandbox(options.seed, is_paced=not is_stepped)) as simulation:
        goals = collections.deque[Any]() if has_route else simulation.graph.follow(GOAL_TOPIC, GOAL_TYPE)
        car = Car(simulation, options.car, is_stepped, is_driven=not options.plan_only)

        def brake() -> None:
            """Pedals stay as they were set."""
            car.press(FULL_BRAKE)
            simulation.request("get_simulation_state", timeout_s=LEAVING_S)

        if not options.plan_only:
            simulation.on_leaving(brake)
            car.press(FULL_BRAKE)
        chauffeur = Chauffeur(car, is_stepped, is_driving=not options.plan_only)
        chauffeur.answer()
        chauffeur.advance()
        return _one_route(chauffeur, car, options) if has_route else _serve_goals(chauffeur, car, goals)


def _coordinate(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.fabs(float(text)) < MAX_MAGNITUDE:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a coordinate in metres")


def main(arguments: list[str]) -> int:
    parser = Parser("drive", __doc__)
    one = parser.add_argument_group(
        "one route, after which it exits: with 0 if it arrived in the time that 10 km/h takes, else with 1"
    ).add_mutually_exclusive_group()
    one.add_argument(
        "--goal", type=_coordinate, nargs=2, metavar=("X", "Y"), help="drive to this place in map"
    )
    one.add_argument(
        "--distance", type=whole_number(10, 100_000), metavar="M", help="drive this far, by random turns"
    )
    add = parser.add_argument
    add("--seed", type=SEED, default=0, metavar="N", help="of those turns, and of the sandbox (0)")
    add("--car", metavar="NAME", help="the car to drive (the first)")
    add("--step", action="store_true", help="pause the world and step it, so that it waits for each command")
    add(
        "--plan-only",
        action="store_true",
        help="publish the route and its commands, and let another node drive",
    )
    options = parser.parse(arguments)
    if options.step and not (options.goal or options.distance):
        parser.error("--step needs --goal or --distance")
    if options.step and options.plan_only:
        parser.error("--step cannot go with --plan-only, since it would not wait for the node that drives")
    return until_interrupted("drive", lambda: _drive(options))
