"""Tracks a speed and a steering angle with pedals and wheel, in closed loop. No ROS, no simulator."""

import math
from typing import NamedTuple

import numpy as np

STANDSTILL_M_S = 0.15
_PEDAL_PER_M_S, _PEDAL_PER_M = 0.5, 0.4
_TRIM_PER_S, _MAX_TRIM = 1.5, 0.5


class Chassis(NamedTuple):
    """A car's steering geometry. `steering_curve` holds speeds in km/h, and the share of the lock at each."""

    wheelbase_m: float
    track_m: float
    lock_rad: float  # of the inner wheel
    steering_curve: tuple[list[float], list[float]]


class Target(NamedTuple):
    """A speed and a steering angle to track.

    The angle is that of a bicycle's front wheel, positive to the left. A limit of 0 means no limit.
    """

    speed_m_s: float
    steering_rad: float
    acceleration_limit: float = 0.0
    steering_rate_limit: float = 0.0


class Pedals(NamedTuple):
    """The controller's output. Throttle and brake are 0 to 1. `steer` is -1 to 1, positive to the left."""

    throttle: float
    brake: float
    steer: float
    reverse: bool


def steering_for_rad(yaw_rate: float, speed_m_s: float, wheelbase_m: float) -> float:
    """The steering angle for a yaw rate. A car cannot turn on the spot, so at speed 0 it is 0."""
    return math.atan(yaw_rate * wheelbase_m / speed_m_s) if speed_m_s else 0.0


def inner_wheel_rad(steering_rad: float, wheelbase_m: float, track_m: float) -> float:
    """The angle of the inner front wheel, which CARLA's `steer` sets. It is larger than a bicycle's."""
    across, along = math.sin(steering_rad), math.cos(steering_rad)
    return math.atan2(wheelbase_m * across, wheelbase_m * along - abs(across) * track_m / 2)


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _approach(value: float, target: float, most: float) -> float:
    return value + _clamp(target - value, -most, most) if most else target


class AckermannController:
    """A PI controller of a car's speed, with a steering angle that is trimmed by the measured yaw rate."""

    def __init__(self, chassis: Chassis, speed_m_s: float) -> None:
        self._chassis = chassis
        self._speed_m_s, self._steering_rad = speed_m_s, 0.0
        self._cruise_pedal = 0.0
        self._trim = 0.0

    @property
    def wheelbase_m(self) -> float:
        return self._chassis.wheelbase_m

    def pedals(self, target: Target, speed_m_s: float, yaw_rate: float, step_s: float) -> Pedals:
        """Return the pedals for the coming step, given the car's forward speed and yaw rate."""
        steer = self._steer(target, speed_m_s, yaw_rate, step_s)
        limit = abs(target.acceleration_limit) * step_s
        wanted = self._speed_m_s = _approach(self._speed_m_s, target.speed_m_s, limit)
        if wanted == 0 or (wanted * speed_m_s < 0 and abs(speed_m_s) > STANDSTILL_M_S):
            self._cruise_pedal = 0.0
            return Pedals(0.0, 1.0, steer, speed_m_s < -STANDSTILL_M_S)
        shortfall = math.copysign(1, wanted) * (wanted - speed_m_s)
        gentleness = min(1.0, 0.2 / step_s)  # long steps would make the loop swing
        pedal = gentleness * _PEDAL_PER_M_S * shortfall + self._cruise_pedal
        if abs(pedal) < 1:
            gain = gentleness * _PEDAL_PER_M * step_s
            self._cruise_pedal = _clamp(self._cruise_pedal + gain * _clamp(shortfall, -0.5, 0.5), -0.5, 1.0)
        return Pedals(_clamp(pedal, 0, 1), _clamp(-pedal, 0, 1), steer, wanted < 0)

    def _steer(self, target: Target, speed_m_s: float, yaw_rate: float, step_s: float) -> float:
        """CARLA narrows the lock with speed, and its tyres slip: the trim learns what is still missing."""
        wheelbase_m, track_m, lock_rad, curve = self._chassis
        last_rad, limit = self._steering_rad, abs(target.steering_rate_limit) * step_s
        self._steering_rad = _approach(last_rad, _clamp(target.steering_rad, -lock_rad, lock_rad), limit)
        if abs(speed_m_s) > 1.0 and abs(last_rad) > 0.02:
            missing = 1 - math.atan(yaw_rate * wheelbase_m / speed_m_s) / last_rad
            change = min(_TRIM_PER_S * step_s, 0.5) * _clamp(missing, -0.2, 0.2)
            self._trim = _clamp(self._trim + change, -_MAX_TRIM, _MAX_TRIM)
        left_rad = lock_rad * float(np.interp(abs(speed_m_s) * 3.6, *curve))
        inner_rad = inner_wheel_rad(self._steering_rad, wheelbase_m, track_m)
        return _clamp(inner_rad * (1 + self._trim) / max(left_rad, 1e-3), -1, 1)
