"""Whether a body's box overlaps given bounds, against an optimizer's answer."""

import numpy as np
import pytest
from scipy.optimize import linprog, lsq_linear
from scipy.spatial.transform import Rotation

from carla_air_ros.frames import Pose
from carla_air_ros.ground.services import bounds


def test_overlaps_agree_with_the_search_for_a_common_point():
    rng, answers = np.random.default_rng(5), []
    for _ in range(150):
        turn, place, offset = (
            Rotation.from_rotvec(rng.normal(size=3)),
            rng.uniform(-3, 3, 3),
            rng.uniform(-1, 1, 3),
        )
        size, corner, opposite = rng.uniform(0.2, 7, 3), rng.uniform(-4, 4, 3), rng.uniform(-4, 4, 3)
        body, box = Pose(tuple(place), tuple(turn.as_quat())), (Pose(tuple(offset)), tuple(size))
        axes, centre = turn.as_matrix(), place + turn.apply(offset)
        low, high = np.minimum(corner, opposite) - centre, np.maximum(corner, opposite) - centre
        common = linprog(
            np.zeros(3), np.vstack([axes, -axes]), np.r_[high, -low], bounds=np.c_[-size, size] / 2
        )
        assert bounds.box_overlaps(tuple(corner), tuple(opposite), body, box) == common.success
        gap_m = np.linalg.norm(lsq_linear(axes, corner - centre, (-size / 2, size / 2)).fun)
        assert bounds.sphere_overlaps(tuple(corner), gap_m + 0.01, body, box)
        assert not bounds.sphere_overlaps(tuple(corner), gap_m - 0.01, body, box)
        answers.append(common.success)
    assert 0.2 < np.mean(answers) < 0.8


def test_the_bounds_of_a_turned_box_are_along_the_bodys_axes():
    quarter_turn = tuple(Rotation.from_euler("z", 90, degrees=True).as_quat())
    upper, lower = bounds.around((Pose((1, 0, 3), quarter_turn), (4, 2, 6)))["points"]
    assert (*upper, *lower) == pytest.approx((2, 2, 6, 0, -2, 0))
