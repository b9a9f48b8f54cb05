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

from carla_air_ros.client.simulation import connect
from carla_air_ros.frames import Pose
from carla_air_ros.tasks.driving.car import Car, own_sandbox
from carla_air_ros.tasks.driving.driver import FULL_BRAKE, Driver, Pedals
from carla_air_ros.tasks.driving.episodes import Episode
from carla_air_ros.tasks.driving.network import NO_JUNCTION, unit
from carla_air_ros.tasks.driving.planner import SPACING_M, Progress, Route, shortest
from carla_air_ros.tasks.driving.referee import Referee

LONG_M, SHORT_M, OBSTACLE_M = 66, 36, 10


class Swerver:
    """Our driver, on a route that is shifted to the left for a while."""

    def __init__(self, car, left_m, seconds):
        self._car, self._left_m, self._seconds = car, left_m, seconds

    def begin(self, sight, progress):
        self._start_ns, self._straight = sight.stamp_ns, progress.route
        self._progress = Progress(copy.copy(progress.route))
        self._driver = Driver(self._car.network, self._car.chassis, self._progress)

    def act(self, sight, _):
        is_out = 1.5 <= (sight.stamp_ns - self._start_ns) / 1e9 < 1.5 + self._seconds
        shift = unit(self._straight.yaws_rad[0] + math.pi / 2) * self._left_m * is_out
        self._progress.route.points = self._straight.points + (*shift, 0.0)
        self._progress.update(sight.position, sight.yaw_rad)
        self._car.press(self._driver.pedals(sight, self._car.simulation.step_s))


class Rammer:
    """Creeps up to something whose near side is known, pushes it for a while, and backs off."""

    def __init__(self, car, near_side_m, seconds):
        self._car, self._near_side_m, self._seconds = car, near_side_m, seconds

    def begin(self, sight, _):
        self._start, self._touched_ns = sight.position, None
        self._nose_m = sight.bodies.half_sizes_m[sight.bodies.row_of(self._car.chassis.actor_id), 0]

    def act(self, sight, _):
        if (
            self._touched_ns is None
            and math.dist(sight.position, self._start) + self._nose_m > self._near_side_m - 0.1
        ):
            self._touched_ns = sight.stamp_ns
        over_s = -1 if self._touched_ns is None else (sight.stamp_ns - self._touched_ns) / 1e9 - self._seconds
        if over_s < 0:
            self._car.press(Pedals(throttle=0.4 if sight.speed_m_s < 2 else 0.0))
        elif over_s < 1:
            self._car.send({"throttle": 0.6, "reverse": True})
        else:
            self._car.press(FULL_BRAKE)


class Sleeper:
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


def trials(car):
    """Its name, route, pilot and obstacle; then the success and the counts that it must get."""
    long, short = (straight_route(car.network, length_m) for length_m in (LONG_M, SHORT_M))
    yield "keeps its lane", short, Swerver(car, 0.0, 0), None, True, {}
    yield "7 s in the other lane", long, Swerver(car, 3.5, 6.7), None, True, {"opposite_lane": 4}
    yield "5 s on the pavement", long, Swerver(car, -3.4, 5.2), None, True, {"pavement": 3}
    for name, type_id, half_length_m, seconds, counts in (
        ("pushes a car for 5 s", "vehicle.audi.a2", 1.85, 5, {"collision_car": 3}),
        ("pushes a box for 3 s", "static.prop.box01", 0.33, 3, {"collision_static": 2}),
        ("pushes a walker for 1 s", "walker.pedestrian.0001", 0.19, 1, {"collision_pedestrian": 1}),
    ):
        yield name, short, Rammer(car, OBSTACLE_M - half_length_m, seconds), type_id, False, counts
    yield "stands still", short, Sleeper(), None, False, {}


def run(car):
    """Gives each trial's name, outcome, and what was expected of it."""
    referee, simulation = Referee(car), car.simulation
    for name, route, pilot, obstacle, success, counts in trials(car):
        if obstacle:
            simulation.place(car.name, route.pose_at(0))  # out of its way
            (x, y, z), heading = route.pose_at(round(OBSTACLE_M / SPACING_M))
            pose = Pose((x, y, z + (1.0 if obstacle.startswith("walker") else 0.02)), heading)
            simulation.request(
                "spawn_entity", {"name": "obstacle", "uri": obstacle, "initial_pose": {"pose": pose}}
            )
        outcome = referee.run(Episode("straight", 0, "ClearNoon"), route, pilot)
        if obstacle:
            simulation.request("delete_entity", ("obstacle",))
        yield name, outcome, (success, counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--map", metavar="FILE.xodr")
    is_met = True
    with connect(
        "bad_drivers", dataclasses.replace(own_sandbox(0), map=parser.parse_args().map)
    ) as simulation:
        for name, outcome, expected in run(Car(simulation, None, is_stepped=True)):
            got = (outcome.success, {kind: count for kind, count in outcome.infractions.items() if count})
            is_met &= got == expected
            times = ", ".join(f"{event.time_s:g}" for event in outcome.events)
            verdict = "as expected" if got == expected else f"BUT EXPECTED {expected}"
            print(f"{name}: {got} at [{times}] s, ended after {outcome.time_s:g} s, {verdict}", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
