"""Runs a trained policy. OpenCV reads ONNX, so this needs neither PyTorch nor a further library."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from carla_air_ros.errors import ConfigError

SHIPPED = ("imitation", "reinforcement", "follow-car")
MOST_BYTES = 500_000_000


class Policy:
    """A policy in an ONNX file. It maps one observation, a dict of arrays, to one action.

    `source` is a file, or the name of a shipped policy. The shipped ones were trained on the sandbox only.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.path = (
            Path(__file__).with_name(f"{source}.onnx") if source in SHIPPED else Path(source).expanduser()
        )
        try:
            with self.path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
            if not 0 < len(data) <= MOST_BYTES:
                raise ConfigError(f"{self.path} is empty, or over the limit of {MOST_BYTES // 10**6} MB")
            self._network = cv2.dnn.readNetFromONNX(np.frombuffer(data, np.uint8))
        except OSError as error:
            names = "" if self.path.suffix else f". The shipped policies are {', '.join(SHIPPED)}."
            raise ConfigError(f"cannot read the policy {self.path}: {error.strerror}{names}") from None
        except cv2.error as error:
            raise ConfigError(f"{self.path} is not an ONNX file that OpenCV can read: {error.err}") from None
        self.sha256 = hashlib.sha256(data).hexdigest()

    def __call__(self, observation: Mapping[str, np.ndarray], size: int | None = None) -> np.ndarray:
        """The action. With `size`, it raises unless the action is that many finite numbers."""
        if not isinstance(observation, Mapping):
            raise ConfigError(f"an observation is a dict of arrays, not a {type(observation).__name__}")
        inputs = network_inputs(observation)
        for name, value in inputs.items():
            if not np.isfinite(value).all():  # a network can turn NaN into full speed
                raise ConfigError(f"the observation's {name} contains NaN or infinity")
        try:
            for name, value in inputs.items():
                self._network.setInput(value, name)
            action = self._network.forward().ravel().copy()
        except cv2.error as error:
            shapes = ", ".join(str(np.shape(value)) for value in observation.values())
            raise ConfigError(
                f"{self.path} is not a policy for the inputs {', '.join(observation)} with the shapes "
                f"{shapes}. A policy takes one observation at a time. OpenCV says: {error.err}"
            ) from None
        if size is not None and (action.size != size or not np.isfinite(action).all()):
            raise ConfigError(f"{self.path} gives {action[:10]}, and not an action of {size} finite numbers")
        return action


def network_inputs(observation: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each array as a batch of one, in float32. An image gets its channels first, and the rest is flat."""
    return {
        name: np.ascontiguousarray(
            value.transpose(2, 0, 1) if value.ndim == 3 else value.ravel(), np.float32
        )[None]
        for name, value in zip(observation, map(np.asarray, observation.values()), strict=True)
    }
