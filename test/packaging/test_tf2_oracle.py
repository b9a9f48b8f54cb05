"""The TF oracle gives answers that can be worked out on paper, and refuses what tf2 refuses."""

import math

import numpy as np
import pytest

from support.tf2_oracle import lookup

SECOND = 10**9
LEFT = (0, 0, math.sqrt(0.5), math.sqrt(0.5))
TREE = [
    ("map", "car", 1 * SECOND, np.array([10.0, 20.0, 0.0]), LEFT),
    ("map", "car", 10_001 * SECOND, (30, 60, 0), LEFT),
    ("car", "car/lidar", None, (2, 0, 3), (0, 0, 0, 1)),
    ("elsewhere", "island", None, (0, 0, 0), (0, 0, 0, 1)),
]


def test_interpolates_over_hours_and_chains_a_static_mount():
    [(position, rotation)] = lookup(TREE, [("map", "car/lidar", 2_501 * SECOND)])
    assert position == pytest.approx((15, 32, 3))
    assert rotation == pytest.approx(LEFT)


def test_returns_the_errors_of_tf2():
    queries = [("map", "car", 10_001 * SECOND + 1), ("map", "island", SECOND), ("map", "boat", SECOND)]
    late, apart, unknown = lookup(TREE, queries)
    assert "extrapolation" in late
    assert "not part of the same tree" in apart
    assert "does not exist" in unknown
