"""A model of SimpleFlight, AirSim's flight controller: position, velocity, attitude and rate loops."""

import math
from typing import NamedTuple

from .airframe import STEP_NS, STEP_S, ZERO, Axes, State, Triple, dot, plus

_GOAL_TIMEOUT_NS = 60_000_000
_IDLE_THROTTLE, _FLYING_THROTTLE, _MIN_THROTTLE = 0.1 / 1.5, 0.1, 0.3
_MIN_STEERING_THROTTLE = 0.05
_MAX_TILT_RAD, _MAX_RATE_RAD_S, _MAX_HOLD_M_S = math.pi / 5.5, 2.5, 6.0


class Goal(NamedTuple):
    """The controller's setpoint, in NED. `held` marks the axes whose value is a position, not a velocity."""

    values: Triple
    yaw: float = 0.0
    yaw_is_rate: bool = True
    held: tuple[bool, bool, bool] = (False, False, False)


class AttitudeGoal(NamedTuple):
    """A setpoint for the inner loops: roll, pitch and yaw in forward-right-down, and a throttle or a height.

    `are_rates` marks the axes whose value is a body rate in rad/s, not an Euler angle. Nothing is limited.
    """

    values: Triple
    throttle_or_z: float
    are_rates: tuple[bool, bool, bool] = (False, False, False)
    holds_height: bool = False


AnyGoal = Goal | AttitudeGoal
_ALL_RATES = (True, True, True)


def _height_mode(goal: AnyGoal) -> str:
    if isinstance(goal, Goal):
        return "position" if goal.held[2] else "velocity"
    return "position" if goal.holds_height else "throttle"


def _saturate(value: float) -> float:
    return -1.0 if value < -1.0 else 1.0 if value > 1.0 else value


def _torque(value: float, is_rate: bool, angle_rad: float, rate_rad_s: float) -> float:
    """One axis's output of the rate loop, for a wanted rate or else a wanted angle."""
    if not is_rate:
        value = _saturate(2.5 * math.remainder(value - angle_rad, math.tau)) * _MAX_RATE_RAD_S
    return _saturate(0.25 * (value - rate_rad_s))


def _hold_error(axis: int, position_m: float, state: State) -> Triple:
    """The velocity error of one position loop. Each has a velocity loop that ignores the other axes."""
    north, east, down = state.velocity
    error = [-north, -east, -down]
    error[axis] += _saturate(0.25 * (position_m - state.position[axis])) * _MAX_HOLD_M_S
    return error[0], error[1], error[2]


def _mix(throttle: float, x: float, y: float, z: float) -> list[float]:
    """Share a throttle and three torques among the rotors. With almost no throttle, nothing steers."""
    if throttle < _MIN_STEERING_THROTTLE:
        return [max(throttle, 0.0)] * 4
    a, b, c, d = throttle - x + y + z, throttle + x - y + z, throttle + x + y - z, throttle - x - y - z
    if 0.0 <= a <= 1.0 and 0.0 <= b <= 1.0 and 0.0 <= c <= 1.0 and 0.0 <= d <= 1.0:
        return [a, b, c, d]
    lowest = min(a, b, c, d, 0.0)
    highest = max(max(a, b, c, d) - lowest, 1.0)
    return [(rotor - lowest) / highest for rotor in (a, b, c, d)]


class SimpleFlight:
    """One drone's flight controller. Without a goal, its rotors idle if it is armed, and stop otherwise."""

    def __init__(self, armed: bool) -> None:
        self.has_api_control, self.is_flying, self._is_armed = False, False, armed
        self._goal: AnyGoal = self._idle_goal()
        self._goal_age_ns, self._has_timed_out = 0, False
        self._climb_integral = 0.0

    def enable_api_control(self, enabled: bool) -> None:
        """Take or release control. This always clears the goal, even if control was already taken."""
        self.has_api_control = enabled
        self._replace_goal(self._idle_goal())

    def _idle_goal(self) -> AttitudeGoal:
        """The goal of a remote control that is not connected."""
        return AttitudeGoal(ZERO, _IDLE_THROTTLE * self._is_armed, (False, False, True))

    def arm(self, armed: bool) -> bool:
        """Arm or disarm. A change clears the goal. A later move flies the drone, armed or not."""
        if not self.has_api_control or not (armed or self._is_armed):
            return False
        if armed != self._is_armed:
            self._is_armed = armed
            self._replace_goal(self._idle_goal()._replace(are_rates=_ALL_RATES))
        return True

    def set_goal(self, goal: AnyGoal) -> None:
        if self.has_api_control:
            self._replace_goal(goal)
            self._goal_age_ns, self._has_timed_out = 0, False

    def _replace_goal(self, goal: AnyGoal) -> None:
        if _height_mode(goal) != _height_mode(self._goal):
            self._climb_integral = 0.0  # a loop starts anew when its mode changes
        self._goal = goal

    def controls(self, state: State, axes: Axes) -> list[float]:
        """The command of each rotor for the next step, from 0 to 1."""
        self._goal_age_ns += STEP_NS
        is_stale = self._goal_age_ns > _GOAL_TIMEOUT_NS and not self._has_timed_out
        if is_stale and self.has_api_control and self.is_flying:
            self._has_timed_out = True
            self._replace_goal(Goal(state.position, held=(True, True, True)))
        goal, angles, rates = self._goal, state.angles, state.body_rates
        if isinstance(goal, Goal):
            roll, pitch, throttle = self._tilt_and_throttle(goal, state, axes)
            yaw, are_rates = goal.yaw, (False, False, goal.yaw_is_rate)
        else:
            (roll, pitch, yaw), throttle, are_rates, holds_height = goal
            if holds_height:
                throttle = self._throttle_for(dot(_hold_error(2, goal.throttle_or_z, state), axes[2]))
        rotors = _mix(
            throttle,
            _torque(roll, are_rates[0], angles[0], rates[0]),
            _torque(pitch, are_rates[1], angles[1], rates[1]),
            _torque(yaw, are_rates[2], angles[2], rates[2]),
        )
        if sum(rotors) > 4 * _FLYING_THROTTLE:
            self.is_flying |= abs(state.velocity[2]) > 0.01
        elif self.is_flying:
            self.is_flying = max(map(abs, (*state.velocity, *state.body_rates))) >= 0.08
        return rotors

    def _tilt_and_throttle(self, goal: Goal, state: State, axes: Axes) -> Triple:
        """The target roll, pitch and throttle, each from the velocity error along one body axis."""
        values, held = goal.values, goal.held
        error = plus(values, state.velocity, -1.0)
        ahead = dot(_hold_error(0, values[0], state) if held[0] else error, axes[0])
        right = dot(_hold_error(1, values[1], state) if held[1] else error, axes[1])
        down = dot(_hold_error(2, values[2], state) if held[2] else error, axes[2])
        roll, pitch = _saturate(0.2 * right) * _MAX_TILT_RAD, -_saturate(0.2 * ahead) * _MAX_TILT_RAD
        return roll, pitch, self._throttle_for(down)

    def _throttle_for(self, down_error_m_s: float) -> float:
        self._climb_integral = _saturate(self._climb_integral * 0.9999 + 2.0 * down_error_m_s * STEP_S)
        return max((1 - _saturate(2.0 * down_error_m_s + self._climb_integral)) / 2, _MIN_THROTTLE)
