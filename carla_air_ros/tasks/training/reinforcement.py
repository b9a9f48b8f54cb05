"""`train reinforcement`: the CARLA paper's actor-critic driver, trained by PPO on `Drive-v0`."""

import argparse

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from carla_air_ros.tasks.driving.driver_inputs import COMMANDS
from carla_air_ros.tasks.training.environments import vector_env
from carla_air_ros.tasks.training.folder import TrainingFolder
from carla_air_ros.tasks.training.learning import learn

_ROLLOUT_STEPS = 2048
_REWARD_SCALE = 0.1  # brings the values near 1
_SCALES = {"speed": 0.1, "distance": 0.005, "damage": 1e-5}


class DriverFeatures(BaseFeaturesExtractor):
    """The paper's two input modules: convolutions for the frames, and a dense layer for the measurements."""

    def __init__(self, space: gymnasium.spaces.Dict) -> None:
        super().__init__(space, 256 + 64)
        self.frames = nn.Sequential(
            *(nn.Conv2d(6, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 7 * 7, 256), nn.ReLU()),
        )
        self.measurements = nn.Sequential(nn.Linear(len(_SCALES) + len(COMMANDS), 64), nn.ReLU())

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        numbers = [observation[key] * scale for key, scale in _SCALES.items()]
        measured = self.measurements(torch.cat([*numbers, observation["command"] * 2.0], 1))
        return torch.cat([self.frames(observation["frames"] * (1 / 64) - 1.25), measured], 1)


def _create(envs: VecEnv, seed: int) -> PPO:
    network = {
        "features_extractor_class": DriverFeatures,
        "normalize_images": False,
        "net_arch": [128],
        "activation_fn": nn.ReLU,
    }
    model = PPO(
        "MultiInputPolicy",
        envs,
        n_steps=_ROLLOUT_STEPS // envs.num_envs,
        batch_size=128,
        n_epochs=4,
        gamma=0.96,
        gae_lambda=0.9,
        target_kl=0.05,
        policy_kwargs=network,
        seed=seed,
    )
    # A car that brakes as often as it accelerates never leaves its start. Steering needs finer trials.
    model.policy.action_net.bias.data[1] = 0.6
    model.policy.log_std.data[:] = torch.tensor([0.2, 0.4]).log()
    return model


def _learning_rate(step: int) -> float:
    return 3e-4 * max(0.5 ** (step / 200_000), 0.1)


def train(options: argparse.Namespace, folder: TrainingFolder) -> None:
    def scaled(env: gymnasium.Env) -> gymnasium.Env:
        return gymnasium.wrappers.TransformReward(env, lambda reward: _REWARD_SCALE * float(reward))

    # A straight route teaches nothing that these do not.
    envs = vector_env("Drive-v0", options, scaled, routes=("one-turn", "navigation"))
    learn(PPO, lambda envs: _create(envs, options.seed), envs, options, folder, _learning_rate)
