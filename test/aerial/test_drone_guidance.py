"""The aerial node's guidance, flying a drone that is fitted to AirLib."""

import numpy as np
import pytest

from carla_air_ros.aerial.guidance import HeightHold, Setpoint, Trajectory, Waypoint, into_turn, without_climb
from support.plant import Plant


def flown(guide, seconds, step_s=0.05):
    """The time and the motion at each tick."""
    plant, track = Plant(), []
    for time_s in np.arange(0, seconds, step_s):
        track.append((time_s, now := plant.motion))
        plant.fly(without_climb(guide(time_s, now), now, step_s), step_s)
    return track


@pytest.mark.parametrize("step_s", [0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize("goal", [(2, 0, 0), (-6, 8, 0), (18, -13, 6), (0, 0, 3), (1, 0, -9)])
def test_a_goal_is_reached_without_overshoot(goal, step_s):
    path, distance_m = Trajectory([Waypoint(0, goal, 0.7)], 5.0), np.linalg.norm(goal)
    track = flown(
        lambda time_s, now: path.setpoint(time_s, now, step_s),
        (5 + distance_m / 4) * (1 + 3 * step_s),
        step_s,
    )
    positions = np.array([now.pose.position for _, now in track])
    assert (positions @ goal).max() / distance_m < distance_m + 0.1
    assert np.linalg.norm(positions[-1] - goal) < 0.1


def test_a_helix_is_followed():
    def helix(time_s):
        return np.array((5 * np.sin(0.5 * time_s), 5 - 5 * np.cos(0.5 * time_s), 0.3 * time_s))

    points = [
        Waypoint(t, tuple(helix(t)), 0.2 * t, tuple((helix(t + 1e-4) - helix(t)) / 1e-4)) for t in range(15)
    ]
    path = Trajectory(points, 5.0)
    track = flown(lambda time_s, now: path.setpoint(time_s, now, 0.05), 13)
    assert max(np.linalg.norm(now.pose.position - helix(t)) for t, now in track if t >= 3) < 0.15


@pytest.mark.parametrize("yaw_rate", [0.0, 0.5, -0.8])
def test_a_velocity_that_turns_with_the_body_is_kept_at_one_height(yaw_rate):
    height = HeightHold()

    def ahead(now):
        x, y, z, w = now.pose.orientation
        yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        return 3 * np.cos(yaw), 3 * np.sin(yaw), 0.0

    def guide(_, now):
        return height.apply(Setpoint(into_turn(ahead(now), now.angular_velocity[2], 0.05), yaw_rate), now)

    track = flown(guide, 9)
    assert max(np.linalg.norm(np.subtract(now.velocity, ahead(now))) for t, now in track if t > 4) < 0.2
    assert max(abs(now.pose.position[2]) for _, now in track) < 0.1
