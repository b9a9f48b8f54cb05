"""The environments of a training, as one vector environment of Stable-Baselines3."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from carla_air_ros.client.domains import users_domain


class ThreadedVecEnv(DummyVecEnv):
    """Environments that step at the same time. Each has its own process already, so threads are enough."""

    def __init__(self, makers: list[Callable[[], gymnasium.Env]]) -> None:
        super().__init__(makers)
        self._threads = ThreadPoolExecutor(len(makers))

    def _step_one(self, number: int) -> None:
        env = self.envs[number]
        observation, self.buf_rews[number], terminated, truncated, info = env.step(self.actions[number])
        self.buf_dones[number] = terminated or truncated
        self.buf_infos[number] = {**info, "TimeLimit.truncated": truncated and not terminated}
        if terminated or truncated:
            self.buf_infos[number]["terminal_observation"] = observation
            observation, self.reset_infos[number] = env.reset()
        self._save_obs(number, observation)

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        list(self._threads.map(self._step_one, range(self.num_envs)))
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), list(self.buf_infos)

    def close(self) -> None:
        super().close()
        self._threads.shutdown()


def vector_env(
    env_id: str, options: argparse.Namespace, wrap: Callable[[gymnasium.Env], gymnasium.Env], **keywords: Any
) -> ThreadedVecEnv:
    """One environment for each sandbox, or else one on the running bridge. Returns are logged unwrapped."""
    if options.sandbox:
        count, world = options.sandboxes, {"map": options.map, "rig": options.rig}
    else:
        count, world = 1, {"domain_id": users_domain(), "namespace": options.namespace}
    name = f"carla_air_ros.tasks:CarlaAir/{env_id}"
    return ThreadedVecEnv([lambda: wrap(Monitor(gymnasium.make(name, **world, **keywords)))] * count)
