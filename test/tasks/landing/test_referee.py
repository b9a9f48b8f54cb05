"""The score of a landing, on made-up flights over a pad that drives north at 4 m/s."""

import math

import pytest

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tasks.landing.referee import Referee, is_in_view

STEP_S = 0.05
NORTH = frames.quaternion_from_rpy(0, 0, math.pi / 2)


def state(time_s, ahead_m, left_m, up_m, sink_m_s=0.0):
    y = 7 + 4 * time_s
    pad = Motion(Pose((20.0, y, 3.0), NORTH), (0.0, 4.0, 0.0))
    return pad, Motion(Pose((20 - left_m, y + ahead_m, 3 + up_m), NORTH), (0.0, 4.0, -sink_m_s))


def flown(place_at):
    """The return, `terminated`, `truncated` and the last `info`. `place_at` is in the frame of the pad."""
    referee, total = Referee(*state(0, *place_at(0))), 0.0
    for tick in range(1, 2000):
        before_m = referee.distance_m
        referee.see(tick * STEP_S, *state(tick * STEP_S, *place_at(tick * STEP_S)))
        reward, terminated, truncated, info = referee.verdict(before_m)
        total += reward
        if terminated or truncated:
            return total, terminated, truncated, info


def height_m(time_s):
    """It first is within 0.4 m at 5.65 s."""
    return max(6.02 - time_s, 0.2)


def test_a_drone_that_stays_on_the_moving_pad_succeeds_two_seconds_after_its_contact():
    total, terminated, truncated, info = flown(lambda t: (0.9, -1.1, height_m(t)))
    assert terminated and not truncated and info["is_success"] and info["time_s"] == pytest.approx(7.65)
    assert total == pytest.approx(50 + math.hypot(0.9, 1.1, 6.02) - math.hypot(0.9, 1.1, 0.2))


@pytest.mark.parametrize("speed_m_s, is_success", [(0.14, True), (0.16, False), (4.0, False)])
def test_the_drift_after_the_contact_is_limited(speed_m_s, is_success):
    """At 4 m/s, the drone stands still in `map`, and the pad drives away."""
    info = flown(lambda t: (-speed_m_s * max(t - 5.65, 0), 0, height_m(t)))[3]
    assert info["drift_m"] == pytest.approx(2 * speed_m_s) and info["is_success"] == is_success


def test_a_drone_that_leaves_again_has_not_landed():
    _, terminated, _, info = flown(lambda t: (0, 0, abs(6.02 - t)))
    assert terminated and info["contact"] and not info["is_success"]


@pytest.mark.parametrize("place", [(1.1, 1.1, 0.0), (0.0, 0.0, 0.41), (0.0, 0.0, -0.41)])
def test_without_a_contact_the_time_runs_out(place):
    total, terminated, truncated, info = flown(lambda _: place)
    assert truncated and not terminated and not info["contact"] and info["time_s"] == pytest.approx(60)
    assert total == pytest.approx(0)


def test_a_drone_that_falls_behind_has_tracked_and_is_lost():
    total, terminated, _, info = flown(lambda t: (-6 - 4 * t, 0, 8))
    assert terminated and info["lost"] and info["tracked"] and info["tracking_s"] == pytest.approx(8.3)
    assert total == pytest.approx(10 - 40 - 50, abs=0.2)


@pytest.mark.parametrize(
    "left_m, sink_m_s, rest", [(0.5, 0.9, (0.0, 0.5, 0.1)), (0.5, 1.1, None), (1.6, 0.5, None)]
)
def test_only_a_gentle_touch_on_the_pad_is_no_collision_and_its_slip_is_no_drift(left_m, sink_m_s, rest):
    referee = Referee(*state(0, 0, left_m, 0.14, sink_m_s))
    referee.see(0.05, *state(0.05, -0.2, left_m, 0.1))
    referee.see(0.1, *state(0.1, -0.4, left_m, 0.1))
    assert referee.touch(0.05) == (rest and pytest.approx(rest))
    assert referee.info()["collided"] == (rest is None)
    assert rest is None or referee.info()["drift_m"] == pytest.approx(0)


def test_the_view_is_that_of_a_camera_that_looks_30_degrees_down():
    def sees(*place):
        return is_in_view(*(motion.pose for motion in state(0, *place)))

    # The image ends 59.4° below the horizon, and the pad's front edge is 1.6 m ahead of its middle.
    limit_m = (1.6 + 2) * math.tan(math.radians(30) + math.atan(360 / 640))
    assert sees(-2, 0, limit_m - 0.05) and not sees(-2, 0, limit_m + 0.05)
    assert sees(-10, 13.5, 5) and not sees(-10, 14, 5) and not sees(6, 0, 2)
