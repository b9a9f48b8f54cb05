"""Checks an action in the user's process, where a wrong one does not end the episode."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces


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
