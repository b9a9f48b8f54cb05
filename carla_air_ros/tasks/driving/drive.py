"""Plans routes and drives them by pedals and steering. It waits for goals, unless it is given one route."""

import argparse
import collections
import contextlib
import math
import sys
from typing import Any

import numpy as np

from carla_air_ros.errors import BridgeError
from carla_air_ros.ros.fields import MAX_MAGNITUDE, find_type
from carla_air_ros.tasks.driving import planner
from carla_air_ros.tasks.driving.drive_loop import DriveLoop
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle, sandbox_config, take_control
from carla_air_ros.tasks.driving.goal_action import ACTION_TYPE, GoalAction
from carla_air_ros.tasks.driving.planner import NoRoute
from carla_air_ros.tasks.driving.route_publisher import GOAL_TOPIC, GOAL_TYPE
from carla_air_ros.tools.command_line import (
    SEED,
    Parser,
    open_simulation,
    until_interrupted,
    whole_number,
)
from carla_air_ros.tools.lanes.route import GOAL_RADIUS_M, MOST_OFF_LANE_M, Route

_LEAST_BUDGET_S = 10.0  # a few metres from a standstill cannot be done at 10 km/h
_ARRIVED = "arrived"


def judge(has_arrived: bool, worst_off_m: float, past_m: float) -> str:
    """How a drive has ended. `past_m` is the distance from the goal at which the car has stopped."""
    if not has_arrived:
        return "out of time"
    if worst_off_m > MOST_OFF_LANE_M:
        return "left its route, and reached the goal by another way"
    if past_m > 2 * GOAL_RADIUS_M:
        return f"passed the goal, and was {past_m:.1f} m from it after braking,"
    return _ARRIVED


def _one_route(loop: DriveLoop, ego: EgoVehicle, options: argparse.Namespace) -> int:
    if options.goal:
        route = loop.plan(*options.goal)
    else:
        start = planner.start_of(ego.network, loop.observation.position, loop.observation.yaw_rad)
        route = Route(
            ego.network, ego.network.random_walk(start, options.distance, np.random.default_rng(options.seed))
        )
    loop.begin(route)
    loop.allows_teleports = False
    start_ns, budget_s = loop.observation.stamp_ns, max(route.time_budget_s, _LEAST_BUDGET_S)
    while not (has_arrived := loop.answer()) and loop.observation.stamp_ns - start_ns < budget_s * 1e9:
        loop.advance()
    took_s = (loop.observation.stamp_ns - start_ns) / 1e9
    if has_arrived:
        loop.advance()
    loop.stop()
    past_m = 0.0 if options.plan_only else math.dist(loop.observation.position, route.points[-1])
    outcome = judge(has_arrived, loop.worst_off_m, past_m)
    print(
        f"{outcome} after {took_s:.1f} s of {budget_s:.1f} s; at most {loop.worst_off_m:.2f} m off the route",
        flush=True,
    )
    return 0 if outcome == _ARRIVED else 1


def _serve_goals(loop: DriveLoop, ego: EgoVehicle, goals: collections.deque[Any]) -> int:
    action = GoalAction(loop, ego, action_type) if (action_type := find_type(ACTION_TYPE)) else None
    print(f"waiting for goals on {GOAL_TOPIC}, as from rviz2's 2D Goal Pose", flush=True)
    if action is None:
        remedy = "run `python3 -m carla_air_ros interfaces`"
        print(f"drive: the action go_to_pose needs carla_air_msgs; {remedy}", file=sys.stderr, flush=True)
    reason = "`drive` is ending"
    try:
        while True:
            if action:
                action.on_tick()
            if goals and (route := _route_to(goals.pop(), loop, ego.simulation.map_frame)):
                if action:
                    action.on_topic_goal()
                loop.begin(route)
            if loop.answer():
                print(_ARRIVED, flush=True)
            loop.advance()
    except BridgeError as error:
        reason = str(error)
        raise
    finally:
        if action:
            action.close(reason)


def _route_to(goal: Any, loop: DriveLoop, map_frame: str) -> Route | None:
    try:
        x, y = goal.pose.position.x, goal.pose.position.y
        if goal.header.frame_id not in ("", map_frame):
            raise NoRoute(f"its frame is '{goal.header.frame_id}', and not '{map_frame}'")
        if not abs(x) + abs(y) < MAX_MAGNITUDE:
            raise NoRoute(f"its position is ({x}, {y}), which is not a place on any map")
        return loop.plan(x, y)
    except NoRoute as error:
        print(f"drive: ignored a goal: {error}", file=sys.stderr, flush=True)
        return None


def _drive(options: argparse.Namespace) -> int:
    has_route = bool(options.goal or options.distance)
    is_stepped = options.step or (options.sandbox and has_route and not options.plan_only)
    sandbox = sandbox_config(options.seed, is_paced=not is_stepped)
    with open_simulation("drive", options, sandbox) as simulation:
        goals = collections.deque[Any]() if has_route else simulation.node.follow(GOAL_TOPIC, GOAL_TYPE)
        ego = EgoVehicle(simulation, options.car, is_stepped)
        if not options.plan_only:
            take_control(simulation, ego.car)
        loop = DriveLoop(ego, is_stepped, is_driving=not options.plan_only)
        loop.answer()
        loop.advance()
        return _one_route(loop, ego, options) if has_route else _serve_goals(loop, ego, goals)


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
    add("--step", action="store_true", help="hold the world and step it, so that it waits for each command")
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
