"""The parts of `train imitation` that need neither a simulator nor PyTorch, in the sandbox's town."""

import collections
import math

import numpy as np
import pytest

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.sandbox.scene import town
from carla_air_ros.tasks.driving import planner
from carla_air_ros.tasks.driving.pipeline import CarGeometry, ModularPipeline, Observation
from carla_air_ros.tasks.training.imitation.batches import shares_of, varied
from carla_air_ros.tasks.training.imitation.examples import Examples, obstacle_grid
from carla_air_ros.tasks.training.imitation.extras import Crossers, Extras
from carla_air_ros.tasks.training.imitation.staging import Stager, Staging
from carla_air_ros.tasks.training.imitation.teacher import SteeringNoise, Teacher, seen_bodies
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Command
from carla_air_ros.tools.traffic.hazards import Bodies

# A street runs east to the junction at (50, -5), which begins 12 m from its middle. Lanes are 3.5 m wide.
EASTBOUND_Y = -6.75
GEOMETRY = CarGeometry(7, 2.9, 1.2)


@pytest.fixture(scope="module")
def network():
    return LaneNetwork(town.NAME, town.opendrive())


@pytest.fixture(scope="module")
def stagings(network):
    stager, rng = Stager(network, 6), np.random.default_rng(4)
    return [stager.plan(rng) for _ in range(60)]


def eastwards(network, from_x, to_x):
    return planner.plan(network, np.array([from_x, EASTBOUND_Y, 0.0]), 0.0, to_x, EASTBOUND_Y)


def cars(*places):
    """Cars of 4.8 m by 2 m that stand at (x, y, yaw). The first has the id 7."""
    places, count = np.array(places, float), len(places)
    positions, half_sizes_m = places * (1, 1, 0), np.tile((2.4, 1.0), (count, 1))
    at_rest, no_walkers = np.zeros((count, 2)), np.zeros(count, bool)
    return Bodies(7 + np.arange(count), positions, places[:, 2], at_rest, half_sizes_m, no_walkers)


def seen_from_first(bodies, speed_m_s=5.0):
    return Observation(0, bodies.positions[0], bodies.yaws_rad[0], speed_m_s, bodies)


def test_episodes_are_short_favour_turns_and_end_before_the_driver_slows_for_its_goal(stagings):
    commands = collections.Counter(
        command for s in stagings for command in {s.route.command_at(n) for n in range(s.last_index)}
    )
    assert min(commands[Command.LEFT], commands[Command.RIGHT]) >= 10 and commands[Command.STRAIGHT] >= 3
    for staging in stagings:
        driven_m = staging.last_index / 2
        # From 20 km/h, the driver's gentle stop at 1.25 m/s² takes 12.3 m.
        assert 8 < driven_m < 52 and staging.route.length_m - driven_m > 12.3


def test_the_car_starts_off_its_lanes_middle_and_no_two_cars_start_in_one_place(stagings):
    offsets_m = [math.dist(s.start.position, s.route.points[0]) for s in stagings]
    errors_rad = [math.sin(frames.yaw_of(s.start.orientation) - s.route.yaws_rad[0]) for s in stagings]
    assert 0.3 < np.mean(offsets_m) < 0.7 and min(errors_rad) < -0.2 and max(errors_rad) > 0.2
    assert 5 < sum(not any(s.start_velocity) for s in stagings) < 30
    for staging in stagings:
        starts = [route.points[0] for route in (staging.route, *staging.other_routes)]
        assert len(starts) == 7
        assert min(math.dist(a, b) for n, a in enumerate(starts) for b in starts[:n]) > 4.5


def test_a_town_without_room_for_the_other_cars_is_refused(network):
    with pytest.raises(ConfigError, match="no room for 500 other cars"):
        Stager(network, 500).plan(np.random.default_rng(0))


def test_only_a_leader_stops_on_an_open_road_and_it_is_not_always_the_same_car(network):
    routes = [eastwards(network, x, 90.0) for x in (-30.0, -20.0, 10.0)]
    staging, stopped = Staging(routes[0], 60, None, None, routes[1:], True), set()
    for seed in range(6):
        extras = Extras(network, staging, np.random.default_rng(seed))
        starts = [(*start.position[:2], 0.0) for start in extras.starts[:2]]
        bodies = cars((-30.0, EASTBOUND_Y, 0.0), *starts)
        brakes = np.array([extras.pedals(bodies, np.array([1, 2]), 0, t)[:, 2] for t in range(0, 100, 5)])
        (car,) = np.flatnonzero(brakes.any(axis=0))
        assert starts[car][0] == pytest.approx(-20.0, abs=1) and not brakes[:, car].all()
        stopped.add(car)
    assert stopped == {0, 1}


def test_some_walkers_cross_the_lane_from_either_side_and_the_others_stay_on_the_pavement(network):
    staging = Staging(eastwards(network, -28.0, 35.0), 110, None, None, [], False)
    crossers = Crossers(network, staging, 60, np.random.default_rng(2))
    starts = np.array([start.position[:2] for start in crossers.starts])
    places = starts.copy()
    for tick in range(300):
        places += 0.1 * crossers.velocities(places, min(0.55 * tick, 55.0))
    assert np.abs(places[:, 1] + 5).min() > 3.5
    assert 25 < np.all(places == starts, axis=1).sum() < 55
    has_crossed = (starts[:, 1] > EASTBOUND_Y) != (places[:, 1] > EASTBOUND_Y)
    assert set(places[has_crossed, 1] > EASTBOUND_Y) == {False, True}


