"""What to tell SimpleFlight for a velocity, a goal or a trajectory. All in `map`; no ROS, no simulator."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Quaternion, Vector

# SimpleFlight accelerates by its horizontal velocity error over LAG_S, once it has tilted.
LAG_S, _TILTING_S = 0.88, 0.13
_YAW_LAG_S = 0.2
_POSITION_GAIN, _VELOCITY_GAIN, _HEIGHT_GAIN = 1.2, 2.2, 1.5  # 1/s
_BRAKING_M_S2, _MAX_ACCELERATION_M_S2 = 2.0, 4.5
_LONGEST_FULL_GAIN_STEP_S = 0.1  # longer steps would make the loops oscillate
_LEVEL_M_S, _MAX_HEIGHT_ERROR_M = 0.3, 0.5


class Setpoint(NamedTuple):
    """A velocity command for SimpleFlight. `yaw` is a rate in rad/s, or else a heading in rad."""

    velocity: Vector = frames.ZERO
    yaw: float = 0.0
    yaw_is_rate: bool = True


class AttitudeSetpoint(NamedTuple):
    """A thrust from 0 to 1, with an orientation in `map` or else with rates about the body's FLU axes."""

    thrust: float
    orientation: Quaternion | None = None
    body_rate: Vector = frames.ZERO


class Waypoint(NamedTuple):
    """Where a drone should be at a time of the simulation's clock."""

    at_s: float
    position: Vector
    yaw_rad: float
    velocity: Vector | None = None


def _interpolate(a: Vector, b: Vector, share: float) -> Vector:
    return frames.add(a, frames.subtract(b, a), share)


def without_climb(setpoint: Setpoint, now: Motion, step_s: float) -> Setpoint:
    """The setpoint, corrected so that speeding up does not make the drone climb.

    SimpleFlight takes its vertical error along the tilted body.
    """
    up = frames.rotate(now.pose.orientation, (0.0, 0.0, 1.0))
    x, y, z = frames.add(up, frames.cross(now.angular_velocity, up), min(step_s, _TILTING_S) / 2)
    east, north, climb = setpoint.velocity
    along_body = (east - now.velocity[0]) * x + (north - now.velocity[1]) * y
    return Setpoint((east, north, climb - along_body / max(z, 0.7)), setpoint.yaw, setpoint.yaw_is_rate)


def lift_off(setpoint: Setpoint | AttitudeSetpoint) -> Setpoint | AttitudeSetpoint:
    """Only the upward part of a setpoint, for a drone on the ground.

    AirSim locks such a drone. Its controller would spend the thrust on a tilt or a turn that never comes.
    """
    if isinstance(setpoint, AttitudeSetpoint):
        return AttitudeSetpoint(setpoint.thrust)
    return Setpoint((0.0, 0.0, setpoint.velocity[2]))


def into_turn(velocity: Vector, yaw_rate: float, step_s: float) -> Vector:
    """The command that gives a velocity which turns with the body, in spite of the lag."""
    east, north, climb = velocity
    ahead = max(1 - LAG_S * _TILTING_S * yaw_rate**2, 0.0)
    inwards = (LAG_S + step_s / 2) * yaw_rate
    return ahead * east - inwards * north, ahead * north + inwards * east, climb


class HeightHold:
    """Keeps a drone's height while its vertical command is zero. SimpleFlight alone lets it drift."""

    def __init__(self) -> None:
        self._height_m: float | None = None

    def release(self) -> None:
        self._height_m = None

    def apply(self, setpoint: Setpoint, now: Motion) -> Setpoint:
        (east, north, climb), height_m = setpoint.velocity, now.pose.position[2]
        if abs(climb) > 1e-6 or abs((self._height_m or height_m) - height_m) > _MAX_HEIGHT_ERROR_M:
            self._height_m = None
        elif self._height_m is None and abs(now.velocity[2]) < _LEVEL_M_S:
            self._height_m = height_m
        if self._height_m is None:
            return setpoint
        return setpoint._replace(velocity=(east, north, _HEIGHT_GAIN * (self._height_m - height_m)))


class Trajectory:
    """A path through timed waypoints, and the controller that follows it.

    The path stands still before its first waypoint's time and after its last. One waypoint is a goal.
    """

    def __init__(self, waypoints: Sequence[Waypoint], correction_m_s: float) -> None:
        self.waypoints, self.correction_m_s = waypoints, correction_m_s

    def at(self, time_s: float) -> tuple[Vector, Vector, float]:
        """Position, velocity and heading."""
        index = bisect.bisect_right(self.waypoints, time_s, key=lambda waypoint: waypoint.at_s)
        if index in (0, len(self.waypoints)):
            end = self.waypoints[-1 if index else 0]
            return end.position, frames.ZERO, end.yaw_rad
        a, b = self.waypoints[index - 1], self.waypoints[index]
        span_s, chord = b.at_s - a.at_s, frames.subtract(b.position, a.position)
        share, velocity = (time_s - a.at_s) / span_s, frames.scale(chord, 1 / span_s)
        position = _interpolate(a.position, b.position, share)
        if a.velocity is not None and b.velocity is not None:  # a cubic that has both ends' velocities
            leaving, arriving = (frames.subtract(v, velocity) for v in (a.velocity, b.velocity))
            rest = 1 - share
            position = frames.add(position, leaving, span_s * share * rest * rest)
            position = frames.add(position, arriving, -span_s * share * share * rest)
            velocity = frames.add(velocity, leaving, rest * (1 - 3 * share))
            velocity = frames.add(velocity, arriving, share * (3 * share - 2))
        return position, velocity, a.yaw_rad + share * math.remainder(b.yaw_rad - a.yaw_rad, math.tau)

    def setpoint(self, time_s: float, now: Motion, step_s: float) -> Setpoint:
        gain_share = min(1.0, _LONGEST_FULL_GAIN_STEP_S / step_s)
        position, velocity, _ = self.at(time_s)
        # The path's acceleration about the time at which the drone will have tilted for it.
        reach_s = _TILTING_S + step_s / 2
        velocity_soon, velocity_later = (self.at(time_s + ahead_s)[1] for ahead_s in (reach_s, 2 * reach_s))
        acceleration = frames.scale(frames.subtract(velocity_later, velocity), 0.5 / reach_s)

        error = frames.subtract(position, now.pose.position)
        distance_m, gain = math.hypot(*error), gain_share * _POSITION_GAIN
        # It closes in proportion to the distance when near, and brakes evenly from farther away.
        knee_m_s = _BRAKING_M_S2 / gain
        unlimited_m_s = math.sqrt(2 * _BRAKING_M_S2 * distance_m + knee_m_s**2) - knee_m_s
        closing = frames.scale(error, min(unlimited_m_s, self.correction_m_s) / (distance_m or 1.0))
        excess_velocity = frames.subtract(now.velocity, velocity)
        if unlimited_m_s < self.correction_m_s:
            acceleration = frames.add(
                acceleration, excess_velocity, -_BRAKING_M_S2 / (unlimited_m_s + knee_m_s)
            )
        x, y, _ = frames.add(
            acceleration, frames.subtract(closing, excess_velocity), gain_share * _VELOCITY_GAIN
        )
        lag_s = LAG_S * _MAX_ACCELERATION_M_S2 / max(math.hypot(x, y), _MAX_ACCELERATION_M_S2)
        command = (now.velocity[0] + lag_s * x, now.velocity[1] + lag_s * y, velocity_soon[2] + closing[2])
        return Setpoint(command, self.at(time_s + _YAW_LAG_S)[2], yaw_is_rate=False)
