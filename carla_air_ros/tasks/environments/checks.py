"""Checks what goes into a task, and what comes out of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from carla_air_ros.tasks.environments.process import TaskError


def checked_action(space: spaces.Space, action: Any) -> Any:
    """The action, with the numbers of each `Box` as an array of floats within the bounds."""
    if isinstance(space, spaces.Box):
        values = np.asarray(action, float)
        if values.shape != space.shape or not all(map(math.isfinite, values.ravel().tolist())):
            raise ValueError(
                f"an action is an array of finite numbers of shape {space.shape}, not {action!r}"
            )
        return np.minimum(np.maximum(values, space.low), space.high)
    if isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or set(action) != set(space):
            raise ValueError(f"an action is a dict with the keys {', '.join(space)}, not {action!r}")
        return {key: checked_action(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Discrete) and action not in space:
        raise ValueError(f"an action is a member of {space}, not {action!r}")
    return action


def checked_observation(space: spaces.Space, observation: Any, name: str = "the observation") -> Any:
    """The observation, if each `Box` has its shape and no NaN. A trainer would learn from a NaN silently."""
    if isinstance(space, spaces.Box):
        values = np.asarray(observation)
        if values.shape != space.shape or values.dtype.kind not in "biuf":
            raise TaskError(f"{name} must be numbers of shape {space.shape}, not {observation!r:.200}")
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise TaskError(f"{name} contains NaN: {observation!r:.200}")
    elif isinstance(space, spaces.Dict):
        if not isinstance(observation, Mapping) or observation.keys() != space.spaces.keys():
            raise TaskError(f"{name} must be a dict with the keys {', '.join(space)}")
        for key, part in space.spaces.items():
            checked_observation(part, observation[key], f"{name}'s {key}")
    return observation


def checked_evaluation(evaluation: Any) -> tuple[float, bool, bool, dict[str, Any]]:
    if not isinstance(evaluation, tuple) or len(evaluation) != 4:
        raise TaskError(f"evaluate must return an Evaluation(reward, ...), not {evaluation!r:.200}")
    reward, terminated, truncated, info = evaluation
    try:
        number = float(reward)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise TaskError(f"the reward must be one finite number, not {reward!r:.200}")
    return number, bool(terminated), bool(truncated), info or {}
