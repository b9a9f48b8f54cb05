"""The landing's guidance, with a drone that is fitted to AirLib and a pad on a circle."""

import numpy as np
import pytest

from carla_air_ros.aerial.guidance import Setpoint, without_climb
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tasks.landing.guidance import Guidance, Phase
from support.plant import Plant
from support.system import turned

ROOF_M = 1.4


def pad_at(time_s, speed_m_s, radius_m):
    angle = speed_m_s * time_s / radius_m
    position = (radius_m * np.sin(angle), radius_m * (1 - np.cos(angle)), ROOF_M)
    velocity = (speed_m_s * np.cos(angle), speed_m_s * np.sin(angle), 0.0)
    return Motion(Pose(position, turned(np.degrees(angle))), velocity, (0.0, 0.0, speed_m_s / radius_m))


def fly(speed_m_s, radius_m, step_s=0.05, gust_m=0.0):
    """The guidance, each step's phase and height, and the miss at the contact. The gust comes at 1 m."""
    guidance, plant, track = Guidance(step_s, 0.0), Plant((0, 0, 2.0)), []
    before = now = plant.motion
    for time_s in np.arange(0, 60, step_s):
        pad, before, now = pad_at(time_s, speed_m_s, radius_m), now, plant.motion
        height_m = now.pose.position[2] - ROOF_M
        if height_m <= 0:
            way = np.subtract(now.pose.position, before.pose.position)
            contact = now.pose.position - way * height_m / way[2]
            return guidance, track, np.hypot(*(contact - pad.pose.position)[:2])
        if guidance.phase is Phase.DESCENT and height_m < 1:
            plant.state, gust_m = (
                plant.state._replace(position=tuple(np.add(plant.state.position, (gust_m, 0, 0)))),
                0.0,
            )
        command = Setpoint(guidance.velocity(pad, now))
        track.append((guidance.phase, height_m))
        plant.fly(without_climb(command, now, step_s), step_s)
    raise AssertionError(f"still in the {guidance.phase.value}")


@pytest.mark.parametrize(
    "speed_m_s, radius_m, step_s",
    [(2, 1e4, 0.05), (5, 14, 0.05), (4, -12, 0.1), (3, 20, 0.02), (3, -20, 0.05)],
)
def test_it_lands_in_a_turn_at_other_steps(speed_m_s, radius_m, step_s):
    guidance, track, miss_m = fly(speed_m_s, radius_m, step_s)
    assert miss_m < 0.1 + speed_m_s * step_s / 2 and guidance.go_arounds == 0
    assert sum(phase is not Phase.TAKE_OFF for phase, _ in track) * step_s < 20


def test_a_lost_approach_climbs_away_and_lands_at_the_second_try():
    guidance, track, miss_m = fly(4, 25, gust_m=1.5)
    climb_m = [height_m for phase, height_m in track if phase is Phase.GO_AROUND]
    assert guidance.go_arounds == 1 and miss_m < 0.2
    assert climb_m[0] < 1 and min(climb_m) > 0.5 and climb_m[-1] > 2.8
