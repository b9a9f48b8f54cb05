"""Trains a policy, and writes it as ONNX. Run the same command again to resume."""

import argparse
import importlib
import importlib.util
from pathlib import Path
from typing import NamedTuple

from carla_air_ros.allocator import keep_freed_memory
from carla_air_ros.errors import ConfigError
from carla_air_ros.tasks.training.folder import opened_folder
from carla_air_ros.tools.command_line import SEED, Parser, until_interrupted, whole_number
from carla_air_ros.tools.verb import user_path

VERB = "train"
_EXTRA_MODULES = ("torch", "stable_baselines3", "onnx")


class Training(NamedTuple):
    """One kind of training: its module, which has `train(options, folder)`, and its defaults."""

    module: str
    summary: str
    steps: int
    sandboxes: int = 0  # 0 if it has no environment
    ticks: int = 0  # 0 if it records nothing


TRAININGS = {
    "imitation": Training("imitation.train", "a driver that imitates the built-in one", 8000, ticks=36_000),
    "reinforcement": Training("reinforcement", "a driver, by PPO on Drive-v0", 251_904, 4),
    "follow-car": Training("follow_car", "a drone pilot, by PPO on FollowCar-v0", 4096, 2),
}


def _parse(name: str, arguments: list[str]) -> argparse.Namespace:
    training = TRAININGS[name]
    parser = Parser(f"{VERB} {name}", f"Trains {training.summary}. Run the same command again to resume.")
    add = parser.add_argument
    add(
        "--output",
        type=user_path,
        default=Path(f"{VERB}-{name}"),
        metavar="FOLDER",
        help="the folder for the policy, the curve and the checkpoint (%(default)s)",
    )
    add(
        "--steps",
        type=whole_number(1, 10**9),
        default=training.steps,
        metavar="N",
        help="train until this many steps are done in all (%(default)s)",
    )
    add("--seed", type=SEED, default=0, metavar="N", help="of the network and the episodes (0)")
    if training.sandboxes:
        add(
            "--sandboxes",
            type=whole_number(1, 64),
            metavar="N",
            help=f"with --sandbox, how many run side by side ({training.sandboxes})",
        )
    if training.ticks:
        add(
            "--ticks",
            type=whole_number(100, 10**6),
            default=training.ticks,
            metavar="N",
            help="how many to record first; each takes 50 kB of memory in the training (%(default)s)",
        )
    options = parser.parse(arguments)
    if training.sandboxes:
        if options.sandboxes and not options.sandbox:
            parser.error("--sandboxes needs --sandbox")
        if options.settings:
            parser.error("the environment chooses the sandbox's settings; leave out --settings")
        options.sandboxes = options.sandboxes or training.sandboxes
    return options


def _train(name: str, options: argparse.Namespace) -> int:
    if missing := [module for module in _EXTRA_MODULES if importlib.util.find_spec(module) is None]:
        raise ConfigError(
            f"needs {', '.join(missing)}, which the first set-up leaves out. In a checkout, run "
            "`scripts/env pip install -r requirements/train.txt`. Otherwise install the extra `train`."
        )
    keep_freed_memory()  # a batch of images is as large as a message
    with opened_folder(name, options) as folder:
        importlib.import_module(f"{__package__}.{TRAININGS[name].module}").train(options, folder)
    return 0


def main(arguments: list[str]) -> int:
    kinds = "; ".join(f"{name} is {training.summary}" for name, training in TRAININGS.items())
    parser = argparse.ArgumentParser(
        f"python -m carla_air_ros {VERB}", description=__doc__, epilog="For the options, add --help after it."
    )
    parser.add_argument("policy", choices=TRAININGS, help=kinds)
    name = parser.parse_args(arguments[:1]).policy
    options = _parse(name, arguments[1:])
    return until_interrupted(VERB, lambda: _train(name, options))
