"""The branched network of conditional imitation learning, in operators that OpenCV 4.5 can run."""

import torch
from torch import nn

from carla_air_ros.tasks.driving.driver_inputs import COMMANDS
from carla_air_ros.tasks.training.imitation.examples import SKY_ROWS

_FEATURES, _BRANCH_WIDTH, _HEAD_WIDTH = 192, 96, 32
_SPEED_SCALE_M_S, _DROPOUT = 4.0, 0.2


def _convolution(inputs: int, outputs: int, size: int, stride: int, padding: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _head(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, _HEAD_WIDTH), nn.ReLU(), nn.Linear(_HEAD_WIDTH, 1))


class _Branch(nn.Module):
    """What one command makes of an image: the steering, and the speed to drive at."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(_FEATURES, _BRANCH_WIDTH), nn.ReLU())
        self.steer, self.wanted = _head(_BRANCH_WIDTH + 1), nn.Linear(_BRANCH_WIDTH, 1)

    def forward(self, features: torch.Tensor, speed: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.hidden(features)
        return self.steer(torch.cat([hidden, speed], 1)), self.wanted(hidden)


class BranchedDriver(nn.Module):
    """Maps the `network_inputs` image, speed and command to (steer, push).

    The image reaches the pedals only as a wanted speed, which does not depend on the present speed.
    Otherwise the network would learn that a car that stands should brake, and would never start again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.perception = nn.Sequential(
            *_convolution(3, 32, 4, 4, 0),
            *_convolution(32, 48, 3, 2, 1),
            *_convolution(48, 64, 3, 2, 1),
            *_convolution(64, 64, 3, 1, 1),
        )
        # Used only in the training. Braking is too rare to teach by itself what a car or a walker looks like.
        self.obstacles = nn.Conv2d(64, 2, 1)
        self.summary = nn.Sequential(
            *_convolution(64, 64, 3, 2, 1),
            *(nn.Flatten(), nn.Dropout(_DROPOUT), nn.Linear(64 * 3 * 7, _FEATURES), nn.ReLU()),
        )
        self.branches = nn.ModuleList(_Branch() for _ in COMMANDS)
        self.pedals = _head(2)
        self.register_buffer("_ones", torch.ones(len(COMMANDS), 1))

    def cells(self, image: torch.Tensor) -> torch.Tensor:
        """The features of each cell of the obstacle grid."""
        return self.perception(image[:, :, SKY_ROWS:] * (1 / 64) - 1.25)

    def decide(
        self, features: torch.Tensor, speed_m_s: torch.Tensor, command: torch.Tensor
    ) -> list[torch.Tensor]:
        """The steering and the wanted speed in m/s. The one-hot command keeps one branch of the sum."""
        outputs = zip(*(b(features, speed_m_s * (1 / _SPEED_SCALE_M_S)) for b in self.branches), strict=True)
        steer, wanted = ((torch.cat(each, 1) * command) @ self._ones for each in outputs)
        return [steer, wanted * _SPEED_SCALE_M_S]

    def push(self, wanted_m_s: torch.Tensor, speed_m_s: torch.Tensor) -> torch.Tensor:
        return self.pedals(torch.cat([wanted_m_s, speed_m_s], 1))

    def forward(self, image: torch.Tensor, speed_m_s: torch.Tensor, command: torch.Tensor) -> torch.Tensor:
        steer, wanted_m_s = self.decide(self.summary(self.cells(image)), speed_m_s, command)
        return torch.cat([steer, self.push(wanted_m_s, speed_m_s)], 1)
