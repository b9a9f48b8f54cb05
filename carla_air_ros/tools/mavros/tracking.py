"""Turns a position controller's setpoint into a short path, which the bridge follows as a trajectory."""

import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Vector
from carla_air_ros.tools.mavros.setpoints import Target

# Each tick renews the path. If that stops, the drone stops at the path's end.
HORIZON_S = 1.0
# PX4's MPC_XY_VEL_MAX, MPC_Z_VEL_MAX_UP and MPC_Z_VEL_MAX_DN
MAX_LEVEL_M_S, MAX_UP_M_S, MAX_DOWN_M_S = 12.0, 3.0, 1.5
_MAX_YAW_RATE_RAD_S = 2.5  # SimpleFlight turns no faster towards a heading
_MAX_YAW_LEAD_RAD = 0.5


class PathPoint(NamedTuple):
    """Where the drone should be, some time after the tick."""

    after_s: float
    position: Vector
    velocity: Vector
    yaw_rad: float


def _or(value: float, default: float) -> float:
    return default if math.isnan(value) else value


def _each_or(values: Vector, defaults: Vector) -> Vector:
    x, y, z = map(_or, values, defaults)
    return x, y, z


def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def _limited(velocity: Vector) -> Vector:
    east, north, up = velocity
    share = MAX_LEVEL_M_S / max(math.hypot(east, north), MAX_LEVEL_M_S)
    return east * share, north * share, min(max(up, -MAX_DOWN_M_S), MAX_UP_M_S)


class PathMaker:
    """The maker of each tick's path. It remembers the heading while the setpoints give none."""

    def __init__(self) -> None:
        self._yaw_rad = math.nan

    def path(self, target: Target, now: Motion, step_s: float) -> tuple[PathPoint, PathPoint]:
        """A value that the target leaves free starts as the drone's own, so that it has no error."""
        x, y, z = (v if math.isnan(p) else 0.0 for p, v in zip(target.position, now.velocity, strict=True))
        position = _each_or(target.position, now.pose.position)
        velocity = _limited(_each_or(target.velocity, (x, y, z)))
        acceleration = _each_or(target.acceleration, frames.ZERO)
        last_velocity = _limited(frames.add(velocity, acceleration, HORIZON_S))
        last_position = frames.add(position, frames.add(velocity, last_velocity), HORIZON_S / 2)
        rate_rad_s = _within(_or(target.yaw_rate_rad_s, 0.0), _MAX_YAW_RATE_RAD_S)
        yaw_rad = self._heading(target.yaw_rad, rate_rad_s * step_s, frames.yaw_of(now.pose.orientation))
        return (
            PathPoint(0.0, position, velocity, yaw_rad),
            PathPoint(HORIZON_S, last_position, last_velocity, yaw_rad + rate_rad_s * HORIZON_S),
        )

    def _heading(self, given_rad: float, turn_rad: float, actual_rad: float) -> float:
        if not math.isnan(given_rad):
            self._yaw_rad = math.nan
            return given_rad
        lead_rad = math.remainder(_or(self._yaw_rad + turn_rad, actual_rad) - actual_rad, math.tau)
        self._yaw_rad = actual_rad + _within(lead_rad, _MAX_YAW_LEAD_RAD)
        return self._yaw_rad
