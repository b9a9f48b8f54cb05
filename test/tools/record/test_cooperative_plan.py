"""The plans of the cooperative preset, and the rules by which its cars, walkers and drones move."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.sandbox.scene import town
from carla_air_ros.tools.lanes.network import NO_JUNCTION, LaneNetwork
from carla_air_ros.tools.lanes.route import Route
from carla_air_ros.tools.record.presets.cooperative.convoy import _comes_back, convoy_limits_m_s
from carla_air_ros.tools.record.presets.cooperative.layout import Demand
from carla_air_ros.tools.record.presets.cooperative.plan import plan_episode
from carla_air_ros.tools.record.presets.cooperative.stations import CarStates, Target
from carla_air_ros.tools.traffic.drivers import BriskDrivers
from carla_air_ros.tools.traffic.hazards import Bodies
from carla_air_ros.tools.traffic.walkers import giving_way

JUNCTION = Demand(
    "junction", cars=3, drones=4, other_cars=10, walkers=8, duration_s=20.0, least_height_m=22.0
)
ROUTE = JUNCTION._replace(scenario="route")


@pytest.fixture(scope="module")
def network():
    return LaneNetwork(town.NAME, town.opendrive())


def open_sky(points, _):
    return np.zeros(len(points))


def targets(plan, cars, time_s=0.0, driven_m=0.0):
    positions = np.array([route.points[round(2 * driven_m)] for route in plan.routes[:cars]])
    states = CarStates(np.full(cars, driven_m), positions, np.full(cars, 7.0))
    return [station.target(time_s, states) for station in plan.stations]


def least_apart_m(positions):
    return min(math.dist(a[:2], b[:2]) for a, b in itertools.combinations(positions, 2))


def off_heading_deg(target, aim):
    x, y, _ = aim - target.position
    return abs(math.degrees(math.remainder(math.atan2(y, x) - target.yaw_rad, math.tau)))


def fingerprint(plan):
    stations = [target.pose for target in targets(plan, 3)]
    return [r.points.tolist() for r in plan.routes], plan.other_cars, plan.walkers.starts, stations


@pytest.mark.parametrize("demand", [JUNCTION, ROUTE], ids=lambda demand: demand.scenario)
def test_an_episode_depends_on_its_seed_and_its_number_alone(network, demand):
    first, other_index, other_seed, again = (
        fingerprint(plan_episode(network, open_sky, demand, *key)) for key in ((5, 2), (5, 3), (6, 2), (5, 2))
    )
    assert first == again
    assert all(a != b and a != c for a, b, c in zip(first, other_index, other_seed, strict=True))


def check_junction(network, index):
    plan = plan_episode(network, open_sky, JUNCTION, 1, index)
    centre = network.points[network.junctions == plan.junction].mean(axis=0)
    entries = [route.passages[0] for route in plan.routes[:3]]
    assert [passage.junction for passage in entries] == [plan.junction] * 3
    sides = {
        round(r.yaws_rad[p.first] / (math.pi / 2)) % 4 for r, p in zip(plan.routes, entries, strict=False)
    }
    assert len(sides) == 3
    for time_s in (0.0, 2.0, 4.5):
        drones = targets(plan, 3, time_s)
        assert least_apart_m([drone.position for drone in drones]) > 4.9
        assert all(22 <= drone.position[2] <= 34 and off_heading_deg(drone, centre) < 30 for drone in drones)
    assert np.ptp([math.cos(drone.yaw_rad) for drone in drones]) > 0.5
    assert least_apart_m([route.points[0] for route in plan.routes]) > 3.0
    passing_m = [np.linalg.norm(route.points[:180] - centre, axis=1).min() for route in plan.routes[3:]]
    assert len(passing_m) == 10 and max(passing_m) < 40
    assert max(math.dist(start.position, centre) for start in plan.walkers.starts) < 65
    assert least_apart_m([start.position for start in plan.walkers.starts]) > 1.0
    return plan


def test_at_a_junction_the_cars_come_from_different_sides_and_all_else_is_near(network):
    plans = [check_junction(network, index) for index in range(3)]
    assert len({plan.junction for plan in plans}) > 1
    turns = {route.passages[0].command.value for plan in plans for route in plan.routes[:3]}
    assert turns == {"left", "straight", "right"}
    models = {look.model for look in plans[0].other_cars}
    assert {"carlamotors.carlacola", "yamaha.yzf", "diamondback.century"} < models


@pytest.mark.long
@pytest.mark.parametrize("name", ["Town01", "Town02", "Town10HD_Opt"])
def test_real_towns_have_plans(shared_file, name):
    network = LaneNetwork(name, shared_file(f"maps/{name}.xodr").read_text())
    for index in range(10):
        for demand in (JUNCTION, ROUTE):
            plan = plan_episode(network, open_sky, demand._replace(cars=8, drones=8, other_cars=30), 2, index)
            assert least_apart_m([drone.position for drone in targets(plan, 8)]) > 4.0
            assert least_apart_m([route.points[0] for route in plan.routes]) > 3.0


def test_in_a_long_episode_the_cars_come_back_to_the_junction(network):
    plan = plan_episode(network, open_sky, JUNCTION._replace(duration_s=150.0, other_cars=1), 1, 0)
    assert all([p.junction for p in route.passages].count(plan.junction) >= 3 for route in plan.routes)


@pytest.mark.parametrize("index", range(3))
def test_a_convoy_shares_one_route_and_its_drones_keep_apart_and_face_it(network, index):
    plan = plan_episode(network, open_sky, ROUTE, 1, index)
    leader, middle, last = plan.routes[:3]
    for ahead, behind in ((leader, middle), (middle, last)):
        assert (
            10.9 < behind.length_m - ahead.length_m < 26.1 and (ahead.points[-1] == behind.points[-1]).all()
        )
    for driven_m in np.arange(0.0, 160.0, 8.0):
        drones = targets(plan, 3, driven_m=driven_m)
        assert least_apart_m([drone.position for drone in drones]) > 8.0
        for drone, watched in zip(drones, (last, leader, last, leader), strict=True):
            assert off_heading_deg(drone, watched.points[round(2 * driven_m)]) < 16
            assert np.linalg.norm((network.points - drone.position)[:, :2], axis=1).min() < 0.6  # over a lane
            assert np.linalg.norm(drone.velocity) == pytest.approx(7.0)
    driven = leader.points[:200:10]
    passing_m = [np.linalg.norm(r.points[:, None] - driven, axis=2).min() for r in plan.routes[3:]]
    assert max(passing_m) < 30


def test_a_route_that_meets_itself_within_the_convoy_is_no_route(network):
    rng = np.random.default_rng(0)
    walk = network.random_walk(int(network.open_road[0]), 2000, rng)
    end = next(n for n, node in enumerate(walk) if node in walk[:n])
    loop = Route(network, walk[walk.index(walk[end]) : end + 1])
    assert _comes_back(loop, loop.length_m + 5) and not _comes_back(loop, 100)


def test_a_car_of_a_convoy_slows_down_for_one_that_has_fallen_behind():
    assert convoy_limits_m_s(np.array([90.0, 85.0, 40.0])).tolist() == [math.inf, 2.0, math.inf]


@pytest.mark.parametrize("demand", [JUNCTION, ROUTE], ids=lambda demand: demand.scenario)
def test_the_drones_fly_over_what_is_as_high_as_they(network, demand):
    plan = plan_episode(
        network, lambda points, _: np.full(len(points), 41.0), demand._replace(other_cars=0), 1, 0
    )
    assert [drone.position[2] for drone in targets(plan, 3)] == pytest.approx([43.0] * 4)


def test_what_a_map_has_no_room_for_is_refused():
    road = LaneNetwork("road", (Path(__file__).parents[2] / "data" / "dead_end.xodr").read_text())
    for demand, message in (
        (JUNCTION, "no pavement for walkers; add --traffic 10 0"),
        (JUNCTION._replace(walkers=0), "no junction with room for 3 cars"),
        (ROUTE._replace(walkers=0), "found no route"),
        (Demand("route", 1, 0, 90, 0, 1.0, 20.0), r"room for about \d+ other cars, and not for 90"),
    ):
        with pytest.raises(ConfigError, match=message):
            plan_episode(road, open_sky, demand, 1, 0)


def test_a_drone_is_pulled_to_its_target_and_turns_the_short_way():
    drone = Motion(Pose((1.0, 5.0, 27.0), frames.quaternion_from_rpy(0.0, 0.0, 3.0)), (2.0, -1.0, 0.0))
    target = Target(np.array([2.0, 3.0, 30.0]), -3.0, np.array([2.0, -1.0, 0.0]))
    assert target.command(drone) == pytest.approx((3.2, -3.4, 3.6, 1.2 * (math.tau - 6.0)))


def test_at_a_junction_a_car_waits_only_for_those_whose_way_it_would_cross(network):
    def straight_on(x, y, heading):
        """From 6 m before the crossing at (50, -5), whose streets begin 12 m from its middle."""
        nodes = [network.nearest((50 + x, -5 + y, 0.0), heading)]
        for _ in range(45):
            turns = {
                n: abs(math.remainder(network.yaws_rad[next(iter(network.graph[n]))] - heading, math.tau))
                for n in network.graph[nodes[-1]]
            }
            nodes.append(min(turns, key=turns.get))
        assert network.junctions[nodes[0]] == NO_JUNCTION
        return Route(network, nodes)

    routes = [
        straight_on(-15, -1.75, 0.0),
        straight_on(15.4, 1.75, math.pi),
        straight_on(1.75, -16, math.pi / 2),
    ]
    positions, yaws_rad = np.array([r.points[0] for r in routes]), np.array([r.yaws_rad[0] for r in routes])
    cars = Bodies(
        np.arange(3), positions, yaws_rad, np.zeros((3, 2)), np.tile([2.3, 1.0], (3, 1)), np.zeros(3, bool)
    )
    throttles = BriskDrivers(network, routes, [6.0] * 3).control(cars, np.arange(3))[:, 0]
    assert (throttles > 0).tolist() == [True, True, False]


def test_walkers_who_meet_head_on_pass_each_other():
    positions, least_m = np.array([[-3.0, 2.0, 1.0], [4.0, 2.0, 1.0]]), math.inf
    for _ in range(160):
        positions[:, :2] += 0.05 * giving_way(positions, np.array([[1.5, 0.0], [-1.1, 0.0]]))
        least_m = min(least_m, least_apart_m(positions))
    assert least_m > 0.7 and positions[0, 0] > positions[1, 0] + 5
