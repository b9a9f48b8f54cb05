"""A car's `go_to_pose`, which `drive` serves. CARLA's actor is the truth."""

import math
import signal

import pytest

from support.ros import ABORTED, CANCELED, SUCCEEDED, xyz
from support.system import CAR, System, true_matrix
from support.verbs import read_until, started

# Eastbound, 20 m before the junction at (50, -5).
RIG = [{"type": "vehicle.audi.tt", "id": "ego_vehicle", "spawn_point": {"x": 18, "y": -6.75, "z": 0.1}}]
NO_DRONE = {"Vehicles": {"SimpleFlight": {"AutoCreate": False}}}
LEFT_GOAL = (51.75, 15.0)


@pytest.fixture(scope="module")
def running():
    options = {"fixed_delta_seconds": 0.1, "frame_renames": "map=world", "real_time_factor": 0}
    # Each tick waits for `drive`, so that the speed of the machine does not matter.
    system = System(
        RIG, NO_DRONE, start=False, synchronous_mode_wait_for_vehicle_control_command=True, **options
    )
    system.verbs = ("carla_node",)
    with system:
        system.launch()
        system.ego = system.actor()
        with started(system, "drive") as system.drive:
            read_until(system.drive, "waiting for goals")
            yield system


@pytest.fixture
def system(running):
    running.ros.do("/reset_simulation")
    running.run(1.0)
    return running


def place(system):
    return true_matrix(system.ego)[:2, 3]


def go_to(system, x, y, frame=""):
    return system.ros.goal(
        f"{CAR}/go_to_pose", {"pose.header.frame_id": frame, "pose.pose.position": (x, y, 0)}
    )


def test_a_goal_in_the_cars_own_frame_succeeds_when_the_car_stands_there(system):
    goal = go_to(system, LEFT_GOAL[0] - 18, LEFT_GOAL[1] + 6.75, "ego_vehicle")
    result = goal.ends(SUCCEEDED)
    system.catch_up()
    assert result.success and result.final_pose.header.frame_id == "world"
    assert math.dist(place(system), LEFT_GOAL) < 2.5 and system.ego.get_velocity().length() < 0.1
    assert xyz(result.final_pose.pose.position)[:2] == pytest.approx(place(system), abs=0.1)
    left_m = [feedback.distance_remaining for feedback in goal.feedback]
    assert left_m == sorted(left_m, reverse=True) and 45 < left_m[0] < 56  # the straight line has 40 m


def test_a_goal_off_the_lanes_fails_and_a_cancel_stops_the_car(system):
    goal = go_to(system, *LEFT_GOAL)
    for x, y, cause in ((0, 30, "from the nearest lane"), (30, -12, "centre"), (math.inf, 0, "x is inf")):
        system.pause()
        assert cause in go_to(system, x, y).ends(ABORTED).message
    system.play()
    system.ros.wait(lambda: len(goal.feedback) > 15)
    goal.cancel()
    assert not goal.ends(CANCELED).success
    system.run(4.0)
    assert 18.5 < place(system)[0] < 45 and system.ego.get_velocity().length() < 0.1


def test_a_newer_goal_and_a_teleport_end_a_goal(system):
    first, second = go_to(system, *LEFT_GOAL), go_to(system, *LEFT_GOAL)
    assert "newer goal" in first.ends(ABORTED).message
    system.place("ego_vehicle", (-20, -6.75, 0.1))
    assert "jumped" in second.ends(ABORTED).message


def test_a_goal_behind_a_parked_car_fails(system):
    parked = system.spawn("vehicle.audi.tt", (30, -6.75, 0.1))
    try:
        assert "a vehicle or a walker is in its way" in go_to(system, *LEFT_GOAL).ends(ABORTED).message
    finally:
        parked.destroy()


def test_a_goal_fails_when_drive_ends(system):
    system.pause()
    goal = go_to(system, *LEFT_GOAL)
    system.drive.send_signal(signal.SIGINT)
    assert "`drive` is ending" in goal.ends(ABORTED).message
    assert system.drive.wait() == 130
