"""The geometry of routes."""

import math

import pytest

from carla_air_ros.ground.vehicles.route import Route, pursuit_rad


def test_progress_follows_the_legs_and_never_goes_back():
    route = Route([(1, 2), (1, 2), (4, 6), (4, 16)])  # legs of 0, 5 and 10 m
    assert route.remaining_m == 15 and route.ahead(7) == pytest.approx((4, 8))
    route.advance((5, 9), 20)
    assert route.remaining_m == pytest.approx(7)
    route.advance((1, 2), 20)
    assert route.remaining_m == pytest.approx(7) and route.ahead(9) == pytest.approx((4, 18))
    route.advance((3, 40), 20)
    assert route.remaining_m == 0


def test_a_route_that_ends_where_it_began_is_not_cut_short():
    route = Route([(0, 0), (30, 0), (30, 20), (0, 20), (0, 0)])
    route.advance((0, 0.4), 6)
    assert route.remaining_m == 100


def test_a_route_of_one_point_has_ended():
    route = Route([(3, -2), (3, -2)])
    route.advance((9, 9), 5)
    assert route.remaining_m == 0 and route.ahead(4) == (3, -2)


def test_pursuit_steers_the_rear_axle_along_the_circle_through_the_goal():
    radius_m, wheelbase_m, arc_rad = 12.0, 2.8, 0.4
    ahead_m, left_m = radius_m * math.sin(arc_rad) - wheelbase_m / 2, radius_m * (1 - math.cos(arc_rad))
    assert pursuit_rad((ahead_m, left_m), wheelbase_m) == pytest.approx(math.atan(wheelbase_m / radius_m))
    assert pursuit_rad((-9.0, -0.01), wheelbase_m) < -1
