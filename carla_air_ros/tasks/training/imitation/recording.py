"""The first half of the training: it makes those recordings that the folder lacks."""

import argparse
import re
from pathlib import Path

import numpy as np

from carla_air_ros.errors import BridgeError
from carla_air_ros.tasks.driving.driver_inputs import IMITATION_CAMERA
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle, sandbox_config
from carla_air_ros.tasks.training.imitation.hook import LessonHook
from carla_air_ros.tools.command_line import open_simulation
from carla_air_ros.tools.record.images import PNG
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.recorder import Recorder

TICKS_PER_RECORDING = 6000
UNFINISHED = "unfinished.h5"


def _record(options: argparse.Namespace, number: int, ticks: int, path: Path) -> None:
    """Each recording has a connection of its own, for a clean lens and, in the sandbox, other buildings."""
    config = sandbox_config((options.seed + number) % 2**31)
    output = Output(path.with_name(UNFINISHED), may_overwrite=True, compress=False, image_format=PNG)
    with open_simulation("train", options, config) as simulation:
        ego = EgoVehicle(simulation, None, is_stepped=True)
        ego.borrow()
        hook = LessonHook(ego, ticks, np.random.default_rng([options.seed, number]))
        camera = IMITATION_CAMERA.mount_on(ego.car)
        recorder = Recorder(simulation, may_step=True)
        recorder.subscribe(re.escape(camera.topic.removesuffix("/image")))
        recorder.record(output, ticks, [hook], {"preset": "imitation"})
        if recorder.statistics.was_interrupted:
            raise KeyboardInterrupt
        if defects := recorder.defects(output, needs_labels=False):
            raise BridgeError(f"{path.name} is incomplete: {'; '.join(defects)}. Give the command again.")
        output.path.replace(path)
    print(f"{path}: {hook.episodes} episodes on {ego.network.name}", flush=True)


def record_lacking(options: argparse.Namespace, folder: Path) -> list[Path]:
    """Return the recordings of `--ticks` ticks in all. Each depends only on the options and its number."""
    firsts = range(0, options.ticks, TICKS_PER_RECORDING)
    paths = [folder / f"recording-{number:03}.h5" for number in range(len(firsts))]
    for number, (first, path) in enumerate(zip(firsts, paths, strict=True)):
        if not path.exists():
            print(f"recording {number + 1} of {len(paths)}", flush=True)
            _record(options, number, min(TICKS_PER_RECORDING, options.ticks - first), path)
    return paths
