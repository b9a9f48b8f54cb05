"""Reading the layouts of `PositionCommand`, and the pilot's decisions."""

import math
from types import SimpleNamespace

import pytest

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.tools.planner_adapter.pilot import Pilot, Situation
from carla_air_ros.tools.planner_adapter.position_command import PositionCommand, command_type, read_command


def vector(x, y, z):
    return SimpleNamespace(x=x, y=y, z=z)


class Flagged(SimpleNamespace):
    """A layout with a flag. EGO-Planner's has this misspelling."""

    TRAJECTORY_STATUS_READY, TRAJECTROY_STATUS_ABORT = 1, 4


def test_fields_are_read_by_name_and_only_the_position_is_needed():
    at, moving = vector(1, 2, 3), {"velocity": vector(4, 5, 6), "acceleration": vector(7, 8, 9)}
    full = Flagged(
        position=at, **moving, jerk=vector(math.nan, 0, 0), yaw=0.5, yaw_dot=-0.25, trajectory_flag=1
    )
    assert read_command(full) == ((1, 2, 3), (4, 5, 6), (7, 8, 9), 0.5, -0.25)
    assert read_command(SimpleNamespace(position=at, yaw=0.5, yaw_dot=math.nan)).yaw_rate_rad_s == 0
    bare = read_command(SimpleNamespace(position=at))
    assert [frames.yaw_of(point.pose.orientation) for point in bare.waypoints(0.7)] == pytest.approx(
        [0.7] * 3
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"trajectory_flag": 4}, "ABORT"),
        ({"velocity": vector(0, math.inf, 0)}, "velocity"),
        ({"yaw": math.nan}, "yaw"),
    ],
)
def test_a_failed_or_absurd_command_is_refused(fields, cause):
    with pytest.raises(BadInput, match=cause):
        read_command(Flagged(position=vector(1, 2, 3), **fields))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_msgs/msg/PositionCommand", "not installed. It comes with your planner"),
        ("PositionCommand", "not the name of a message type"),
        ("std_msgs/msg/String", "no field 'position'"),
        ("sensor_msgs/msg/JointState", "neither a Point nor a Vector3"),
    ],
)
def test_a_type_that_cannot_serve_is_named(name, cause):
    with pytest.raises(ConfigError, match=cause):
        command_type(name)


def test_a_command_goes_on_for_a_moment_and_ends_in_a_stop():
    now, soon, end = PositionCommand((1, 2, 3), (1, -2, 0), (2, 0, 0.5), 0.1, 0.5).waypoints(0.0)
    assert (now.time_s, now.pose.position, now.velocity) == (0, (1, 2, 3), (1, -2, 0))
    assert (soon.time_s, *soon.pose.position, *soon.velocity) == pytest.approx(
        (0.4, 1.56, 1.2, 3.04, 1.8, -2, 0.2)
    )
    assert frames.yaw_of(soon.pose.orientation) == pytest.approx(0.3)
    assert end.velocity == (0, 0, 0)
    assert math.dist(end.pose.position, soon.pose.position) == pytest.approx(7.28 / (2 * 3))


class Run:
    """A pilot with what it has put out."""

    def __init__(self, **options):
        self.flown, self.goals, self.reports, self.now_s = [], [], [], 100.0
        self.report = self.reports.append
        self.pilot = Pilot(self, **options)

    def gap_m(self, way):
        """A wall stands at y = 6."""
        return min(max(6 - y, 0) for _, y, _ in way)

    def fly(self, waypoints):
        self.flown.append(waypoints[0].pose.position)

    def send_goal(self, goal):
        self.goals.append(goal.position)

    def tick(self, position, command=None, count=1, **state):
        self.flown.clear()
        for _ in range(count):
            self.now_s += 0.05
            self.pilot.on_tick(Situation(self.now_s, Motion(Pose(position)), **state), command)
        return self.flown


def moving(*position):
    return PositionCommand(position, (1, 0, 0))


@pytest.fixture
def run():
    """A drone in flight to the goal (9, 4, 1)."""
    run = Run()
    run.pilot.on_goal(Pose((9, 4, -0.5)))
    run.tick((2, 3, 1), count=12)
    assert run.goals == [(9, 4, 1)] and run.tick((2, 3, 1), moving(2.1, 3, 1)) == [(2.1, 3, 1)]
    return run


