"""The height and the timing of a drone's flight to a clicked place."""

import math

import numpy as np
import pytest

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import build
from carla_air_ros.tasks.goals.flight_plan import cruise_z_m, plan_flight
from carla_air_ros.tools.overhangs import Overhangs
from support.system import turned

LANES = {"ns": "Lanes", "points": [(0, 0, 4), (9, 0, 6)]}
# 30 m long along map's y, 6 m wide, and up to z = 21.
HOUSE = {"ns": "Buildings", "pose": ((40, 10, 12), turned(90)), "scale": (30, 6, 18)}
SKY = {"ns": "Fences", "scale": (3e4, 3e4, 3e4)}


def town(*markers):
    return Overhangs(build("visualization_msgs/MarkerArray", {"markers": markers}), is_every_class=True)


@pytest.mark.parametrize(
    "start, goal, is_flying, expected_z_m",
    [
        ((0, 20, 8), (80, 20), True, 23),  # over the house
        ((0, 20, 8), (36, 20), True, 23),  # to within the margin of its wall
        ((0, 20, 8), (33, 20), True, 8),
        ((0, 28, 8), (80, 28), True, 8),  # past its end
        ((0, 20, 22), (80, 20), True, 23),  # too close above it
        ((0, 20, 31.5), (80, 20), True, 31.5),
        ((0, 28, 3.1), (80, 28), False, 6.1),
    ],
)
def test_it_keeps_its_height_unless_something_is_in_the_way(start, goal, is_flying, expected_z_m):
    assert cruise_z_m(town(LANES, HOUSE, SKY), start, goal, is_flying) == pytest.approx(expected_z_m)


def test_without_the_towns_boxes_it_flies_high_above_the_lanes():
    assert cruise_z_m(town(LANES), (0, 0, 7), (5, 5), True) == 21


@pytest.mark.parametrize("goal", [(103, -42, 19), (3.2, -2, 7), (3, -2, 7), (3, -2, 7.5)])
def test_it_climbs_straight_up_then_flies_level_within_its_limits(goal):
    waypoints = plan_flight(Pose((3, -2, 7)), goal, 0.8, 4.0)
    times, places = np.array([w.time_s for w in waypoints]), np.array([w.pose.position for w in waypoints])
    velocities, spans = np.array([w.velocity for w in waypoints]), np.diff(times)[:, None]
    assert spans.min() > 0 and places[-1] == pytest.approx(goal) and not velocities[[0, -1]].any()
    assert all(np.allclose(p[:2], (3, -2)) or math.isclose(p[2], goal[2]) for p in places)
    assert np.diff(places, axis=0) == pytest.approx((velocities[1:] + velocities[:-1]) / 2 * spans)
    assert np.linalg.norm(velocities, axis=1).max() <= 4.0 + 1e-9
    assert np.linalg.norm(np.diff(velocities, axis=0) / spans, axis=1).max() <= 1.5 + 1e-9
    assert frames.yaw_of(waypoints[-1].pose.orientation) == pytest.approx(0.8)
