"""When a flight counts as arrived, and when as failed."""

import pytest

from carla_air_ros import frames
from carla_air_ros.aerial.guidance import Trajectory, Waypoint
from carla_air_ros.aerial.orders import ArrivalJudge
from carla_air_ros.frames import Motion, Pose

GOAL = Trajectory([Waypoint(0.0, (30.0, 0.0, 5.0), 0.0)], 5.0)


def at(x, speed_m_s=0.0, yaw_rad=0.0):
    return Motion(Pose((x, 0.0, 5.0), frames.quaternion_from_rpy(0, 0, yaw_rad)), (speed_m_s, 0.0, 0.0))


def first_outcome(motion_at):
    judge = ArrivalJudge(GOAL, 0.0, motion_at(0.0))
    outcomes = ((tick / 10, judge.outcome(tick / 10, motion_at(tick / 10))) for tick in range(4000))
    return next((time_s, outcome.success) for time_s, outcome in outcomes if outcome)


@pytest.mark.parametrize("motion", [at(29.7), at(30, speed_m_s=0.5), at(30, yaw_rad=0.3)])
def test_a_drone_beside_its_goal_or_passing_it_or_turned_away_has_not_arrived(motion):
    assert first_outcome(lambda _: motion)[1] is False


def test_the_least_goal_speed_is_progress():
    assert first_outcome(lambda time_s: at(0.1 * time_s, 0.1)) == (pytest.approx(298, abs=0.2), True)


def test_a_drone_that_first_flies_away_gets_the_time_to_turn_back():
    def braking(time_s):
        return at(-16 * time_s + 1.5 * time_s**2, -16 + 3 * time_s) if time_s < 12 else at(30)

    assert first_outcome(braking) == (12.0, True)


def test_a_drone_that_bounces_off_a_wall_fails_soon():
    time_s, success = first_outcome(lambda time_s: at(min(2 * time_s, 20) - time_s % 0.5))
    assert not success and 14 < time_s < 17
