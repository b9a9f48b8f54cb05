"""The CARLA paper's modular pipeline, on ground truth: a state machine and two PID controllers. No ROS."""

import enum
import math
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.tools.lanes.network import LaneNetwork, unit, wrapped
from carla_air_ros.tools.lanes.route import SPACING_M, Command, RouteProgress, pursuit_curvature
from carla_air_ros.tools.traffic.hazards import (
    BRAKING_M_S2,
    LOOKOUT_M,
    Bodies,
    free_ways_m,
    stopping_speed_m_s,
)

PAPERS_STEP_S = 0.1
CRUISE_M_S, TURN_M_S = 20 / 3.6, 15 / 3.6
_SIDEWAYS_M_S2 = 2.5
_CRAWL_M_S = 0.3


class State(enum.Enum):
    """A state of the pipeline's state machine."""

    FOLLOW_ROAD = "follow_road"
    TURN_LEFT = "turn_left"
    TURN_RIGHT = "turn_right"
    CROSS_JUNCTION = "cross_junction"
    HAZARD_STOP = "hazard_stop"


_STATE_IN_JUNCTION = {
    Command.LEFT: State.TURN_LEFT,
    Command.RIGHT: State.TURN_RIGHT,
    Command.STRAIGHT: State.CROSS_JUNCTION,
}


class VehicleControl(NamedTuple):
    """The fields of a `vehicle_control_cmd`. As in CARLA, a positive `steer` is to the right."""

    throttle: float = 0.0
    steer: float = 0.0
    brake: float = 0.0


FULL_BRAKE = VehicleControl(brake=1.0)


class CarGeometry(NamedTuple):
    """Which actor a car is, and what its steering depends on."""

    actor_id: int
    wheelbase_m: float
    max_steer_rad: float


class Observation(NamedTuple):
    """What is known at one tick. The bodies include the car itself."""

    stamp_ns: int
    position: np.ndarray
    yaw_rad: float
    speed_m_s: float
    bodies: Bodies


class Pid:
    """A PID controller whose integral term is limited."""

    def __init__(self, p: float, i: float, d: float, most_integral: float) -> None:
        self._gains, self._most_integral = (p, i, d), most_integral
        self._integral = 0.0
        self._last: float | None = None

    def __call__(self, error: float, step_s: float) -> float:
        p, i, d = self._gains
        self._integral = _clamp(self._integral + i * error * step_s, self._most_integral)
        rate = 0.0 if self._last is None else (error - self._last) / step_s
        self._last = error
        return p * error + self._integral + d * rate


def _clamp(value: float, most: float) -> float:
    return min(max(value, -most), most)


class ModularPipeline:
    """Our own driver for one route. Its owner keeps `progress` up to date."""

    def __init__(self, network: LaneNetwork, geometry: CarGeometry, progress: RouteProgress) -> None:
        self._network, self._geometry, self._progress = network, geometry, progress
        self._limits_m_s = progress.route.speed_limits_m_s(CRUISE_M_S, _SIDEWAYS_M_S2, BRAKING_M_S2 / 2)
        self._speed_pid = Pid(0.6, 0.2, 0.01, most_integral=0.25)
        self._steering_pid = Pid(1.0, 0.15, 0.03, most_integral=0.1)
        self.state, self.wanted_m_s = State.FOLLOW_ROAD, 0.0

    def control(self, observation: Observation, step_s: float) -> VehicleControl:
        """The command for the coming step."""
        wanted_m_s = self.wanted_m_s = self._decide(observation)
        to_left = _clamp(self._wheel_angle_rad(observation, step_s) / self._geometry.max_steer_rad, 1.0)
        steer = frames.carla_from_ros_yaw(to_left)
        push = _clamp(self._speed_pid(wanted_m_s - observation.speed_m_s, step_s), 1.0)
        if wanted_m_s < _CRAWL_M_S:
            return VehicleControl(0.0, steer, 1.0)
        return VehicleControl(min(max(push, 0.0), 0.7), steer, max(-push, 0.0))

    def _decide(self, observation: Observation) -> float:
        """Sets the state, and gives its speed."""
        route, index = self._progress.route, self._progress.index
        passage = route.next_passage(index)
        is_inside = passage is not None and passage.first <= index
        self.state = _STATE_IN_JUNCTION[passage.command] if passage and is_inside else State.FOLLOW_ROAD
        wanted_m_s = float(self._limits_m_s[index])
        if self.state in (State.TURN_LEFT, State.TURN_RIGHT):
            wanted_m_s = min(wanted_m_s, TURN_M_S)
        if (
            len(observation.bodies.ids) > 1
            and (safe_m_s := self._safe_speed_m_s(observation.bodies)) < wanted_m_s
        ):
            self.state, wanted_m_s = State.HAZARD_STOP, safe_m_s
        return wanted_m_s

    def _safe_speed_m_s(self, bodies: Bodies) -> float:
        route, index = self._progress.route, self._progress.index
        own = bodies.row_of(self._geometry.actor_id)
        way = route.points[None, index : index + round(LOOKOUT_M / SPACING_M), :2]
        free_m = free_ways_m(bodies, np.array([own]), way, SPACING_M)[0]
        if passage := route.next_passage(index):
            to_line_m = (passage.first - index) * SPACING_M - bodies.half_sizes_m[own, 0]
            if 0 < to_line_m < LOOKOUT_M and self._is_crossed(bodies, passage.junction, passage.last):
                free_m = min(free_m, to_line_m)
        return float(stopping_speed_m_s(free_m))

    def _is_crossed(self, bodies: Bodies, junction: int, last: int) -> bool:
        """Whether a vehicle is in the junction, or about to be, other than along our own way."""
        route, part = self._progress.route, slice(self._progress.index, last + 1)
        cars = np.flatnonzero(~bodies.are_walkers & (bodies.ids != self._geometry.actor_id))
        now = bodies.positions[cars]
        soon = now + np.pad(bodies.velocities[cars], ((0, 0), (0, 1)))
        is_inside = (self._network.junctions_at(np.stack([now, soon])) == junction).any(axis=0)
        for car in cars[is_inside]:
            is_on_way = np.linalg.norm(route.points[part] - bodies.positions[car], axis=1) < 1.5
            if not (is_on_way & (np.abs(wrapped(route.yaws_rad[part] - bodies.yaws_rad[car])) < 0.6)).any():
                return True
        return False

    def _wheel_angle_rad(self, observation: Observation, step_s: float) -> float:
        """The steering angle, positive to the left. The PID's error is the pure pursuit angle."""
        wheelbase_m, heading = self._geometry.wheelbase_m, unit(observation.yaw_rad)
        aim = self._progress.point_ahead(observation.position, 1.5 + 0.4 * abs(observation.speed_m_s))
        rear_axle = observation.position[:2] - heading * wheelbase_m / 2
        error_rad = math.atan(wheelbase_m * pursuit_curvature(aim - rear_axle, heading))
        # At a standstill the error cannot shrink, and must not add up.
        return self._steering_pid(error_rad, step_s) if abs(observation.speed_m_s) > _CRAWL_M_S else error_rad
