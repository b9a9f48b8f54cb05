"""The numbers of the observation."""

import numpy as np

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tasks.follow_car import rules

CAR, DRONE = Motion(Pose((10, 20, 0)), (1, 2, 0)), Motion(Pose((4, 23, 11)), (500, -3, 0.5))


def test_the_traffic_is_the_nearest_in_range_and_all_numbers_keep_to_their_limits():
    others = np.array([(10, 71, 0, 0), (40, 20, 4, 7), (13, 16, -300, 0)], float)
    observation = rules.observe(DRONE, CAR, others)
    assert observation["traffic"].tolist() == [[1, 3, -4, -100, -2], [1, 30, 0, 3, 5], *[[0] * 5] * 6]
    assert observation["drone"].tolist() == [4, 23, 11, 100, -3, 0.5, 1, 0]
    assert observation["relative"].tolist() == [1, -3, 1, -100, 5, -0.5]
    crowd = np.array([(10, 20 + metres, 0, 0) for metres in range(12, 0, -1)], float)
    assert rules.observe(DRONE, CAR, crowd)["traffic"][:, 2].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
