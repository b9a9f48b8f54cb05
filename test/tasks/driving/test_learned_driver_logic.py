"""The parts of the learned drivers that need no simulator."""

import math

import numpy as np
import pytest

from carla_air_ros.sandbox.scene import town
from carla_air_ros.tasks.driving import episodes, planner
from carla_air_ros.tasks.driving.driver_inputs import control_of, reinforcement_observation
from carla_air_ros.tasks.driving.learned_drivers import BlindDriver, Inputs
from carla_air_ros.tasks.driving.reward import Measurements, reward_of
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Command, RouteProgress


def test_the_reward_is_the_papers():
    before, after = Measurements(120.0, 5.0, 1000.0, 0.1, 0.5), Measurements(119.3, 7.5, 31000.0, 0.4, 0.45)
    paper = 1000 * (0.120 - 0.1193) + 0.05 * (27 - 18) - 0.00002 * 30000 - 2 * 0.3 - 2 * -0.05
    assert reward_of(before, after) == pytest.approx(paper)


def test_the_distance_to_the_goal_is_along_the_route_plus_the_way_onto_it():
    network = LaneNetwork("grid", town.opendrive())
    route = planner.plan(network, np.array([0.0, -6.75, 0.0]), 0.0, 30.0, -6.75)
    progress, goal_x = RouteProgress(route), route.points[-1, 0]
    for x, aside in ((3.1, 0.0), (3.3, -1.2), (14.0, 0.7), (25.0, 0.0), (goal_x + 3, 2.5)):
        progress.update(position := np.array([x, -6.75 + aside, 0.0]), 0.0)
        assert progress.distance_to_goal_m(position) == pytest.approx(abs(goal_x - x) + abs(aside), abs=0.01)


def test_junction_routes_are_short_and_have_every_command():
    network = LaneNetwork(town.NAME, town.opendrive())
    routes = [episodes.route_of(network, "junction", 0, number) for number in range(20)]
    assert all(40 <= route.length_m <= 70 and route.passages[0].first > 30 for route in routes)
    commands = {tuple(passage.command.value for passage in route.passages) for route in routes}
    assert commands == {("left",), ("right",), ("straight",)}


def test_an_action_becomes_one_pedal_and_no_throttle_above_30_km_h():
    assert control_of(0.25, 0.5, 8.3) == (0.5, 0.25, 0.0)
    assert control_of(-3.0, 0.5, 8.4) == (0.0, -1.0, 0.0)
    assert control_of(0.0, -0.75, 20.0) == (0.0, 0.0, 0.75)


def test_the_observation_has_the_older_frame_first_and_keeps_to_its_limits():
    older, newer = np.full((84, 84, 3), 1, np.uint8), np.full((84, 84, 3), 2, np.uint8)
    seen = reinforcement_observation(older, newer, -3.5, 1e6, 17.0, Command.LEFT)
    assert seen.pop("frames")[5, 7].tolist() == [1, 1, 1, 2, 2, 2]
    assert {key: value.tolist() for key, value in seen.items()} == {
        "speed": [-3.5],
        "distance": [1e4],
        "damage": [17.0],
        "command": [0, 0, 1, 0],
    }


@pytest.mark.parametrize(
    "command, turn_deg", [(Command.LEFT, 90), (Command.RIGHT, -90), (Command.STRAIGHT, 0)]
)
def test_the_blind_driver_makes_a_quarter_turn(command, turn_deg):
    """A bicycle of a Model 3's wheelbase, whose wheels turn by 55 degrees for a `steer` of 1."""
    driver, yaw_rad = BlindDriver(), 0.0
    for tick in range(1, 80):
        steer = driver.control(Inputs(tick * 10**8, 5.5, command)).steer
        yaw_rad -= 0.55 * math.tan(math.radians(55) * steer) / 2.9
    assert math.degrees(yaw_rad) == pytest.approx(turn_deg, abs=10)


def test_with_all_weathers_each_route_has_one_of_the_six():
    planned = episodes.schedule(["straight"], 8, ["all"], every_weather=False)
    assert [episode.number for episode in planned] == list(range(8))
    assert [episode.weather for episode in planned[3:7]] == [
        "WetNoon",
        "CloudyNoon",
        "SoftRainSunset",
        "ClearNoon",
    ]
