"""Fits the network to batches of examples, on a GPU if there is one."""

import io
import math
import pickle
from pathlib import Path

import numpy as np
import torch

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.driving.driver_inputs import COMMANDS
from carla_air_ros.tasks.training.imitation.examples import Examples
from carla_air_ros.tasks.training.imitation.network import BranchedDriver

_LEARNING_RATE, _WARM_UP_SHARE, _WEIGHT_DECAY = 2e-3, 0.03, 0.05
LOSS_WEIGHTS = np.array([1.0, 0.06, 0.1, 0.5])  # in the order of `Learner.errors`


class Learner:
    """The network and its optimizer."""

    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(1)  # a second thread gains little with so small a network, and spins under load
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        # Where the processor lacks bfloat16, it is much slower than float32.
        abilities: dict = getattr(torch.cpu, "get_capabilities", dict)()  # an older PyTorch cannot tell
        self._is_halved = self._device.type == "cpu" and abilities.get("avx512_bf16", False)
        self.network = BranchedDriver().to(self._device, memory_format=torch.channels_last)
        self._optimizer = torch.optim.AdamW(self.network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        self._weights = torch.tensor(LOSS_WEIGHTS, dtype=torch.float32, device=self._device)

    def _errors(self, batch: Examples) -> torch.Tensor:
        images, *columns, obstacles = (torch.from_numpy(column).to(self._device) for column in batch)
        speeds, branches, steers, pushes, wanted = (column[:, None] for column in columns)
        with torch.autocast("cpu", torch.bfloat16, self._is_halved):
            pixels = images.permute(0, 3, 1, 2).to(torch.bfloat16 if self._is_halved else torch.float32)
            cells = self.network.cells(pixels)
            features, logits = self.network.summary(cells), self.network.obstacles(cells)
        commands = torch.nn.functional.one_hot(branches[:, 0], len(COMMANDS)).float()
        # The pedals learn from the teacher's wanted speed. From the network's own they would learn inertia.
        found = [*self.network.decide(features.float(), speeds, commands), self.network.push(wanted, speeds)]
        errors = (torch.cat(found, 1) - torch.cat([steers, wanted, pushes], 1)).abs().mean(0)
        entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), obstacles.float())
        return torch.cat([errors, entropy[None]])

    def learn(self, batch: Examples, share_done: float) -> float:
        """Make one step, and return its loss. The learning rate rises briefly, and then falls to 0."""
        factor = min(share_done / _WARM_UP_SHARE, 1.0) * (1 + math.cos(math.pi * share_done)) / 2
        self._optimizer.param_groups[0]["lr"] = _LEARNING_RATE * factor
        self.network.train()
        loss = self._errors(batch) @ self._weights
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()

    def errors(self, batch: Examples) -> np.ndarray:
        """The mean absolute errors of steer, wanted speed in m/s and push, and the grid's cross-entropy."""
        self.network.eval()
        with torch.no_grad():
            return self._errors(batch).cpu().numpy()

    def checkpoint(self) -> bytes:
        torch.save([self.network.state_dict(), self._optimizer.state_dict()], file := io.BytesIO())
        return file.getvalue()

    def resume(self, path: Path) -> None:
        try:
            network, optimizer = torch.load(path, self._device, weights_only=True)
            self.network.load_state_dict(network)
            self._optimizer.load_state_dict(optimizer)
        except (OSError, EOFError, TypeError, ValueError, RuntimeError, pickle.UnpicklingError) as error:
            raise ConfigError(f"cannot resume from {path}: {error}") from None
