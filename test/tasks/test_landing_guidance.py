"""The landing's guidance, against a lagging point and a pad on a circle that are worked out here."""

import numpy as np
import pytest

from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tasks.landing.guidance import Guidance, Phase
from support.system import turned

ROOF_M, SUBSTEPS = 1.4, 10


def pad_at(time_s, speed_m_s, radius_m):
    angle = speed_m_s * time_s / radius_m
    position = (radius_m * np.sin(angle), radius_m * (1 - np.cos(angle)), ROOF_M)
    velocity = (speed_m_s * np.cos(angle), speed_m_s * np.sin(angle), 0.0)
    return Motion(Pose(position, turned(np.degrees(angle))), velocity, (0.0, 0.0, speed_m_s / radius_m))


def fly(speed_m_s, radius_m, step_s=0.05, lag_s=0.3, gust_m=0.0):
    """The guidance, each step's phase and height, and the miss at roof height. The gust comes at 1 m."""
    guidance, position, velocity, track = Guidance(step_s, 0.0), np.array([0, 0, 2.0]), np.zeros(3), []
    for time_s in np.arange(0, 60, step_s):
        pad = pad_at(time_s, speed_m_s, radius_m)
        height_m = position[2] - ROOF_M
        if height_m <= 0:
            return guidance, track, np.hypot(*(position - pad.pose.position)[:2])
        if guidance.phase is Phase.DESCENT and height_m < 1:
            position[0], gust_m = position[0] + gust_m, 0.0
        command = guidance.velocity(pad, Motion(Pose(tuple(position)), tuple(velocity)))
        track.append((guidance.phase, height_m))
        for _ in range(SUBSTEPS):
            velocity += (command - velocity) * step_s / SUBSTEPS / lag_s
            position += velocity * step_s / SUBSTEPS
    raise AssertionError(f"still in the {guidance.phase.value}")


@pytest.mark.parametrize(
    "speed_m_s, radius_m, step_s, lag_s",
    [(2, 1e4, 0.05, 0.3), (5, 14, 0.05, 0.3), (4, -12, 0.1, 0.3), (3, 20, 0.02, 0.2), (3, -20, 0.05, 0.4)],
)
def test_it_lands_in_a_turn_at_other_steps_and_lags(speed_m_s, radius_m, step_s, lag_s):
    guidance, track, miss_m = fly(speed_m_s, radius_m, step_s, lag_s)
    assert miss_m < 0.1 and guidance.go_arounds == 0
    assert sum(phase is not Phase.TAKE_OFF for phase, _ in track) * step_s < 20


def test_a_lost_approach_climbs_away_and_lands_at_the_second_try():
    guidance, track, miss_m = fly(4, 25, gust_m=1.5)
    climb_m = [height_m for phase, height_m in track if phase is Phase.GO_AROUND]
    assert guidance.go_arounds == 1 and miss_m < 0.1
    assert climb_m[0] < 1 and min(climb_m) > 0.5 and climb_m[-1] > 2.8
