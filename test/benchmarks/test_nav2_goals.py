"""The scores of the Nav2 benchmark, which cannot run here without Nav2, tell a good drive from a bad one."""

import math
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import carla
import numpy as np
import pytest

from carla_air_ros.sandbox.scene.town import opendrive

script = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "nav2_goals.py")))


def northwards(x_m, parked=(7, 60, math.pi / 2), goal_y_m=108.5, result="succeeded", collisions=0):
    track = np.array([(y / 5, x_m, y, math.pi / 2) for y in range(111)])
    plan = np.array([(7, y, math.pi / 2) for y in range(111)])
    return script.Drive(np.array([x_m, goal_y_m, 0]), plan, np.array(parked), result, collisions, track)


def test_only_a_drive_that_ends_at_the_goal_without_a_touch_counts():
    good = northwards(10)
    assert good.is_reached and good.was_blocked
    assert (good.gap_m, good.error_m, good.driven_m) == pytest.approx((3 - 2.16, 0, 110))
    across = northwards(10, parked=(15, 60, 0))
    assert across.gap_m == pytest.approx(5 - 1.08 - 2.395) and not across.was_blocked
    faults = ({"goal_y_m": 110}, {"result": "aborted"}, {"collisions": 1}, {"parked": (8, 60, 1.5)})
    assert not any(northwards(10, **fault).is_reached for fault in faults)


def test_a_goal_is_far_away_and_the_parked_car_stands_on_a_lane_beside_the_plan():
    town = carla.Map("town", opendrive())
    goal = script.choose_goal(town, (-100, -6.75), random.Random(1).choice).position
    assert math.dist(goal[:2], (-100, -6.75)) > 100 and script.off_lanes_m(town, goal[:2]) == 0
    x, y, _ = script.choose_parking(town, np.array([(x, -5.5, 0) for x in range(-100, 20)])).position
    assert -28 < x < -5 and y == pytest.approx(-6.75)
    assert script.off_lanes_m(town, (0, -10)) == pytest.approx(1.5, abs=0.01)
