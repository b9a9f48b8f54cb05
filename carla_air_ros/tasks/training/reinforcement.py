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
_SKY_ROWS, _BRANCH_WIDTH = 16, 64
# Most steps of a long route are straight, and teach little.
_ROUTES = (*["junction"] * 10, "one-turn", "navigation")
_SCALES = {"speed": 0.1, "distance": 0.005, "damage": 1e-5}


class DriverFeatures(BaseFeaturesExtractor):
    """Convolutions for the frames and a dense layer for the measurements, as in the paper, and then branches.

    The command switches on one branch. As a mere input it gets ignored, and the car always turns right.
    """

    def __init__(self, space: gymnasium.spaces.Dict) -> None:
        super().__init__(space, _BRANCH_WIDTH * (1 + len(COMMANDS)) + len(COMMANDS))
        self.frames = nn.Sequential(
            *(nn.Conv2d(6, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 5 * 7, 192), nn.ReLU()),
        )
        self.measurements = nn.Sequential(nn.Linear(len(_SCALES), 32), nn.ReLU())
        self.common = nn.Sequential(nn.Linear(192 + 32, _BRANCH_WIDTH), nn.ReLU())
        self.branches = nn.Sequential(nn.Linear(192 + 32, _BRANCH_WIDTH * len(COMMANDS)), nn.ReLU())
        self.register_buffer("_switches", torch.eye(len(COMMANDS)).repeat_interleave(_BRANCH_WIDTH, 1))

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        frames, command = observation["frames"][:, :, _SKY_ROWS:] * (1 / 64) - 1.25, observation["command"]
        numbers = torch.cat([observation[key] * scale for key, scale in _SCALES.items()], 1)
        seen = torch.cat([self.frames(frames) * 0.5, self.measurements(numbers)], 1)
        return torch.cat([self.common(seen), self.branches(seen) * (command @ self._switches), command], 1)


def _create(envs: VecEnv, seed: int) -> PPO:
    network = {
        "features_extractor_class": DriverFeatures,
        "normalize_images": False,
        "net_arch": {"pi": [], "vf": [128]},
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

    envs = vector_env("Drive-v0", options, scaled, routes=_ROUTES)
    learn(PPO, lambda envs: _create(envs, options.seed), envs, options, folder, _learning_rate)
