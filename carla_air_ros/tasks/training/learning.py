"""Runs an algorithm of Stable-Baselines3 with progress and checkpoints, and exports its policy."""

import argparse
import contextlib
import io
import pickle
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecEnv

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.training.export import export
from carla_air_ros.tasks.training.folder import TrainingFolder


class _MeanAction(torch.nn.Module):
    """An actor-critic policy without its critic and its exploration."""

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self.policy, self._spaces = model.policy, model.observation_space

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        policy = self.policy
        features = policy.pi_features_extractor(dict(zip(self._spaces, inputs, strict=True)))
        action = policy.action_net(policy.mlp_extractor.forward_actor(features))
        # A clamp to within 1. OpenCV 4.5.4 ignores the bounds of ONNX's own.
        return (action + 1.0).relu() - (action - 1.0).relu() - 1.0


def _figures(model: BaseAlgorithm) -> dict[str, float]:
    """Means over the last episodes."""
    series = {
        "return": [episode["r"] for episode in model.ep_info_buffer],
        "steps_per_episode": [episode["l"] for episode in model.ep_info_buffer],
        "share_of_successes": model.ep_success_buffer,
    }
    return {name: round(float(np.mean(values)), 3) for name, values in series.items() if len(values)}


def learn(
    algorithm: type[BaseAlgorithm],
    create: Callable[[VecEnv], BaseAlgorithm],
    envs: VecEnv,
    options: argparse.Namespace,
    folder: TrainingFolder,
    learning_rate_at: Callable[[int], float],
) -> None:
    """Resume or `create` an on-policy model, train it rollout by rollout, and export it.

    Its features extractor gets raw observations, so the model needs `normalize_images=False`.
    """
    torch.set_num_threads(1)  # further threads would spin on the cores that the simulators need
    with contextlib.closing(envs):
        model = create(envs) if folder.checkpoint is None else _load(algorithm, folder, envs)
        model.set_random_seed((options.seed * 1000 + model.num_timesteps) % 2**31)  # new episodes, if resumed
        model.set_logger(Logger(None, []))  # its own would leave a folder in /tmp for each rollout
        while model.num_timesteps < options.steps:
            # By the step and not by the share done, so that more --steps continue the same training.
            model.lr_schedule = ConstantSchedule(learning_rate_at(model.num_timesteps))
            model.learn(1, reset_num_timesteps=False)
            model.save(checkpoint := io.BytesIO())
            folder.save(model.num_timesteps, checkpoint.getvalue(), **_figures(model))
    example: Any = envs.observation_space.sample()
    export(_MeanAction(model), example, folder)


def _load(algorithm: type[BaseAlgorithm], folder: TrainingFolder, envs: VecEnv) -> BaseAlgorithm:
    try:
        return algorithm.load(folder.checkpoint, envs)
    except (ValueError, RuntimeError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise ConfigError(f"cannot resume from {folder.checkpoint}: {error}") from None
