"""The car drives a route and the drone follows, while each tick gets its instruction and actions."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, ObjectDecoder
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork
from carla_air_ros.tools.lanes.route import POINTS_PER_M, Route, RouteProgress
from carla_air_ros.tools.record.presets.escort import EscortHook
from carla_air_ros.tools.record.presets.legs import SOURCE, legs_of
from carla_air_ros.tools.record.recorder import Recorder
from carla_air_ros.tools.record.rows import Row
from carla_air_ros.tools.record.streams import OBJECTS

SPEED_M_S, BRAKING_M_S2, AT_REST_M_S = 6.0, 2.0, 0.1
RUN_OUT_M = 10  # beyond the last waypoint, for the steering to aim at
MOST_JUNCTION_M, LEAST_ROUTE_M = 100, 10
WAYPOINTS_AHEAD, WAYPOINT_STRIDE = 10, 2
LOOK_AHEAD_M, CLEARANCE_M, GAP_M = 25, 2.0, 7.0
ARRIVED_M, LOST_M, STUCK_S, SETTLING_S = 1.0, 5.0, 90.0, 5.0
_DROP_M = 0.3


class NavigationHook(EscortHook):
    """Drives the car along a random route, and notes the instruction and the actions of each tick.

    The car starts on the lane nearest to it. It stops for obstacles, but ignores traffic lights.
    The waypoints are 1 m apart, so a waypoint's index is also its distance from the start.
    """

    def __init__(self, vehicles: CarAndDrone, height_m: float, length_m: float, seed: int) -> None:
        super().__init__(vehicles, height_m)
        network, here = LaneNetwork(*vehicles.simulation.opendrive()), vehicles.car.pose
        start = network.nearest(here.position, frames.yaw_of(here.orientation))
        longest_m = length_m + MOST_JUNCTION_M + RUN_OUT_M
        route = Route(network, network.random_walk(start, longest_m, np.random.default_rng(seed)))
        in_junction = (route.junctions[::POINTS_PER_M] != NO_JUNCTION).tolist()
        # Well clear of a junction, so that the last leg has some length too.
        ends = [
            end
            for end in range(LEAST_ROUTE_M, len(in_junction) - RUN_OUT_M)
            if not any(in_junction[end - LEAST_ROUTE_M // 2 : end + 1])
        ]
        if not ends:
            raise ConfigError(f"the lane of '{vehicles.car.name}' ends within {LEAST_ROUTE_M + RUN_OUT_M} m")
        count = min(ends, key=lambda end: abs(end - length_m)) + 1
        poses = route.poses_each_metre()[:count]
        self._progress, self._decoder = RouteProgress(route), ObjectDecoder()
        self._waypoints = np.array([pose.position for pose in poses])
        self._legs = legs_of(poses, in_junction[:count])
        self._seed, self._index, self._advanced_ns = seed, 0, 0

    def share_driven(self) -> float:
        return self._index / (len(self._waypoints) - 1 - ARRIVED_M)

    def prepare(self, recorder: Recorder) -> dict[str, Any]:
        position, orientation = self._progress.route.start_on_road
        self.place_vehicles(recorder, Pose(frames.add(position, (0.0, 0.0, _DROP_M)), orientation))
        route = {
            "seed": self._seed,
            "instruction_source": SOURCE,
            "waypoints": self._waypoints.round(3).tolist(),
            "legs": [leg._asdict() for leg in self._legs],
        }
        return {"route": route}

    def _advance(self, car: Pose, stamp_ns: int) -> None:
        self._progress.update(car.position, frames.yaw_of(car.orientation))
        index = min(self._progress.index // POINTS_PER_M, len(self._waypoints) - 1)
        if index > self._index or not self._advanced_ns:
            self._index, self._advanced_ns = index, stamp_ns
        if self._progress.distance_m > LOST_M:
            raise BridgeError(f"the car has left its route, at waypoint {self._index}")
        if stamp_ns > self._advanced_ns + STUCK_S * 1e9:
            raise BridgeError(f"the car has been stuck for {STUCK_S:g} s, at waypoint {self._index}")

    def _free_m(self, car: Pose, recorder: Recorder) -> float:
        """How far the car may drive before it is `GAP_M` from a vehicle or walker on its route."""
        _, raw = recorder.aligner.latest_raw(OBJECTS)
        ahead, free_m = self._waypoints[self._index :][:LOOK_AHEAD_M], math.inf
        for position in self._decoder.decode(raw).positions if raw else ():
            apart_m = np.linalg.norm(ahead - position, axis=1)
            if apart_m.min() < CLEARANCE_M and frames.relative(car, Pose(tuple(position))).position[0] > 1.0:
                free_m = min(free_m, int(apart_m.argmin()) - GAP_M)
        return free_m

    def on_row(self, row: Row, recorder: Recorder) -> None:
        car, drone = self.car_motion(recorder), self.drone_motion(recorder)
        self._advance(car.pose, row.stamp_ns)
        left_m = len(self._waypoints) - 1 - self._index
        free_m = max(min(left_m - ARRIVED_M, self._free_m(car.pose, recorder)), 0.0)
        speed_m_s = min(SPEED_M_S, math.sqrt(2 * BRAKING_M_S2 * free_m))
        car_action = self._progress.velocity_command(car.pose, speed_m_s)
        self.vehicles.car.set_velocity(*car_action)
        drone_action = self.vehicles.escort(self.height_m, car, drone)
        number, leg = next((n, leg) for n, leg in enumerate(self._legs) if self._index <= leg.last)
        coming = self._index + WAYPOINT_STRIDE * np.arange(1, WAYPOINTS_AHEAD + 1)
        row.notes["navigation"] = {
            "leg": number,
            "instruction": leg.instruction,
            "instruction_source": SOURCE,
            "waypoints": self._waypoints.take(coming, axis=0, mode="clip").tolist(),
            "car_action": car_action,
            "drone_action": drone_action,
        }
        forward_m_s, _, _ = frames.unrotate(car.pose.orientation, car.velocity)
        has_arrived = left_m <= ARRIVED_M and abs(forward_m_s) < AT_REST_M_S
        is_overdue = row.stamp_ns > self._advanced_ns + SETTLING_S * 1e9  # something may block the drone
        # The drone lags its command, which falls to zero while it still brakes.
        drone_m_s = max(math.hypot(*drone_action[:3]), math.hypot(*drone.velocity))
        self.is_done = has_arrived and (drone_m_s < AT_REST_M_S or is_overdue)

    def summary(self) -> list[str]:
        begun = [leg for leg in self._legs if leg.first <= self._index]
        lines = [f"  {number}  {leg.instruction}" for number, leg in enumerate(begun)]
        if (share := self.share_driven()) < 1:
            lines.append(f"the recording ended {share:.0%} of the way along the route")
        return [f"{len(begun)} of {len(self._legs)} legs, with instructions made by {SOURCE}:", *lines]
