"""Draws batches of examples, and varies them as other weathers and towns would. No ROS."""

import math

import cv2
import numpy as np

from carla_air_ros.tasks.driving.driver_inputs import COMMANDS
from carla_air_ros.tasks.training.imitation.examples import Examples
from carla_air_ros.tools.lanes.route import Command

_STANDSTILL_M_S, _STANDING_WEIGHT = 0.2, 0.5  # a car that stands sees one image many times
_BRAKING_PUSH, _BRAKING_WEIGHT = -0.2, 1.5
_SLOW_M_S, _WALKER_FACTOR = 3.0, 2.0
_AHEAD = slice(3, 10)  # of the obstacle grid's columns
_LOG_GAINS, _TINT, _SATURATIONS, _MOST_HAZE = (math.log(0.6), math.log(1.6)), 0.06, (0.6, 1.3), 0.15
_SPOTTED_SHARE, _MOST_SPOTS, _SPOT_PX, _SPOT_GREYS, _SPOT_OPACITY = 0.4, 70, 3, (150, 255), 0.4
_OTHER_COMMAND_SHARE = 0.3
_FOLLOW_LANE = COMMANDS.index(Command.FOLLOW_LANE)


def shares_of(examples: Examples) -> np.ndarray:
    """How often each example is to be drawn, in proportion."""
    is_standing, is_braking = np.abs(examples.speeds_m_s) < _STANDSTILL_M_S, examples.pushes < _BRAKING_PUSH
    shares = np.select([is_standing, is_braking], [_STANDING_WEIGHT, _BRAKING_WEIGHT], 1.0)
    # In doubt, the network is to wait for a walker. Not so for a car, which may be waiting for it in turn.
    has_walker = examples.obstacles[:, 1, :, _AHEAD].any(axis=(1, 2))
    return shares * np.where(has_walker & (examples.wanted_speeds_m_s < _SLOW_M_S), _WALKER_FACTOR, 1.0)


def _colour_changes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Affine maps (count, 3, 4) of RGB: saturation, brightness, tint and haze."""
    saturations = rng.uniform(*_SATURATIONS, (count, 1, 1))
    mixes = saturations * np.eye(3) + (1 - saturations) / 3
    gains = np.exp(rng.uniform(*_LOG_GAINS, (count, 1, 1)) + rng.normal(0.0, _TINT, (count, 3, 1)))
    hazes = rng.uniform(0.0, _MOST_HAZE, (count, 1, 1))
    return np.concatenate([(1 - hazes) * gains * mixes, hazes * gains * 128], axis=2)


def _add_spots(image: np.ndarray, rng: np.random.Generator) -> None:
    """Drops on the lens, in random places."""
    height, width, _ = image.shape
    corners = rng.integers((height - _SPOT_PX) * width, size=rng.integers(_MOST_SPOTS))
    spots = (corners[:, None, None] + np.arange(_SPOT_PX)[:, None] * width + np.arange(_SPOT_PX)).ravel()
    pixels = image.reshape(-1, 3)
    pixels[spots] = pixels[spots] * (1 - _SPOT_OPACITY) + _SPOT_OPACITY * rng.uniform(*_SPOT_GREYS)


def varied(examples: Examples, rows: np.ndarray, rng: np.random.Generator) -> Examples:
    """Copies of these rows with other light, and sometimes with another command. The labels stay true."""
    batch = examples.rows(rows)
    for image, change in zip(batch.images, _colour_changes(len(rows), rng), strict=True):
        cv2.transform(image, change, image)
        if rng.random() < _SPOTTED_SHARE:
            _add_spots(image, rng)
    # Away from junctions every command means the same. Another town may have a bend just before a junction.
    is_changed = (batch.branches == _FOLLOW_LANE) & (rng.random(len(rows)) < _OTHER_COMMAND_SHARE)
    return batch._replace(
        branches=np.where(is_changed, rng.integers(len(COMMANDS), size=len(rows)), batch.branches),
    )
