"""The scoring of benchmarks/openvins.py forgives only what an estimator cannot observe."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "openvins.py"))


def true_poses(times_s):
    angles = np.outer(1 + times_s, (0.03, 0.02, -0.01))
    return np.outer(times_s, (3, 4, 0)) + (7, -2, 5), Rotation.from_euler("ZYX", angles)


@pytest.mark.parametrize("scale, tilt_rad, error_m", [(1, 0, 0), (1.03, 0, 1.2), (1, 0.01, 0.32)])
def test_place_and_heading_are_aligned_but_scale_and_tilt_are_not(scale, tilt_rad, error_m):
    """The truth ends before the estimate does, so 40 m are scored, of which 32 m lie along y."""
    true_s, estimated_s = np.linspace(0, 9.1, 14), np.linspace(1, 10, 10)
    positions, rotations = true_poses(estimated_s)
    turn = Rotation.from_euler("ZX", (2.1, tilt_rad))
    estimate = BENCHMARK["Track"](estimated_s, scale * turn.apply(positions) + (1, 2, 3), turn * rotations)
    estimated, true = BENCHMARK["aligned"](estimate, BENCHMARK["Track"](true_s, *true_poses(true_s)))
    assert np.linalg.norm(estimated[-1] - true[-1]) == pytest.approx(error_m, abs=2e-3)
