"""Few actors are converted one by one, and many together. Both ways must agree."""

from types import SimpleNamespace

import carla
import numpy as np
import pytest
from transforms3d.quaternions import quat2mat

from carla_air_ros.frames import Pose
from carla_air_ros.ground.client.snapshot import FEW_ACTORS, Tick, offset_poses
from carla_air_ros.ground.sensors.inertial import rounding_variances


def state(actor_id):
    position, angles, *rates = np.random.default_rng(actor_id).uniform(-80, 80, (5, 3)).tolist()
    velocity, rate, acceleration = (carla.Vector3D(*values) for values in rates)
    return SimpleNamespace(
        get_transform=lambda: carla.Transform(carla.Location(*position), carla.Rotation(*angles)),
        get_velocity=lambda: velocity,
        get_angular_velocity=lambda: rate,
        get_acceleration=lambda: acceleration,
    )


def test_few_actors_get_the_rows_that_they_have_among_many():
    timestamp = SimpleNamespace(frame=1, elapsed_seconds=1.0, delta_seconds=0.05)
    tick, ids = Tick(SimpleNamespace(timestamp=timestamp, find=state)), list(range(FEW_ACTORS + 1))
    few, many = tick.motions(ids[:3]), tick.motions(ids)
    assert few == pytest.approx(many[:3]) and tick.motions([]).shape == (0, 16)
    offsets = np.random.default_rng(0).uniform(-2, 2, (len(ids), 3))
    assert offset_poses(few, offsets[:3]) == pytest.approx(offset_poses(many, offsets)[:3])


def test_the_accelerometers_rounding_follows_the_spacing_of_float32():
    x, y, z, w = np.array([0.1, -0.3, 0.5, 0.8]) / 0.99**0.5
    position_cm = np.float32([12_345, 678, 90])
    quanta = (
        np.array([np.spacing(position_cm) / 0.02**2, np.spacing(position_cm / np.float32(0.02**2))]) / 100
    )
    expected = 0.5 * (quanta**2).sum(axis=0) @ quat2mat((w, x, y, z)) ** 2
    assert rounding_variances(Pose((123.45, -6.78, 0.9), (x, y, z, w)), 0.02) == pytest.approx(expected)
