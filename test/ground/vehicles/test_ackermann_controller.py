"""The Ackermann controller, driving a plain model of a car that is written here."""

import math

import numpy as np
import pytest

from carla_air_ros.ground.vehicles.ackermann_controller import (
    AckermannController,
    Chassis,
    Target,
    steering_for_rad,
)

CHASSIS = Chassis(wheelbase_m=2.9, track_m=1.6, lock_rad=1.2, steering_curve=([0, 60], [1.0, 0.6]))


def drive(target, seconds, step_s=0.05, speed_m_s=0.0, grip=1.0):
    """Rows of speed, yaw rate and pedals. `grip` is the share of the geometric turn that the tyres make."""
    controller, yaw_rate, rows = AckermannController(CHASSIS, speed_m_s), 0.0, []
    for _ in range(round(seconds / step_s)):
        pedals = controller.pedals(target, speed_m_s, yaw_rate, step_s)
        speed_m_s += (4.0 * pedals.throttle * (-1 if pedals.reverse else 1) - 0.08 * speed_m_s) * step_s
        speed_m_s -= math.copysign(min(7.0 * pedals.brake * step_s, abs(speed_m_s)), speed_m_s)
        inner_rad = abs(pedals.steer) * 1.2 * (1 - 0.4 * min(abs(speed_m_s) * 3.6 / 60, 1))
        radius_m = 2.9 / math.tan(inner_rad) + 0.8 if inner_rad else math.inf
        yaw_rate = grip * speed_m_s / math.copysign(radius_m, pedals.steer)
        rows.append((speed_m_s, yaw_rate, *pedals))
    return np.array(rows)


@pytest.mark.parametrize("step_s", [0.01, 0.05, 0.5])
@pytest.mark.parametrize("speed_m_s, yaw_rate", [(8.0, 0.3), (3.0, -0.45), (-2.0, 0.2)])
def test_it_reaches_the_speed_and_the_yaw_rate_although_the_tyres_slip(speed_m_s, yaw_rate, step_s):
    rows = drive(Target(speed_m_s, steering_for_rad(yaw_rate, speed_m_s, 2.9)), 40, step_s, grip=0.85)
    assert rows[-1, :2] == pytest.approx((speed_m_s, yaw_rate), rel=0.01)
    assert np.abs(rows[:, 0]).max() < abs(speed_m_s) + 0.5


def test_it_stops_before_it_reverses():
    speed_m_s, _, throttle, brake, _, reverse = drive(Target(-2.0, 0.0), 6, speed_m_s=5.0).T
    rolls_forward = np.r_[True, speed_m_s[:-1] > 0.15]
    assert brake[rolls_forward].all() and not (throttle + reverse)[rolls_forward].any()
    assert speed_m_s[-1] == pytest.approx(-2.0, abs=0.1)


def test_a_speed_of_zero_holds_the_brake():
    assert drive(Target(0.0, 0.0), 3, speed_m_s=6.0)[-1, [0, 2, 3]].tolist() == [0, 0, 1]


def test_the_limits_bound_the_acceleration_and_the_steering_rate():
    rows = drive(Target(9.0, 0.3, acceleration_limit=0.7, steering_rate_limit=0.04), 5)
    speed_m_s, yaw_rate = rows[-1, :2]
    assert speed_m_s == pytest.approx(0.7 * 5, abs=0.2)
    assert math.atan(yaw_rate * 2.9 / speed_m_s) == pytest.approx(0.04 * 5, abs=0.01)


def test_an_angle_beyond_the_lock_gives_full_steer():
    assert drive(Target(2.0, -3.0), 2)[-1, 4] == -1
