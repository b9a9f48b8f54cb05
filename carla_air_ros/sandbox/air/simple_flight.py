"""A model of SimpleFlight, AirSim's flight controller: position, velocity, attitude and rate loops."""

import math
from typing import NamedTuple

from ..pose import clamp
from .airframe import ROTOR_SIGNS, STEP_NS, STEP_S, ZERO, Axes, State, Triple, dot, plus

_GOAL_TIMEOUT_NS = 60_000_000
_IDLE_THROTTLE, _FLYING_THROTTLE, _MIN_THROTTLE = 0.1 / 1.5, 0.1, 0.3
_MAX_TILT_RAD, _MAX_RATE_RAD_S, _MAX_HOLD_M_S = math.pi / 5.5, 2.5, 6.0


class Goal(NamedTuple):
    """The controller's setpoint, in NED. `held` marks the axes whose value is a position, not a velocity."""

    values: Triple
    yaw: float = 0.0
    yaw_is_rate: bool = True
    held: tuple[bool, bool, bool] = (False, False, False)


def _saturate(value: float) -> float:
    return clamp(value, -1.0, 1.0)


def _rate_towards(error_rad: float) -> float:
    return _saturate(2.5 * math.remainder(error_rad, math.tau)) * _MAX_RATE_RAD_S


class SimpleFlight:
    """One drone's flight controller. Without a goal, its rotors idle."""

    def __init__(self, armed: bool) -> None:
        self.has_api_control, self.is_flying, self._is_armed = False, False, armed
        self._goal: Goal | None = None
        self._goal_age_ns, self._has_timed_out = 0, False
        self._climb_integral = 0.0

    def enable_api_control(self, enabled: bool) -> None:
        """Take or release control. This always clears the goal, even if control was already taken."""
        self.has_api_control = enabled
        self._replace_goal(None)

    def arm(self, armed: bool) -> bool:
        """Arm or disarm. A change clears the goal. A later move flies the drone, armed or not."""
        if not self.has_api_control or not (armed or self._is_armed):
            return False
        if armed != self._is_armed:
            self._is_armed = armed
            self._replace_goal(None)
        return True

    def set_goal(self, goal: Goal) -> None:
        if self.has_api_control:
            self._replace_goal(goal)
            self._goal_age_ns, self._has_timed_out = 0, False

    def _replace_goal(self, goal: Goal | None) -> None:
        if not (goal and self._goal and goal.held[2] == self._goal.held[2]):
            self._climb_integral = 0.0  # a loop starts anew when its mode changes
        self._goal = goal

    def controls(self, state: State, axes: Axes) -> list[float]:
        """The command of each rotor for the next step, from 0 to 1."""
        self._goal_age_ns += STEP_NS
        is_stale = self._goal_age_ns > _GOAL_TIMEOUT_NS and not self._has_timed_out
        if is_stale and self.has_api_control and self.is_flying:
            self._has_timed_out = True
            self._replace_goal(Goal(state.position, held=(True, True, True)))
        (roll, pitch, yaw), goal = state.angles, self._goal
        to_roll, to_pitch, throttle = (
            self._tilt_and_throttle(goal, state, axes) if goal else (0.0, 0.0, _IDLE_THROTTLE)
        )
        yaw_rate = 0.0 if goal is None else goal.yaw if goal.yaw_is_rate else _rate_towards(goal.yaw - yaw)
        p, q, r = state.body_rates
        x = _saturate(0.25 * (_rate_towards(to_roll - roll) - p))
        y = _saturate(0.25 * (_rate_towards(to_pitch - pitch) - q))
        z = _saturate(0.25 * (yaw_rate - r))
        rotors = [throttle + a * x + b * y + c * z for a, b, c in ROTOR_SIGNS]
        lowest = min(*rotors, 0.0)
        if (highest := max(max(rotors) - lowest, 1.0)) > 1.0 or lowest:
            rotors = [(rotor - lowest) / highest for rotor in rotors]
        if sum(rotors) > 4 * _FLYING_THROTTLE:
            self.is_flying |= abs(state.velocity[2]) > 0.01
        elif self.is_flying:
            self.is_flying = max(map(abs, (*state.velocity, p, q, r))) >= 0.08
        return rotors

    def _tilt_and_throttle(self, goal: Goal, state: State, axes: Axes) -> Triple:
        """The target roll, pitch and throttle, each from the velocity error along one body axis."""
        errors = [plus(goal.values, state.velocity, -1.0)] * 3
        for axis in (axis for axis in range(3) if goal.held[axis]):
            # Each position loop has a velocity loop of its own, which ignores the other axes.
            wanted = list(ZERO)
            wanted[axis] = _saturate(0.25 * (goal.values[axis] - state.position[axis])) * _MAX_HOLD_M_S
            errors[axis] = plus((wanted[0], wanted[1], wanted[2]), state.velocity, -1.0)
        ahead, right, down = map(dot, errors, axes)
        self._climb_integral = _saturate(self._climb_integral * 0.9999 + 2.0 * down * STEP_S)
        throttle = max((1 - _saturate(2.0 * down + self._climb_integral)) / 2, _MIN_THROTTLE)
        return _saturate(0.2 * right) * _MAX_TILT_RAD, -_saturate(0.2 * ahead) * _MAX_TILT_RAD, throttle
