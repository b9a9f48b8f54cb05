"""The base class of the environments, under the task of examples/own_environment.py."""

import runpy
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.environments import Evaluation, SimulationEnv, TaskError
from carla_air_ros.tasks.environments.checks import checked_action, checked_evaluation, checked_observation

ROOT = Path(__file__).parents[3]
FRAME_SKIP, PAINT = 3, (200, 40, 10)


@pytest.fixture(scope="module")
def task():
    """The example's task, which also reports its clock. A local class reaches the worker by value."""

    class Probed(runpy.run_path(str(ROOT / "examples" / "own_environment.py"))["StopAtLine"]):
        step_s = 0.04

        def start(self, options):
            super().start(options)
            self.options, self.acts = options, 0

        def on_started(self):
            self.began_ns = self.sim.time_ns
            return {"cars": self.sim.car_names()}

        def act(self, action):
            super().act(action)
            self.acts, self.action = self.acts + 1, action.tolist()

        def evaluate(self):
            if "divisor" in self.options:
                return 1 / self.options["divisor"]
            if "reward" in self.options:
                return self.options["reward"], False, False, {"sim": self.sim}
            info = {"time_s": (self.sim.time_ns - self.began_ns) / 1e9, "action": self.action}
            return 10**self.acts, False, self.acts == self.options.get("last_tick"), info

        def observe(self):
            return self.options.get("observation", super().observe())

    yield Probed
    del gymnasium.registry["StopAtLine-v0"]


@pytest.fixture(scope="module")
def env(task):
    car = {**task.rig["objects"][0], "id": "red_car", "color": ",".join(map(str, PAINT))}
    with task(rig={"objects": [car]}, frame_skip=FRAME_SKIP, render_mode="rgb_array") as env:
        yield env


def test_the_rig_is_the_callers_and_the_picture_shows_its_car(env):
    assert env.reset(seed=0)[1] == {"cars": ["red_car"]}
    picture = env.render()
    assert picture.shape == (360, 640, 3) and picture.dtype == np.uint8
    # The car's roof, seen from 16 m behind and 10 m above by a camera that looks 15° down.
    camera = frames.Pose((-16, 0, 10), frames.quaternion_from_rpy(0, np.radians(15), 0))
    ahead, _, up = frames.relative(camera, frames.Pose((0, 0, 1.35))).position
    seen = picture[round(180 - 320 / np.tan(np.radians(50)) * up / ahead), 320].astype(float)
    assert seen / seen.sum() == pytest.approx(np.divide(PAINT, sum(PAINT)), abs=0.1)
    assert env.metadata["render_fps"] == pytest.approx(1 / 0.12)


def test_a_step_repeats_its_clipped_action_sums_the_rewards_and_stops_at_the_episodes_end(env):
    assert env.reset(options={"line_m": 11.0, "last_tick": 5})[0] == pytest.approx((11, 0), abs=0.01)
    _, reward, _, truncated, info = env.step([7])
    assert (reward, truncated) == (1110, False) and info == {"time_s": pytest.approx(0.12), "action": [1]}
    env.render()  # which makes no tick
    _, reward, _, truncated, info = env.step([0.5])
    assert (reward, truncated) == (110_000, True) and info["time_s"] == pytest.approx(0.2)


def test_a_seed_repeats_its_episodes_whatever_came_before(env):
    def episode(seed, pedal=0.7):
        return np.array([env.reset(seed=seed)[0], *(env.step([pedal])[0] for _ in range(10))])

    first, second, other = episode(4), episode(None), episode(5, pedal=1.0)
    assert episode(4) == pytest.approx(first, abs=0.01) and episode(None) == pytest.approx(second, abs=0.01)
    assert len({round(float(each[0, 0]), 1) for each in (first, second, other)}) == 3
    assert first[-1, 1] > 1 and first[0, 0] - first[-1, 0] > 0.5