def test_the_noise_comes_in_triangular_pulses_to_both_sides_with_pauses():
    noise = SteeringNoise(np.random.default_rng(1))
    values = np.array([noise.at(tick / 100) for tick in range(20_000)])
    assert 0.35 < np.mean(values == 0) < 0.55
    assert -0.45 <= values.min() < -0.35 and 0.35 < values.max() <= 0.45
    # A triangle has no jump, and bends only at its three corners.
    assert np.abs(np.diff(values)).max() < 0.016 and np.mean(np.abs(np.diff(values, 2)) > 1e-9) < 0.03


def test_the_camera_sees_50_degrees_to_each_side_of_the_nose():
    north = math.pi / 2
    # The camera is at (3, 12.4), so 10 m ahead its view reaches 11.9 m to each side.
    inside, outside, beside, behind = (14.5, 20.0, north), (15.5, 20.0, north), (-0.5, 11, north), (3, 2, 0)
    poking_in = (-11.0, 22.4, 0.0)
    bodies = cars((3.0, 10.0, north), outside, inside, beside, poking_in, behind)
    assert seen_bodies(seen_from_first(bodies), 7).ids.tolist() == [7, 9, 11]


def test_the_teacher_brakes_for_a_car_ahead_but_not_for_one_that_it_cannot_see(network):
    def lesson(bodies):
        teacher = Teacher(network, GEOMETRY, eastwards(network, 34.0, 90.0), np.random.default_rng(0))
        return teacher.lesson(seen_from_first(bodies), 0.0, 0.1), teacher.progress

    own = (34.0, EASTBOUND_Y, 0.0)
    assert lesson(cars(own, (40.5, EASTBOUND_Y, 0.0)))[0][:4] == ("straight", 5.0, 0.0, 0.0)
    # This one is leaving the junction to the north, 54 degrees to the left.
    hidden = cars(own, (46.0, 6.5, math.pi / 4 + 0.15))
    hidden.velocities[1] = (2.0, -4.0)
    taught, progress = lesson(hidden)
    assert taught.wanted_speed_m_s == pytest.approx(20 / 3.6) and taught.brake == 0
    assert ModularPipeline(network, GEOMETRY, progress).control(seen_from_first(hidden), 0.1).brake == 1


def test_the_label_steers_back_to_the_lane_whatever_the_noise_does_to_the_wheel(network):
    teacher = Teacher(network, GEOMETRY, eastwards(network, 0.0, 30.0), np.random.default_rng(3))
    too_far_left = seen_from_first(cars((0.0, EASTBOUND_Y + 0.5, 0.0)), speed_m_s=0.0)
    lessons = [teacher.lesson(too_far_left, tick / 10, 0.1) for tick in range(200)]
    (steer,) = {lesson.steer for lesson in lessons}
    # Pure pursuit of a point 0.5 m to the right and 1.5 m ahead of the middle, from the rear axle.
    assert steer == pytest.approx(math.atan(2.9 * 2 * 0.5 / (2.95**2 + 0.5**2)) / 1.2, abs=0.01)
    applied = [lesson.noisy_control.steer for lesson in lessons]
    assert min(applied) < steer - 0.2 and max(applied) > steer + 0.2


def test_the_grid_marks_the_cells_of_near_cars_and_of_near_walkers_apart():
    car, walker, far = (6, (150, 10, 200, 47), 5), (4, (33, 35, 40, 70), 9), (6, (0, 20, 20, 40), 17)
    boxes = np.array([car, walker, far], [("class", "u1"), ("box_px", "f4", 4), ("depth_m", "f4")])
    of_cars, of_walkers = (np.argwhere(plane).tolist() for plane in obstacle_grid(boxes))
    assert of_cars == [[row, column] for row in (0, 1) for column in (9, 10, 11, 12)]
    assert of_walkers == [[1, 2], [2, 2], [3, 2]]


def four_examples():
    images = np.full((4, 88, 200, 3), (60, 90, 120), np.uint8)
    speeds, steers, pushes = np.array([[0, 3, 5, 4], [0.1, 0.2, -0.3, 0.4], [-1, -0.6, 0.1, 0.7]], np.float32)
    return Examples(images, speeds, np.arange(4), steers, pushes, speeds + 1, np.zeros((4, 2, 5, 13), bool))


def test_braking_is_drawn_more_often_than_cruising_and_standing_less():
    standing, braking, cruising, accelerating = shares_of(four_examples())
    assert 0 < standing < cruising == accelerating < braking


def test_waiting_for_a_walker_ahead_is_drawn_more_often_but_not_waiting_for_a_car():
    examples = four_examples().rows([0, 0, 0, 2])
    examples.obstacles[[0, 1, 2, 3], [1, 0, 1, 1], 2, [6, 6, 12, 6]] = True
    walker, car, walker_aside, passing = shares_of(examples) / shares_of(four_examples())[[0, 0, 0, 2]]
    assert walker > car == walker_aside == passing == 1


def test_a_batch_varies_light_spots_and_idle_commands_but_no_label_and_no_stored_image():
    examples, rows = four_examples(), np.arange(400) % 4
    batch = varied(examples, rows, np.random.default_rng(0))
    assert (examples.images == (60, 90, 120)).all()
    for name in ("speeds_m_s", "steers", "pushes", "wanted_speeds_m_s", "obstacles"):
        assert (getattr(batch, name) == getattr(examples, name)[rows]).all()
    assert set(batch.branches[rows == 0]) == {0, 1, 2, 3} and (batch.branches == rows)[rows > 0].all()
    greens = batch.images[:, :, :, 1].reshape(400, -1)
    assert greens[:, 0].min() < 65 and greens[:, 0].max() > 130
    assert 0.3 < np.mean(greens.min(axis=1) < greens.max(axis=1)) < 0.5
