"""`Land-v0` and the cooperative landing as a user makes them. The truth is what CARLA's own client sees."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

from carla_air_ros.tasks.landing.cooperative import CooperativeLanding
from carla_air_ros.tasks.landing.environment import Land
from carla_air_ros.tasks.landing.pilot import ScriptedPilot
from support.system import System, true_matrix

ID = "carla_air_ros.tasks:CarlaAir/Land-v0"


@pytest.fixture(scope="module")
def system():
    with System(Land.rig["objects"], {"ClockSpeed": 100}, lockstep=True) as system:
        yield system


def episode(env, policy, seed):
    """The return, and the last observation and `info`. It must terminate."""
    observation, total = env.reset(seed=seed)[0], 0.0
    while True:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total += reward
        assert not truncated and observation in env.observation_space
        if terminated:
            return total, observation, info


def drone_in_pad(system):
    system.catch_up()
    truck, (drone,) = system.actor(), system.world.get_actors().filter("airsim.drone")
    box = truck.bounding_box
    top = (box.location.x, -box.location.y, box.location.z + box.extent.z)
    return (np.linalg.inv(true_matrix(truck)) @ true_matrix(drone))[:3, 3] - top


class TestLand:
    @pytest.fixture(scope="class")
    @classmethod
    def env(cls, system):
        with gymnasium.make(ID, domain_id=system.domain_id) as env:
            yield env

    def test_gymnasiums_own_check_passes(self, env):
        check_env(env.unwrapped)

    def test_stable_baselines_own_check_passes(self, env):
        pytest.importorskip("stable_baselines3.common.env_checker").check_env(env, warn=False)

    def test_the_scripted_pilot_lands_and_the_seed_then_gives_its_start_again(self, env, system):
        first = env.reset(seed=1)[0]
        assert drone_in_pad(system) == pytest.approx((-6, 0, 8), abs=0.1)
        total, last, info = episode(env, ScriptedPilot(), 1)
        assert info["is_success"] and info["tracked"] and total == pytest.approx(60, abs=0.5)
        assert np.abs(drone_in_pad(system)).max() < 0.3 and np.abs(last["relative"][:3]).max() < 0.3
        assert system.actor().get_velocity().length() == pytest.approx(4, abs=0.3)
        again = env.reset(seed=1)[0]
        for key in first:
            assert again[key] == pytest.approx(first[key], abs=0.1), key
        assert np.abs(env.reset(seed=2)[0]["pad"] - first["pad"]).max() > 5

    def test_a_hard_landing_is_a_collision(self, env):
        pilot = ScriptedPilot()

        def reckless(observation):
            is_over_pad = np.hypot(*observation["relative"][:2]) < 1
            return (*pilot(observation)[:2], -1.0 * is_over_pad)

        total, _, info = episode(env, reckless, 1)
        assert info["contact"] and info["collided"] and not info["is_success"] and total < -35


class TestCooperativeLanding:
    @pytest.fixture(scope="class")
    @classmethod
    def env(cls, system):
        env = CooperativeLanding(domain_id=system.domain_id, frame_skip=2)
        yield env
        env.close()

    def run(self, env, pilot, car_action):
        observations, _ = env.reset(seed=3)
        while env.agents:
            actions = {"drone": pilot(observations["drone"]), "car": [car_action]}
            observations, rewards, terminations, _, infos = env.step(actions)
            assert all(observations[agent] in env.observation_space(agent) for agent in actions)
            assert rewards["car"] == rewards["drone"]
        assert terminations == {"drone": True, "car": True}
        return observations, infos["car"]

    def test_pettingzoos_own_check_passes(self, env):
        parallel_api_test(env, num_cycles=10)

    def test_the_pilot_lands_on_a_truck_that_slows_down(self, env, system):
        observations, info = self.run(env, ScriptedPilot(0.1), -0.75)
        assert info["is_success"] and np.abs(drone_in_pad(system)).max() < 0.3
        assert system.actor().get_velocity().length() == pytest.approx(2.5, abs=0.3)
        assert observations["car"]["route"][0] == pytest.approx(5, abs=1)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step({"drone": (0, 0, 0), "car": (0,)})

    def test_a_fast_truck_loses_a_drone_that_hovers(self, env):
        observations, info = self.run(env, lambda _: (0, 0, 0), 1.0)
        assert info["lost"] and not info["is_success"] and not info["contact"]
        assert np.hypot(*observations["car"]["pad"][3:5]) == pytest.approx(6, abs=0.5)


def test_the_cameras_are_the_authors_two(system):
    with gymnasium.make(ID, domain_id=system.domain_id, camera=(64, 36)) as env:
        observation = env.reset(seed=1)[0]
        assert observation in env.observation_space and observation["forward"].shape == (36, 64, 3)
        system.catch_up()
        cameras = system.world.get_actors().filter("sensor.camera.rgb")
        looks_up = sorted(true_matrix(camera)[2, 0] for camera in cameras)
        assert looks_up == pytest.approx([-1, -0.5], abs=0.02)
        assert (observation["forward"] != observation["downward"]).any()