def test_an_error_in_the_task_shows_its_traceback_and_the_next_reset_starts_afresh(env):
    env.reset(options={"divisor": 0})
    with pytest.raises(TaskError, match=r"(?s)line \d+, in evaluate\n.*ZeroDivisionError: division by zero"):
        env.step([0])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
    env.reset()
    assert env.step([0])[1] == 1110


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"observation": [1.0, np.nan]}, "^the observation contains NaN"),
        ({"reward": np.inf}, "^the reward must be one finite number, not inf"),
        ({"reward": 1.0}, "^the observation and info must be plain data"),
    ],
)
def test_a_wrong_result_of_the_task_does_not_reach_the_trainer(env, options, cause):
    with pytest.raises(TaskError, match=cause):
        env.reset(options=options)
        env.step([0])


@pytest.mark.long
def test_gymnasiums_own_check_passes_with_its_check_of_rendering(task):
    with gymnasium.make("StopAtLine-v0") as env:
        check_env(env.unwrapped)


def test_mistakes_in_a_subclass_are_named_before_anything_starts(task):
    class Unfinished(SimulationEnv):
        def start(self, options): ...

    class Orphan(task):
        def __init__(self): ...

    with pytest.raises(TypeError, match="act.*evaluate.*observe"):
        Unfinished()
    with pytest.raises(ConfigError, match=r"Orphan.__init__ must call super\(\).__init__\(\)"):
        Orphan().reset()
    with pytest.raises(AttributeError, match="use it in set_up"):
        task().sim.car()
    (spaceless := task()).action_space = None
    with pytest.raises(ConfigError, match="must set action_space"):
        spaceless.reset()
    (locked := task()).lock = threading.Lock()
    with pytest.raises(ConfigError, match="Probed cannot be copied .*lock.* in set_up"):
        locked.reset()


@pytest.mark.parametrize(
    "options, error, cause",
    [
        ({"frame_skip": 0}, ConfigError, "frame_skip must be a whole number from 1"),
        ({"traffic_walkers": 1.5}, ConfigError, "traffic_walkers must be a whole number"),
        ({"domain_id": 3, "rig": "empty"}, ConfigError, "leave out rig"),
        ({"render_mode": "human"}, TypeError, "'rgb_array' or None"),
    ],
)
def test_bad_options_are_named(task, options, error, cause):
    with pytest.raises(error, match=cause):
        task(**options)


def test_each_part_of_an_action_is_checked():
    space = Dict(gear=Discrete(3), pedals=Box(np.float32([-1, 0]), np.float32([2, 3])))
    action = checked_action(space, {"gear": np.int64(2), "pedals": (-5, 2.5)})
    assert action["gear"] == 2 and action["pedals"].tolist() == [-1, 2.5]
    for wrong, cause in (
        ({"gear": 3, "pedals": (0, 0)}, r"member of Discrete\(3\)"),
        ({"gear": 0, "pedals": (0, np.inf)}, "finite numbers"),
        ({"gear": 0}, "keys gear, pedals"),
    ):
        with pytest.raises(ValueError, match=cause):
            checked_action(space, wrong)


def test_each_part_of_an_observation_is_checked():
    space = Dict(gear=Discrete(3), ranges=Box(0, np.inf, (2,)))
    assert checked_observation(space, good := {"ranges": [np.inf, 4], "gear": 1}) is good
    for wrong, cause in (
        ({"gear": 0, "ranges": [1, 2, 3]}, r"observation's ranges must be numbers of shape \(2,\)"),
        ({"gear": 0, "ranges": [1, None]}, "must be numbers"),
        ({"gear": 0, "ranges": [1, np.nan]}, "contains NaN"),
        (None, "keys gear, ranges"),
    ):
        with pytest.raises(TaskError, match=cause):
            checked_observation(space, wrong)


def test_an_evaluation_has_one_finite_reward():
    assert checked_evaluation(Evaluation(np.float32(1.5), truncated=np.True_)) == (1.5, False, True, {})
    for wrong, cause in ((1.5, "must return an Evaluation"), (Evaluation(np.ones(3)), "one finite number")):
        with pytest.raises(TaskError, match=cause):
            checked_evaluation(wrong)


def test_the_users_process_imports_no_ros():
    modules = ("environments", "follow_car.environment", "landing.cooperative", "landing.pilot")
    imports = "; ".join(f"import carla_air_ros.tasks.{module}" for module in modules)
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['rclpy'] = None; {imports}"], check=True)
