"""The adapter's reading of setpoints, its paths, and PX4's rules for arming and modes, without a process."""

import math

import pytest

from carla_air_ros.frames import Motion, Pose, quaternion_from_rpy
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.tools.mavros import setpoints
from carla_air_ros.tools.mavros.commander import Commander, Mode
from carla_air_ros.tools.mavros.main import main
from carla_air_ros.tools.mavros.setpoints import Attitude, Target
from carla_air_ros.tools.mavros.tracking import PathMaker
from support.ros import make

NAN = math.nan
NO_POSITION, NO_VELOCITY, NO_ACCELERATION, NO_YAW, NO_YAW_RATE = 7, 56, 448, 1024, 2048
UP = Target((1.0, 2.0, 8.0))


def raw(type_mask, coordinate_frame=1, **more):
    values = {"position": (1, 2, 3), "velocity": (4, 5, 6), "acceleration_or_force": (7, 8, 9)}
    fields = {"type_mask": type_mask, "coordinate_frame": coordinate_frame, "yaw": 0.5, "yaw_rate": 0.25}
    message = make("mavros_msgs/msg/PositionTarget", values | fields | more)
    return setpoints.from_position_target(message, heading_rad=math.pi / 2)


def flat(target):
    return [*target.position, *target.velocity, *target.acceleration, *target[3:]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0,), [1, 2, 3, 4, 5, 6, 7, 8, 9, 0.5, 0.25]),
        ((3 + 32 + NO_ACCELERATION + NO_YAW,), [NAN, NAN, 3, 4, 5, NAN, NAN, NAN, NAN, NAN, 0.25]),
        # Heading north, forward is +y and left is -x.
        ((NO_YAW_RATE, 8), [NAN, NAN, NAN, -5, 4, 6, -8, 7, 9, 0.5 + math.pi / 2, NAN]),
    ],
)
def test_the_mask_and_the_frame_of_a_raw_setpoint(arguments, expected):
    assert flat(raw(*arguments)) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"type_mask": 0, "coordinate_frame": 0}, "coordinate_frame is 0"),
        ({"type_mask": 1}, "together"),
        ({"type_mask": 512}, "FORCE"),
        ({"type_mask": 4 + 32 + 256}, "for z"),
        ({"type_mask": NO_VELOCITY + NO_ACCELERATION, "coordinate_frame": 8}, "for x and y"),
        ({"type_mask": 0, "velocity": (0, math.inf, 0)}, "velocity is inf"),
    ],
)
def test_a_raw_setpoint_that_px4_would_not_fly_is_refused(arguments, cause):
    with pytest.raises(BadInput, match=cause):
        raw(**arguments)


def test_an_attitude_target_gives_an_orientation_or_rates_and_a_scaled_thrust():
    def read(type_mask, thrust=0.5):
        fields = {
            "orientation": (0, 0, 3, 4),
            "body_rate": (1, 2, 3),
            "type_mask": type_mask,
            "thrust": thrust,
        }
        return setpoints.from_attitude_target(make("mavros_msgs/msg/AttitudeTarget", fields), 1.5)

    assert read(7) == read(0) == Attitude(0.75, (0, 0, 0.6, 0.8))
    assert read(128, thrust=0.9) == Attitude(1.0, None, (1, 2, 3))
    for arguments, cause in (((64,), "IGNORE_THRUST"), ((128 + 4,), "one axis"), ((0, NAN), "thrust is nan")):
        with pytest.raises(BadInput, match=cause):
            read(*arguments)


def test_an_attitude_and_a_thrust_are_paired_in_either_order_and_each_is_used_once():
    pairs, turning = setpoints.ThrustPairs(), Attitude(0.0, None, (1, 2, 3))
    assert pairs.add_attitude(turning) is None and pairs.add_thrust(0.6) == (0.6, None, (1, 2, 3))
    assert pairs.add_thrust(0.7) is None and pairs.add_attitude(turning) == (0.7, None, (1, 2, 3))
    with pytest.raises(BadInput, match="setpoint_attitude/thrust"):
        for _ in range(11):
            assert pairs.add_attitude(turning) is None


@pytest.mark.parametrize(
    ("target", "first", "last"),
    [
        (Target((1, 2, 3)), (1, 2, 3, 0, 0, 0), (1, 2, 3, 0, 0, 0)),
        (Target((NAN, NAN, 3), (1, 2, NAN)), (10, 20, 3, 1, 2, 0), (11, 22, 3, 1, 2, 0)),
        (Target(acceleration=(2, 4, 1)), (10, 20, 30, 3, -2, 1), (14, 20, 31.5, 5, 2, 2)),
        (Target(velocity=(30, 40, -9)), (10, 20, 30, 7.2, 9.6, -1.5), (17.2, 29.6, 28.5, 7.2, 9.6, -1.5)),
    ],
)
def test_a_path_starts_from_the_drone_on_the_axes_that_are_left_free(target, first, last):
    path = PathMaker().path(target, Motion(Pose((10, 20, 30)), (3, -2, 1)), 0.05)
    assert [(*p.position, *p.velocity) for p in path] == [pytest.approx(first), pytest.approx(last)]


