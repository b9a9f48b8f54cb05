"""`train follow-car`: a drone's pilot, trained by PPO on `FollowCar-v0`."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from carla_air_ros.tasks.follow_car.rules import TOP_SPEEDS_M_S
from carla_air_ros.tasks.training.environments import vector_env
from carla_air_ros.tasks.training.folder import TrainingFolder
from carla_air_ros.tasks.training.learning import learn

_FRAME_SKIP, _EPISODE_STEPS, _ROLLOUT_STEPS = 2, 200, 128
_LOOK_AHEAD_S = 0.8
# Each feature is tanh(number / scale). These are the key, the number's index and the scale, axis by axis.
_FEATURES = [
    (key, first + axis, share * top_m_s)
    for axis, top_m_s in enumerate(TOP_SPEEDS_M_S)
    for key, first, share in (("relative", 0, 0.5), ("relative", 3, 0.7), ("car", 3, 1.0))
]


class PilotFeatures(BaseFeaturesExtractor):
    """The way to the viewpoint, its rate of change and the car's velocity, each squashed to within 1.

    A fixed matrix picks them. Slices would drop the unused inputs from the ONNX file.
    """

    def __init__(self, space: gymnasium.spaces.Dict) -> None:
        super().__init__(space, len(_FEATURES))
        numbers = [(key, index) for key in space for index in range(gymnasium.spaces.flatdim(space[key]))]
        rows = [[(number == (key, index)) / scale for number in numbers] for key, index, scale in _FEATURES]
        self._keys = list(space)
        self.register_buffer("matrix", torch.tensor(rows))
        self.register_buffer("bias", torch.zeros(len(rows)))

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        numbers = torch.cat([observation[key].flatten(1) for key in self._keys], 1)
        return torch.tanh(nn.functional.linear(numbers, self.matrix, self.bias))


class AxisNetworks(nn.Module):
    """A small network for each axis, from its three features to its part of the action.

    East and north share one, and none has a bias, so what is learnt in one direction holds in all four.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sideways, self.upwards = (
            nn.Sequential(nn.Linear(3, 16, bias=False), nn.Tanh(), nn.Linear(16, 1, bias=False))
            for _ in range(2)
        )
        for network in (self.sideways, self.upwards):
            nn.init.zeros_(network[-1].weight)  # it starts by hovering

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        level, up = features.split([6, 3], 1)
        # One call for both axes, since OpenCV 4.5 cannot read weights that are used twice.
        return torch.cat([self.sideways(level.reshape(-1, 3)).reshape(-1, 2), self.upwards(up)], 1)


class PilotPolicy(MultiInputActorCriticPolicy):
    """An actor-critic policy whose actor is `AxisNetworks`."""

    def _build(self, lr_schedule: Callable[[float], float]) -> None:
        super()._build(lr_schedule)
        self.action_net = AxisNetworks()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)


class ShapedReward(gymnasium.Wrapper):
    """The task's reward for one tick, plus each metre by which the step has brought the viewpoint nearer.

    That distance is the one of a moment later, if both velocities last. So an action earns its effect at
    once, and also where the viewpoint is too far away for any reward.
    """

    @staticmethod
    def _distance_m(observation: dict[str, np.ndarray]) -> float:
        east_m, north_m, up_m = observation["relative"][:3] + _LOOK_AHEAD_S * observation["relative"][3:]
        return math.hypot(east_m, north_m) + abs(float(up_m))

    def reset(self, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**keywords)
        self._last_m = self._distance_m(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before_m, self._last_m = self._last_m, self._distance_m(observation)
        shaped = float(reward) / _FRAME_SKIP + before_m - self._last_m
        return observation, shaped, terminated, truncated, info


def _create(envs: VecEnv, seed: int) -> PPO:
    network = {
        "features_extractor_class": PilotFeatures,
        "net_arch": {"pi": [], "vf": [64, 64]},
        "log_std_init": math.log(0.3),
    }
    return PPO(
        PilotPolicy,
        envs,
        n_steps=_ROLLOUT_STEPS // envs.num_envs,
        batch_size=_ROLLOUT_STEPS // 2,
        gamma=0.8,  # the shaped reward needs no long horizon, and a short one has less noise
        gae_lambda=0.2,
        clip_range=0.4,
        policy_kwargs=network,
        seed=seed,
    )


def _learning_rate(step: int) -> float:
    return 8e-3 * max(0.5 ** (step / 3000), 0.05)


def train(options: argparse.Namespace, folder: TrainingFolder) -> None:
    # The features leave the other cars out, so they would only cost time.
    world = {"traffic": 0} if options.sandbox else {}
    timing = {"frame_skip": _FRAME_SKIP, "max_episode_steps": _EPISODE_STEPS}
    envs = vector_env("FollowCar-v0", options, ShapedReward, **world, **timing)
    learn(PPO, lambda envs: _create(envs, options.seed), envs, options, folder, _learning_rate)
