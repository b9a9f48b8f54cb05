"""Where each drone should be during an episode, and the velocity that takes it there. All is in `map`."""

import math
from typing import NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client.car_and_drone import DAMPING, GAIN_PER_S, TOP_SPEED_M_S
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tools.lanes.network import unit, wrapped
from carla_air_ros.tools.lanes.route import Route

# A drone that stood still would give the same view at every tick.
SWAY_M, SWAY_RAD = 1.5, math.radians(8)


class CarStates(NamedTuple):
    """The agents' cars at one tick, with one row for each."""

    driven_m: np.ndarray  # along its route, to half a metre
    positions: np.ndarray
    speeds_m_s: np.ndarray


class Target(NamedTuple):
    """The position, heading and velocity that a drone should have."""

    position: np.ndarray
    yaw_rad: float
    velocity: np.ndarray

    @property
    def pose(self) -> Pose:
        return Pose(tuple(self.position.tolist()), frames.quaternion_from_rpy(0.0, 0.0, self.yaw_rad))

    def command(self, drone: Motion) -> tuple[float, float, float, float]:
        """The velocity and the yaw rate that bring a drone to this target."""
        pull = GAIN_PER_S * (self.position - drone.pose.position)
        pull *= TOP_SPEED_M_S / max(float(np.linalg.norm(pull)), TOP_SPEED_M_S)
        x, y, z = (self.velocity + pull + DAMPING * (self.velocity - drone.velocity) * (1, 1, 0)).tolist()
        return x, y, z, GAIN_PER_S * float(wrapped(self.yaw_rad - frames.yaw_of(drone.pose.orientation)))


class Hover(NamedTuple):
    """A station over a lane. The drone sways along the lane, and turns a little from side to side."""

    position: np.ndarray
    yaw_rad: float
    lane_yaw_rad: float
    period_s: float

    def target(self, time_s: float, cars: CarStates) -> Target:
        rate_rad_s, along = math.tau / self.period_s, SWAY_M * np.append(unit(self.lane_yaw_rad), 0.0)
        cos, sin = math.cos(rate_rad_s * time_s), math.sin(rate_rad_s * time_s)
        return Target(self.position + along * cos, self.yaw_rad + SWAY_RAD * sin, -along * rate_rad_s * sin)


class Follow(NamedTuple):
    """A station over a convoy's route, at a fixed distance along the route from a car, which it faces."""

    route: Route
    car: int
    car_start_m: float  # along the route
    ahead_m: float  # of the car; negative is behind it
    height_m: float
    aside_rad: float  # of the heading, from the direction to the car

    def _at(self, along_m: float) -> tuple[np.ndarray, np.ndarray]:
        """The route's point and its level direction at this distance from its start."""
        points = self.route.points
        index = min(max(along_m / self.route.length_m, 0.0), 1.0) * (len(points) - 1)
        first = min(int(index), len(points) - 2)
        point = points[first] + (index - first) * (points[first + 1] - points[first])
        return point, np.append(unit(self.route.yaws_rad[first]), 0.0)

    def target(self, time_s: float, cars: CarStates) -> Target:
        car_m, car = self.car_start_m + cars.driven_m[self.car], cars.positions[self.car]
        near, direction = self._at(car_m)
        below, direction = self._at(car_m + (car - near) @ direction + self.ahead_m)
        x, y, _ = car - below
        velocity = direction * cars.speeds_m_s[self.car]
        return Target(below + (0.0, 0.0, self.height_m), math.atan2(y, x) + self.aside_rad, velocity)


Station = Hover | Follow