def test_a_goal_waits_for_the_take_off_and_for_the_planner():
    run, ground = Run(), {"position": (2, 3, -0.5), "is_landed": True}
    assert not run.tick(**ground, command=moving(2, 3, -0.4), count=20)
    run.pilot.on_goal(Pose((9, 4, 2)))
    assert run.tick(**ground) == run.tick((2.1, 3, 0.6)) == [(2, 3, 1)]
    run.tick((2, 3, 0.95), count=30, hindrance="it is dark")
    run.tick((2, 3, 1), count=5)
    assert not run.goals and run.reports == ["The drone takes off.", "The goal waits, because it is dark."]
    run.tick((2, 3, 1), count=30)
    assert run.goals == [(9, 4, 2)]


def test_a_take_off_that_fails_is_given_up_with_its_goal():
    run = Run()
    run.pilot.on_goal(Pose((9, 4, 2)))
    run.tick((2, 3, -0.5), count=610, is_landed=True)
    assert not run.tick((2, 3, 1), count=20) and not run.goals and "has failed" in run.reports[-1]


def test_it_can_take_off_without_a_goal():
    assert Run(takes_off_at_once=True).tick((2, 3, -0.5), is_landed=True) == [(2, 3, 1)]


def test_a_planner_that_ran_ahead_is_not_chased_and_gets_the_goal_again(run):
    assert not run.tick((2, 3, 1), moving(6, 3, 1)) and "4.0 m away" in run.reports[-1]
    assert not run.tick((2, 3, 1), moving(3, 3, 1))  # a wall may stand between them
    assert not run.tick((2, 3, 1), PositionCommand((9, 4, 1)), count=15)
    assert run.goals == [(9, 4, 1)] * 2
    assert run.tick((2, 3, 1), moving(2, 3.1, 1)) == [(2, 3.1, 1)]


def test_before_an_obstacle_the_drone_goes_back_to_where_the_planner_can_start(run):
    for y in (4.9, 5.2):
        assert run.tick((2, y, 1), PositionCommand((2, y, 1), (0, 0.5, 0))) == [(2, y, 1)]
    assert run.tick((2, 5.3, 1), PositionCommand((2, 5.3, 1), (0, 1, 0)), count=3) == [(2, 4.9, 1)]
    assert "leads into an obstacle" in run.reports[-1]
    assert run.tick((2, 5.7, 1), PositionCommand((2, 5.7, 1), (0, -1, 0))) == [(2, 5.7, 1)]


def test_a_planner_that_is_stuck_before_an_obstacle_gets_the_goal_three_more_times(run):
    here = (2, 5.3, 1)
    run.tick(here, PositionCommand(here, (0, 1, 0)))
    run.tick(here, PositionCommand(here), count=190)
    assert len(run.goals) == 1
    run.tick(here, PositionCommand(here), count=900)
    assert len(run.goals) == 4 and "finds no way" in run.reports[-1]


def test_a_planner_that_finds_a_way_after_a_stop_is_left_alone(run):
    here = (2, 5.3, 1)
    run.tick(here, PositionCommand(here, (0, 1, 0)))
    run.tick(here, moving(*here), count=300)
    assert len(run.goals) == 1


def test_a_restarted_planner_gets_the_goal_again(run):
    run.pilot.on_new_planner(run.now_s)
    run.tick((2, 3, 1), count=5)
    assert len(run.goals) == 1
    run.tick((2, 3, 1), count=10)
    assert run.goals == [(9, 4, 1)] * 2


def test_nothing_is_flown_without_depth(run):
    assert not run.tick((2, 3, 1), moving(2.2, 3, 1), hindrance="no image arrives")
    assert run.reports[-1] == "The drone stops, because no image arrives."


def test_after_the_arrival_the_repeated_command_leaves_the_drone_to_the_user(run):
    assert run.tick((8.8, 4, 1), PositionCommand((9, 4, 1)), count=5) == [(9, 4, 1)]
    assert not run.tick((20, 4, 6), PositionCommand((9, 4, 1)), count=40)
    assert len(run.goals) == 1 and not run.reports