def test_a_yaw_rate_adds_up_but_never_runs_far_ahead_of_the_drone():
    paths, now = PathMaker(), Motion(Pose(orientation=quaternion_from_rpy(0, 0, 3.0)))
    headings = [paths.path(UP._replace(yaw_rate_rad_s=2.0), now, 0.1)[0].yaw_rad for _ in range(5)]
    assert headings == pytest.approx([3.0, 3.2, 3.4, 3.5, 3.5])


class Flight:
    """A commander at (1, 2, 3), with both its clocks and the drone in the test's hands."""

    def __init__(self):
        self.now_s = self.wall_s = 0.0
        self.commander = Commander(0.0, Motion(Pose((1, 2, 3))), True, print, lambda: self.wall_s)

    def tick(self, position=(1, 2, 3), sim_s=0.1, wall_s=0.1):
        self.now_s, self.wall_s = self.now_s + sim_s, self.wall_s + wall_s
        self.commander.on_tick(self.now_s, Motion(Pose(position)), position[2] <= 3)
        return self.commander.setpoint


@pytest.mark.parametrize(("sim_s", "wall_s", "stays"), [(9, 0.9, True), (0.9, 9, True), (1.1, 1.1, False)])
def test_offboard_needs_a_stream_and_ends_when_that_is_lost_by_both_clocks(sim_s, wall_s, stays):
    commander = (flight := Flight()).commander
    with pytest.raises(BadInput, match="2 Hz"):
        commander.set_mode(Mode.OFFBOARD)
    commander.receive(UP)
    commander.set_mode(Mode.OFFBOARD)
    assert flight.tick() is None
    commander.arm()
    assert flight.tick((4, 5, 6), sim_s - 0.1, wall_s - 0.1).position == (UP.position if stays else (4, 5, 6))
    assert commander.mode is (Mode.OFFBOARD if stays else Mode.LOITER)


@pytest.mark.parametrize(
    ("setpoint", "lifts"),
    [
        (Target((9, 9, 3)), False),
        (Target(velocity=(1, 1, 0)), False),
        (Target(velocity=(0, 0, 0.2)), True),
        (Attitude(0.1), False),
        (Attitude(0.7), True),
    ],
)
def test_on_the_ground_only_a_climb_is_flown_and_an_idle_drone_is_disarmed_after_10_s(setpoint, lifts):
    commander = (flight := Flight()).commander
    commander.arm()
    for _ in range(21):
        assert commander.is_armed
        commander.receive(setpoint)
        commander.set_mode(Mode.OFFBOARD)
        assert (flight.tick(sim_s=0.5) is setpoint) == lifts
    assert commander.is_armed == lifts


@pytest.mark.parametrize(("asked_m", "top_m"), [(NAN, 5.5), (-100, 5.5), (7, 10)])
def test_a_take_off_waits_for_arming_and_ends_in_a_hover(asked_m, top_m):
    commander = (flight := Flight()).commander
    commander.take_off(asked_m)
    assert flight.tick() is None
    commander.arm()
    assert flight.tick().position == (1, 2, top_m) and commander.mode is Mode.TAKEOFF
    assert flight.tick((1, 2, top_m - 0.2)).position == (1, 2, top_m) and commander.mode is Mode.LOITER


def test_a_return_climbs_flies_home_lands_and_disarms():
    commander = (flight := Flight()).commander
    commander.arm()
    flight.tick((7, 10, 5))
    with pytest.raises(BadInput, match="not landed"):
        commander.disarm()
    commander.set_mode(Mode.RETURN)
    assert flight.tick((7, 10, 5)).position == (7, 10, 13)  # 10 m from home, so 10 m above it
    assert flight.tick((7, 10, 13)).position == (1, 2, 13)
    commander.set_mode(Mode.RETURN)
    descent = flight.tick((1, 2, 13))
    assert descent.position[:2] == (1, 2) and descent.velocity == (0, 0, -0.7)
    assert flight.tick(sim_s=1.9) is None and commander.is_armed
    assert flight.tick(sim_s=0.2) is None and not commander.is_armed


@pytest.mark.parametrize("argument", ["--prefix=my mavros", "--thrust-scaling=nan", "--origin=home"])
def test_a_bad_option_is_named(argument, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([argument])
    assert argument.split("=")[0] in capsys.readouterr().err.splitlines()[-1]
