"""The car drives a route and the drone follows, while each tick gets its instruction and actions."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.tasks import roads
from carla_air_ros.tasks.datasets.convoy import Convoy
from carla_air_ros.tasks.datasets.legs import SOURCE, legs_of
from carla_air_ros.tools.record.session import Session
from carla_air_ros.tools.record.streams import OBJECTS, Row

SPEED_M_S, BRAKING_M_S2, AT_REST_M_S = 6.0, 2.0, 0.1
RUN_OUT_M = 10.0  # beyond the route's end, for the steering to aim at
MOST_JUNCTION_M, LEAST_ROUTE_M = 100.0, 10
WAYPOINTS_AHEAD, WAYPOINT_STRIDE = 10, 2
LOOK_AHEAD_POINTS, CLEARANCE_M, GAP_M = 25, 2.0, 7.0
ARRIVED_M, LOST_M, STUCK_S, SETTLING_S = 1.0, 5.0, 90.0, 5.0
_DROP_M = 0.3


class Navigation(Convoy):
    """The car starts on the lane nearest to it. It stops for what is in its way, but heeds no lights."""

    def __init__(
        self, simulation: Simulation, car: str, drone: str, height_m: float, length_m: float, seed: int
    ) -> None:
        super().__init__(simulation, car, drone, height_m)
        here, chance = pose_of(simulation.state(car).pose), np.random.default_rng(seed)

        def distance(waypoint: Any) -> float:
            there = roads.pose_of(waypoint)
            turn_rad = frames.angle_between(here.orientation, there.orientation)
            return math.dist(here.position, there.position) + 3.0 * turn_rad

        start = min(roads.Roads(simulation.graph).waypoints, key=distance)
        way = [start, *roads.walk(start, length_m + MOST_JUNCTION_M + RUN_OUT_M, chance)]
        run_out = round(RUN_OUT_M / roads.SPACING_M)
        # Well clear of a junction, so that the last leg is one too.
        ends = [
            end
            for end in range(LEAST_ROUTE_M, len(way) - run_out)
            if not any(point.is_junction for point in way[end - LEAST_ROUTE_M // 2 : end + 1])
        ]
        if not ends:
            raise ConfigError(f"the lane of '{car}' ends within {LEAST_ROUTE_M + RUN_OUT_M:g} m")
        count = min(ends, key=lambda end: abs(end * roads.SPACING_M - length_m)) + 1
        poses = [roads.pose_of(waypoint) for waypoint in way]
        self._route, self._pursuit = poses[:count], roads.Pursuit(poses)
        self._points = np.array([pose.position for pose in self._route])
        self._legs = legs_of(self._route, [waypoint.is_junction for waypoint in way[:count]])
        self._seed, self._index, self._advanced_ns = seed, 0, 0

    @property
    def share_driven(self) -> float:
        return self._index / (len(self._points) - 1 - ARRIVED_M / roads.SPACING_M)

    def prepare(self, session: Session) -> dict[str, Any]:
        position, orientation = self._route[0]
        self.line_up(session, Pose(frames.add(position, (0.0, 0.0, _DROP_M)), orientation))
        route = {
            "seed": self._seed,
            "instruction_source": SOURCE,
            "waypoints": self._points.round(3).tolist(),
        }
        return {"route": {**route, "legs": [leg._asdict() for leg in self._legs]}}

    def _advance(self, car: Pose, stamp_ns: int) -> None:
        apart_m = np.linalg.norm(self._points[self._index :][:LOOK_AHEAD_POINTS] - car.position, axis=1)
        if passed := int(apart_m.argmin()):
            self._index += passed
        if passed or not self._advanced_ns:
            self._advanced_ns = stamp_ns
        if apart_m.min() > LOST_M:
            raise BridgeError(f"the car has left its route, at waypoint {self._index}")
        if stamp_ns > self._advanced_ns + STUCK_S * 1e9:
            raise BridgeError(f"the car has been stuck for {STUCK_S:g} s, at waypoint {self._index}")

    def _free_m(self, car: Pose, objects: Any) -> float:
        """How far the route is clear."""
        ahead, free_m = self._points[self._index :][:LOOK_AHEAD_POINTS], math.inf
        for body in objects.objects if objects else ():
            place = pose_of(body.pose)
            apart_m = np.linalg.norm(ahead - place.position, axis=1)
            if apart_m.min() < CLEARANCE_M and frames.relative(car, place).position[0] > 1.0:
                free_m = min(free_m, int(apart_m.argmin()) * roads.SPACING_M - GAP_M)
        return free_m

    def on_row(self, row: Row, session: Session) -> None:
        odometry = self.car_odometry(session)
        car = pose_of(odometry.pose.pose)
        self._advance(car, row.stamp_ns)
        left_m = (len(self._points) - 1 - self._index) * roads.SPACING_M
        free_m = min(left_m - ARRIVED_M, self._free_m(car, session.aligner.latest(OBJECTS)))
        car_action = self._pursuit.twist(car, min(SPEED_M_S, math.sqrt(2 * BRAKING_M_S2 * max(free_m, 0.0))))
        self.drive(*car_action)
        number, leg = next((n, leg) for n, leg in enumerate(self._legs) if self._index <= leg.last)
        coming = self._index + WAYPOINT_STRIDE * np.arange(1, WAYPOINTS_AHEAD + 1)
        drone_action = self.follow(session)
        row.notes["navigation"] = {
            **{"leg": number, "instruction": leg.instruction, "instruction_source": SOURCE},
            "waypoints": self._points.take(coming, axis=0, mode="clip").tolist(),
            **{"car_action": car_action, "drone_action": drone_action},
        }
        has_arrived = left_m <= ARRIVED_M and abs(odometry.twist.twist.linear.x) < AT_REST_M_S
        is_overdue = row.stamp_ns > self._advanced_ns + SETTLING_S * 1e9  # something may block the drone
        # The drone lags its command, which falls to zero while it still brakes.
        velocity = vector_of(self.drone_odometry(session).twist.twist.linear)
        drone_m_s = max(math.hypot(*drone_action[:3]), math.hypot(*velocity))
        self.is_done = has_arrived and (drone_m_s < AT_REST_M_S or is_overdue)

    def summary(self) -> list[str]:
        begun = [leg for leg in self._legs if leg.first <= self._index]
        lines = [f"  {number}  {leg.instruction}" for number, leg in enumerate(begun)]
        if self.share_driven < 1:
            lines.append(f"the recording ended {self.share_driven:.0%} of the way along the route")
        return [f"{len(begun)} of {len(self._legs)} legs, with instructions made by {SOURCE}:", *lines]
