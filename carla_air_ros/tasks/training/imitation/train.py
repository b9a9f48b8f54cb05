"""`train imitation`: records our own driver, and fits the CARLA paper's conditional imitation learning."""

import argparse

import numpy as np

from carla_air_ros.tasks.driving.driver_inputs import COMMANDS
from carla_air_ros.tasks.training.export import export
from carla_air_ros.tasks.training.folder import TrainingFolder
from carla_air_ros.tasks.training.imitation.batches import shares_of, varied
from carla_air_ros.tasks.training.imitation.examples import Examples, load_examples
from carla_air_ros.tasks.training.imitation.learner import LOSS_WEIGHTS, Learner
from carla_air_ros.tasks.training.imitation.recording import record_lacking

_BATCH_SIZE, _STEPS_PER_CHECKPOINT = 64, 500


def _validation(learner: Learner, examples: Examples, rows: np.ndarray) -> dict[str, float]:
    parts = np.array_split(rows, max(len(rows) // _BATCH_SIZE, 1))
    errors = np.average([learner.errors(examples.rows(part)) for part in parts], 0, list(map(len, parts)))
    figures = {"validation_loss": errors @ LOSS_WEIGHTS, "steer_error": errors[0], "speed_error": errors[1]}
    return {name: round(float(value), 5) for name, value in figures.items()}


def train(options: argparse.Namespace, folder: TrainingFolder) -> None:
    learner = Learner(options.seed)
    if folder.checkpoint:
        learner.resume(folder.checkpoint)
    folder.claim()
    paths = record_lacking(options, folder.path)
    print("reading the recordings", flush=True)
    examples, is_held_out = load_examples(paths)
    print(f"{np.sum(~is_held_out):,} images to learn from, and {is_held_out.sum():,} to validate", flush=True)
    shares = shares_of(examples) * ~is_held_out
    while (first := folder.steps_done) < options.steps:
        steps = range(first, min(first + _STEPS_PER_CHECKPOINT, options.steps))
        rng = np.random.default_rng([options.seed, first])  # so that a resumed run draws the same batches
        drawn = rng.choice(len(shares), (len(steps), _BATCH_SIZE), p=shares / shares.sum())
        losses = [
            learner.learn(varied(examples, rows, rng), (step + 0.5) / options.steps)
            for step, rows in zip(steps, drawn, strict=True)
        ]
        figures = _validation(learner, examples, np.flatnonzero(is_held_out))
        folder.save(
            steps.stop, learner.checkpoint(), training_loss=round(float(np.mean(losses)), 5), **figures
        )
    command = np.eye(len(COMMANDS))[examples.branches[0]]
    observation = {"image": examples.images[0], "speed": examples.speeds_m_s[:1], "command": command}
    export(learner.network, observation, folder)
