"""The images and labels of the recordings, as arrays in memory. No ROS."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.driving.driver_inputs import COMMANDS, IMITATION_CAMERA
from carla_air_ros.tasks.training.imitation.teacher import STREAM
from carla_air_ros.tools.record import Dataset

_LESSONS = f"scene/{STREAM}"
_IMAGE_SHAPE = (IMITATION_CAMERA.height_px, IMITATION_CAMERA.width_px, 3)
_BRANCHES = {command.value: branch for branch, command in enumerate(COMMANDS)}
# Whole episodes are held out, since an image is much like the one before it.
_EPISODES_PER_HELD_OUT = 12
SKY_ROWS = 16  # they show only roofs and weather, by which a network would learn its town by heart
_CELL_PX, _GRID_SHAPE = 16, (2, 5, 13)
_NEAR_M, _WALKER_CLASS = 16.0, 4


class Examples(NamedTuple):
    """What the network is given and what the teacher did, with one row for each tick."""

    images: np.ndarray  # RGB
    speeds_m_s: np.ndarray
    branches: np.ndarray  # indices into COMMANDS
    steers: np.ndarray
    pushes: np.ndarray  # the throttle, or minus the brake
    wanted_speeds_m_s: np.ndarray
    obstacles: np.ndarray  # of `obstacle_grid`

    def rows(self, rows: np.ndarray) -> "Examples":
        return Examples(*(column[rows] for column in self))


def obstacle_grid(boxes: np.ndarray) -> np.ndarray:
    """For near vehicles, and for near walkers, the cells below the sky that their 2D boxes touch."""
    grid = np.zeros(_GRID_SHAPE, bool)
    for box in boxes[boxes["depth_m"] < _NEAR_M]:
        cells = np.maximum(box["box_px"] - (0, SKY_ROWS, 0, SKY_ROWS), 0) / _CELL_PX
        (left, top), (right, bottom) = cells[:2].astype(int), np.ceil(cells[2:]).astype(int)
        grid[int(box["class"] == _WALKER_CLASS), top:bottom, left:right] = True
    return grid


def _boxes_of(camera: str) -> str:
    return camera.replace("sensors", "scene/boxes_2d", 1)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Dataset, str]]:
    """A recording's lessons, images and 2D boxes, and the name of its camera's stream."""
    try:
        with Dataset(path) as dataset:
            names = [name for name in dataset.streams if name.startswith("sensors/")]
        if len(names) != 1:
            raise ValueError(f"it has {len(names)} sensors, and not just the driver's camera")
        with Dataset(path, [_LESSONS, names[0], _boxes_of(names[0])]) as dataset:
            yield dataset, names[0]
    except (OSError, KeyError, ValueError) as error:
        raise ConfigError(
            f"cannot learn from {path}: {error}. Delete that file, and the same command records it anew."
        ) from None


def load_examples(paths: Sequence[Path]) -> tuple[Examples, np.ndarray]:
    """The examples, and for each whether it is held out for validation."""
    most = 0
    for path in paths:
        with _opened(path) as (dataset, _):
            most += len(dataset)
    images, obstacles = np.empty((most, *_IMAGE_SHAPE), np.uint8), np.empty((most, *_GRID_SHAPE), bool)
    labels: list[tuple[float, ...]] = []
    for path in paths:
        with _opened(path) as (dataset, camera):
            for index in range(len(dataset)):
                sample = dataset[index]
                if not (sample.keys() >= {*dataset.streams} and (lesson := sample[_LESSONS])["is_settled"]):
                    continue
                if (shape := sample[camera]["image"].shape) != _IMAGE_SHAPE:
                    raise ValueError(f"its images have the shape {shape}, and not {_IMAGE_SHAPE}")
                images[len(labels)] = sample[camera]["image"]
                obstacles[len(labels)] = obstacle_grid(sample[_boxes_of(camera)]["boxes"])
                given = (lesson["episode"], lesson["speed_m_s"], _BRANCHES[lesson["command"]])
                done = (lesson["steer"], lesson["throttle"] - lesson["brake"], lesson["wanted_speed_m_s"])
                labels.append((*given, *done))
    episodes, speeds_m_s, branches, steers, pushes, wanted_m_s = np.array(labels, np.float32).reshape(-1, 6).T
    is_held_out = episodes % _EPISODES_PER_HELD_OUT == 1
    if not is_held_out.any():
        raise ConfigError("the recording has only one episode, which leaves none to validate; raise --ticks")
    kept = slice(len(labels))
    columns = (speeds_m_s, branches.astype(int), steers, pushes, wanted_m_s)
    return Examples(images[kept], *columns, obstacles[kept]), is_held_out
