"""Where a carried drone is teleported, against a vehicle's motion in closed form."""

import math

import pytest

from carla_air_ros.aerial.carry import carried_motion
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose

STEP_S, RADIUS_M, YAW_RATE = 0.05, 12.0, 0.6
ON_ROOF = Pose((-0.7, 0.4, 1.9))


def tick(number, **poses):
    return AirTick(number, round(number * STEP_S * 1e9), 0, poses)


def on_circle(number, offset=(0.0, 0.0, 0.0)):
    """A point of a car that drives a circle to the left. Its heading passes 180 degrees after tick 4."""
    yaw = math.pi + YAW_RATE * STEP_S * (number - 4.5)
    ahead, left = offset[0], offset[1] - RADIUS_M
    x, y = ahead * math.cos(yaw) - left * math.sin(yaw), ahead * math.sin(yaw) + left * math.cos(yaw)
    yaw = math.remainder(yaw, math.tau)
    return Pose((x + 30, y - 8, offset[2]), (0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)))


@pytest.mark.parametrize("last", [2, 5])
def test_the_drone_is_put_where_its_place_on_a_turning_car_will_be(last):
    ticks = [tick(number, car=on_circle(number)) for number in (last - 1, last)]
    motion = carried_motion("car", ON_ROOF, *ticks)
    now, coming = (on_circle(number, ON_ROOF.position).position for number in (last, last + 1))
    assert motion.pose.position == pytest.approx(coming)
    assert motion.velocity == pytest.approx([(b - a) / STEP_S for a, b in zip(now, coming, strict=True)])
    assert motion.angular_velocity == pytest.approx((0, 0, YAW_RATE))


@pytest.mark.parametrize("before", [tick(0, car=Pose((-40.0, 3.0, 0.0))), tick(0), tick(1, car=Pose())])
def test_no_motion_is_predicted_for_a_car_that_was_teleported_or_is_new(before):
    motion = carried_motion("car", ON_ROOF, before, tick(1, car=Pose((5.0, 2.0, 0.0))))
    assert motion.pose.position == pytest.approx((4.3, 2.4, 1.9))
    assert motion.velocity == pytest.approx((0, 0, 0))


def test_a_car_that_is_gone_carries_nothing():
    assert carried_motion("car", ON_ROOF, tick(0, car=Pose()), tick(1, truck=Pose())) is None
