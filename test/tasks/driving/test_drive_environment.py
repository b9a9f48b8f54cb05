"""`CarlaAir/Drive-v0` as a user makes it. The truth is what CARLA's own client sees."""

import math

import carla
import numpy as np
import pytest

from carla_air_ros.errors import ConfigError

gymnasium = pytest.importorskip("gymnasium")
ID = "carla_air_ros.tasks:CarlaAir/Drive-v0"


@pytest.fixture(scope="module")
def env(running):
    weather = str(running.world.get_weather())
    with gymnasium.make(ID, domain_id=running.domain_id, routes="straight", weathers="ClearSunset") as made:
        yield made
    running.ros.wait(lambda: not running.world.get_actors().filter("sensor.*"))
    running.ros.wait(lambda: str(running.world.get_weather()) == weather)


def drive(env, action, most_steps=400):
    """The results of each step until the episode ends."""
    steps = []
    while len(steps) < most_steps and not (steps and any(steps[-1][2:4])):
        steps.append(env.step(action))
    return steps


def test_gymnasiums_own_check_passes(env):
    from gymnasium.utils.env_checker import check_env

    check_env(env.unwrapped)


def test_stable_baselines_own_check_passes(env):
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(env.unwrapped)


def test_a_straight_drive_earns_its_metres_and_its_speed_and_ends_at_the_goal(env, running):
    first, start_info = env.reset(seed=3)
    running.catch_up()
    start = running.ego.get_location()
    assert (
        running.world.get_weather().sun_altitude_angle
        == carla.WeatherParameters.ClearSunset.sun_altitude_angle
    )
    assert first["distance"][0] == pytest.approx(start_info["route_m"], abs=0.05)
    steps = drive(env, (0.0, 0.7))
    running.catch_up()
    last, _, terminated, truncated, info = steps[-1]
    driven_m, speed_m_s = running.ego.get_location().distance_2d(start), running.ego.get_velocity().length()
    assert terminated and not truncated and info["is_success"] and 1 < last["distance"][0] <= 2
    assert driven_m == pytest.approx(start_info["route_m"] - last["distance"][0], abs=0.1)
    assert last["speed"][0] == pytest.approx(speed_m_s, abs=1e-3) and 3.6 * speed_m_s == pytest.approx(
        30, abs=2
    )
    # The paper's formula, in its own units.
    expected = 1000 * (driven_m / 1000) + 0.05 * (3.6 * speed_m_s)
    assert sum(step[1] for step in steps) == pytest.approx(expected, abs=0.1)
    before = steps[-2][0]["frames"]
    assert np.array_equal(last["frames"][..., :3], before[..., 3:]) and not np.array_equal(
        last["frames"], before
    )
    assert np.array_equal(first["frames"][..., :3], first["frames"][..., 3:])
    red, _, blue = first["frames"][0, 42, :3].astype(int)
    assert blue > red + 20  # the sky


def test_steering_left_meets_the_opposite_lane_and_right_the_pavement_and_then_a_crash_ends_it(env, running):
    for steer, key in ((-0.04, "opposite_lane_share"), (0.04, "pavement_share")):
        env.reset(seed=3)
        steps = drive(env, (steer, 1.0))
        infos = [step[4] for step in steps]
        first = next(info for info in infos if info["opposite_lane_share"] or info["pavement_share"])
        assert first[key] > 0 and steps[-1][2] and not infos[-1]["is_success"]
    running.catch_up()
    damage_n_s = steps[-1][0]["damage"][0]
    assert infos[-1]["collided"] and not steps[-2][0]["damage"].any()
    assert 0 < damage_n_s < 2 * running.ego.get_physics_control().mass * infos[-2]["speed_m_s"]


def test_a_car_that_brakes_runs_out_of_time_and_a_seed_repeats_its_start(env):
    first, info = env.reset(seed=4)
    steps = drive(env, (0.0, -1.0), 1000)
    assert steps[-1][2:4] == (False, True) and len(steps) == math.ceil(info["route_m"] / (10 / 3.6) / 0.1)
    assert env.reset(seed=5)[1] != info
    again, same_info = env.reset(seed=4)
    assert same_info == info and np.mean(again["frames"] != first["frames"]) < 0.01


@pytest.mark.parametrize(
    "options, cause",
    [({"routes": ["left"]}, "routes must be"), ({"weathers": ()}, "ClearNoon"), ({"cars": 101}, "0 to 100")],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ConfigError, match=cause):
        gymnasium.make(ID, **options)
