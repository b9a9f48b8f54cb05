"""Roll, pitch and yaw, against transforms3d, on which ROS's tf_transformations is built."""

import math

import numpy as np
import pytest
from transforms3d.euler import euler2mat, euler2quat, quat2euler

from carla_air_ros import frames

ANGLES_RAD = np.random.default_rng(3).uniform(-7, 7, (500, 3))


def test_500_rotations_convert_both_ways_as_in_transforms3d():
    for angles in ANGLES_RAD:
        w, x, y, z = euler2quat(*angles)
        assert frames.quaternion_from_rpy(*angles) == pytest.approx((x, y, z, w), abs=1e-12)
        unnormalised = (-2.5 * x, -2.5 * y, -2.5 * z, -2.5 * w)
        assert frames.rpy_from_quaternion(unnormalised) == pytest.approx(quat2euler((w, x, y, z)), abs=1e-9)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("short_rad", [0, 1e-12, 1e-9, 3e-8, 1e-5])
def test_a_camera_that_looks_straight_down_or_up_keeps_its_orientation(sign, short_rad):
    angles = (0.4, sign * (math.pi / 2 - short_rad), -1.3)
    found = frames.rpy_from_quaternion(frames.quaternion_from_rpy(*angles))
    assert euler2mat(*found) == pytest.approx(euler2mat(*angles), abs=1e-7)


def test_a_quaternion_of_zeros_is_no_rotation():
    assert frames.rpy_from_quaternion((0.0, 0.0, 0.0, 0.0)) == (0, 0, 0)
