"""When the visible drone counts as parted from its physics."""

import math
import random

import pytest

from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.samples import Kinematics
from carla_air_ros.frames import ZERO, Pose
from carla_air_ros.geo import Fix, Geography
from carla_air_ros.rig.settings import DroneSpec


@pytest.fixture
def drone():
    home = Fix(0.0, 0.0, 0.0)
    return DroneState(DroneSpec("a", Pose(), [], []), "a", home, Geography(home))


def test_physics_that_is_read_late_is_no_gap(drone):
    rng, read_s, speed_m_s = random.Random(2), 0.0, 12.0
    for _ in range(200):
        tick_s = read_s + rng.uniform(0, 0.05)
        read_s = tick_s + rng.choice([0.001, 0.4, 1.5])  # as on a busy machine
        physics = Kinematics(Pose((speed_m_s * read_s, 0.0, 0.0)), (speed_m_s, 0.0, 0.0), ZERO, ZERO)
        drone.update(physics, round(read_s * 1e9), Pose((speed_m_s * tick_s, 0.0, 0.0)), is_held=False)
    assert drone.take_gap().distance_m == 0


def test_physics_that_fell_through_the_ground_before_the_first_tick_is_no_gap(drone):
    for tick, down_m in enumerate([3.1, 3.15, 3.2, 0.0, 0.0, 0.0]):
        physics = Kinematics(Pose((0.0, 0.0, down_m)), ZERO, ZERO, ZERO)
        drone.update(physics, tick * 5_000_000, Pose(), is_held=True)
    assert drone.take_gap().distance_m == 0


def test_a_visible_drone_that_stays_above_its_physics_is_a_gap(drone):
    for tick in range(12):
        physics = Kinematics(Pose((0.0, 0.0, -1.0)), ZERO, ZERO, ZERO)
        drone.update(physics, tick * 50_000_000, Pose((0.0, 0.0, 7.5)), is_held=False)
    assert drone.take_gap() == (6.5, True) and drone.take_gap().distance_m == 0


def test_a_prediction_follows_the_rates_and_keeps_a_lift_until_a_teleport(drone):
    physics = Kinematics(Pose((1.0, 2.0, -3.0)), (4.0, -6.0, 0.0), (0.0, 0.0, 2.0), ZERO)  # in NED
    drone.update(physics, 0, Pose((1.0, -2.0, 10.0)), is_held=True)
    position, orientation = drone.predicted(physics, 0.1).pose
    assert position == pytest.approx((1.4, -1.4, 10.0))
    assert orientation == pytest.approx((0.0, 0.0, math.sin(-0.1), math.cos(0.1)))
    drone.placed = drone.physics
    assert drone.predicted(physics, 0.0).pose.position == pytest.approx((1.0, -2.0, 3.0))


def test_a_prediction_drops_the_lift_when_a_collision_has_brought_the_physics_to_the_pawn(drone):
    buried, risen = (Kinematics(Pose((1.0, 2.0, down_m)), ZERO, ZERO, ZERO) for down_m in (3.0, -0.1))
    drone.update(buried, 0, Pose((1.0, -2.0, 0.04)), is_held=True)
    assert drone.predicted(risen, 0.0).pose.position == pytest.approx((1.0, -2.0, 0.1))
