"""Scores drivers that are bad on purpose. It fails unless each gets the counts that its script implies.

scripts/env python benchmarks/driving_bad_drivers.py [--map FILE.xodr]

A fault that lasts T seconds counts at 0, 2, 4... s, so ceil(T / 2) times. Each T here is an odd number, which
leaves a second either way for the car's lag.
"""

import argparse
import copy
import dataclasses
import math
import sys

import numpy as np

from carla_air_ros.client import connect
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle, sandbox_config
from carla_air_ros.tasks.driving.episodes import Episode
from carla_air_ros.tasks.driving.pipeline import FULL_BRAKE, ModularPipeline, VehicleControl
from carla_air_ros.tasks.driving.planner import shortest
from carla_air_ros.tasks.driving.scorer import Scorer
from carla_air_ros.tools.lanes.network import NO_JUNCTION, unit
from carla_air_ros.tools.lanes.route import SPACING_M, Route, RouteProgress

LONG_M, SHORT_M, OBSTACLE_M = 66, 36, 10


class SwervingDriver:
    """Our driver, on a route that is shifted to the left for a while."""

    def __init__(self, ego, left_m, seconds):
        self._ego, self._left_m, self._seconds = ego, left_m, seconds

    def begin(self, observation, progress):
        self._start_ns, self._straight = observation.stamp_ns, progress.route
        self._progress = RouteProgress(copy.copy(progress.route))
        self._pipeline = ModularPipeline(self._ego.network, self._ego.geometry, self._progress)

    def act(self, observation, _):
        is_out = 1.5 <= (observation.stamp_ns - self._start_ns) / 1e9 < 1.5 + self._seconds
        shift = unit(self._straight.yaws_rad[0] + math.pi / 2) * self._left_m * is_out
        self._progress.route.points = self._straight.points + (*shift, 0.0)
        self._progress.update(observation.position, observation.yaw_rad)
        self._ego.send_control(self._pipeline.control(observation, self._ego.simulation.step_s))


class RammingDriver:
    """A driver that creeps up to an obstacle at a known distance, pushes it for a while, and backs off."""

    def __init__(self, ego, near_side_m, seconds):
        self._ego, self._near_side_m, self._seconds = ego, near_side_m, seconds

    def begin(self, observation, _):
        self._start, self._touched_ns = observation.position, None
        self._nose_m = observation.bodies.half_sizes_m[
            observation.bodies.row_of(self._ego.geometry.actor_id), 0
        ]

    def act(self, observation, _):
        if (
            self._touched_ns is None
            and math.dist(observation.position, self._start) + self._nose_m > self._near_side_m - 0.1
        ):
            self._touched_ns = observation.stamp_ns
        over_s = (
            -1
            if self._touched_ns is None
            else (observation.stamp_ns - self._touched_ns) / 1e9 - self._seconds
        )
        if over_s < 0:
            self._ego.send_control(VehicleControl(throttle=0.4 if observation.speed_m_s < 2 else 0.0))
        elif over_s < 1:
            self._ego.car.set_pedals(throttle=0.6, reverse=True)
        else:
            self._ego.send_control(FULL_BRAKE)


class IdleDriver:
    """Sends no command."""

    def begin(self, *_):
        pass

    act = begin


def straight_route(network, length_m) -> Route:
    """In the middle of the longest straight lane that has a pavement beside it and no junction."""
    paved = {(*lane.key[:2], lane.key[2] > 0) for lane in network.lanes if lane.is_pavement}
    lanes = [
        lane
        for lane in network.lanes
        if not lane.is_pavement
        and lane.junction == NO_JUNCTION
        and (*lane.key[:2], lane.key[2] > 0) in paved
        and np.ptp(np.unwrap(lane.yaws_rad)) < 0.05
    ]
    lane = max(lanes, key=lambda lane: len(lane.points))
    first = (len(lane.points) - length_m) // 2
    if first < 0:
        sys.exit(f"{network.name} has no straight lane of {length_m} m")
    return shortest(network, *(network.nearest(lane.points[i]) for i in (first, first + length_m - 1)))


def trials(ego):
    """Its name, route, driver and obstacle; then the success and the counts that it must get."""
    long, short = (straight_route(ego.network, length_m) for length_m in (LONG_M, SHORT_M))
    yield "keeps its lane", short, SwervingDriver(ego, 0.0, 0), None, True, {}
    yield "7 s in the other lane", long, SwervingDriver(ego, 3.5, 6.7), None, True, {"opposite_lane": 4}
    yield "5 s on the pavement", long, SwervingDriver(ego, -3.4, 5.2), None, True, {"pavement": 3}
    for name, type_id, half_length_m, seconds, counts in (
        ("pushes a car for 5 s", "vehicle.audi.a2", 1.85, 5, {"collision_car": 3}),
        ("pushes a box for 3 s", "static.prop.box01", 0.33, 3, {"collision_static": 2}),
        ("pushes a walker for 1 s", "walker.pedestrian.0001", 0.19, 1, {"collision_pedestrian": 1}),
    ):
        yield name, short, RammingDriver(ego, OBSTACLE_M - half_length_m, seconds), type_id, False, counts
    yield "stands still", short, IdleDriver(), None, False, {}


def run(ego):
    """Gives each trial's name, outcome, and what was expected of it."""
    scorer, simulation = Scorer(ego), ego.simulation
    for name, route, driver, obstacle, success, counts in trials(ego):
        if obstacle:
            ego.car.teleport(route.pose_at(0))  # out of its way
            (x, y, z), heading = route.pose_at(round(OBSTACLE_M / SPACING_M))
            pose = Pose((x, y, z + (1.0 if obstacle.startswith("walker") else 0.02)), heading)
            body = simulation.spawn(obstacle, "obstacle", pose)
        outcome = scorer.run(Episode("straight", 0, "ClearNoon"), route, driver)
        if obstacle:
            body.destroy()
        yield name, outcome, (success, counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--map", metavar="FILE.xodr")
    is_met = True
    sandbox = dataclasses.replace(sandbox_config(0), map=parser.parse_args().map)
    with connect(sandbox, node_name="bad_drivers") as simulation:
        for name, outcome, expected in run(EgoVehicle(simulation, None, is_stepped=True)):
            got = (outcome.success, {kind: count for kind, count in outcome.infractions.items() if count})
            is_met &= got == expected
            times = ", ".join(f"{event.time_s:g}" for event in outcome.events)
            verdict = "as expected" if got == expected else f"BUT EXPECTED {expected}"
            print(f"{name}: {got} at [{times}] s, ended after {outcome.time_s:g} s, {verdict}", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
