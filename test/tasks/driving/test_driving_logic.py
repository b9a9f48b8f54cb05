"""The benchmark's parts that need no simulator. The town is the sandbox's, a grid of known measures."""

import json
import math

import carla
import networkx
import numpy as np
import pytest
from rclpy.serialization import serialize_message
from scipy import stats

from carla_air_ros.client import ObjectDecoder, raw_stamp_ns
from carla_air_ros.errors import ConfigError
from carla_air_ros.sandbox.scene import town
from carla_air_ros.tasks.driving import episodes, infractions, planner, plot, results, tables
from carla_air_ros.tasks.driving.drive import judge
from carla_air_ros.tasks.driving.pipeline import CarGeometry, ModularPipeline, Observation, State
from carla_air_ros.tasks.driving.planner import NoRoute
from carla_air_ros.tasks.driving.traffic_vehicles import TrafficVehicles
from carla_air_ros.tools.lanes.network import LaneNetwork
from carla_air_ros.tools.lanes.route import Command, RouteProgress
from carla_air_ros.tools.traffic.hazards import Bodies
from carla_air_ros.tools.traffic.walkers import TrafficWalkers
from support.ros import make
from support.system import turned

# Streets cross at (-45, -5) and (50, -5). Lanes are 3.5 m wide, and a junction begins 12 m from its middle.
EASTBOUND_Y, LINE_X = -6.75, 38.0
GOALS = {Command.LEFT: (51.75, 30.0), Command.RIGHT: (48.25, -40.0), Command.STRAIGHT: (90.0, EASTBOUND_Y)}
HALF_SIZE = np.array([2.4, 1.0])


@pytest.fixture(scope="module")
def network():
    return LaneNetwork(town.NAME, town.opendrive())


def route_to(network, goal):
    return planner.plan(network, np.array([0.0, EASTBOUND_Y, 0.0]), 0.0, *goal)


@pytest.mark.parametrize(
    ("command", "length_m"),
    [
        (Command.LEFT, LINE_X + 13.75 * math.pi / 2 + 23),
        (Command.RIGHT, LINE_X + 10.25 * math.pi / 2 + 23),
        (Command.STRAIGHT, 90.0),
    ],
)
def test_a_route_has_its_geometric_length_and_announces_its_turn(network, command, length_m):
    route = route_to(network, GOALS[command])
    assert route.length_m == pytest.approx(length_m, abs=1.0)
    assert route.time_budget_s == pytest.approx(length_m * 0.36, abs=0.4)
    commands = [route.command_at(index) for index in range(len(route.points))]
    assert set(commands) == {Command.FOLLOW_LANE, command} and commands[-1] is Command.FOLLOW_LANE
    assert route.points[commands.index(command), 0] == pytest.approx(LINE_X - 15, abs=0.6)


def test_a_goal_behind_the_car_is_reached_round_the_block_and_one_off_the_road_is_refused(network):
    assert [p.command for p in route_to(network, (-20.0, EASTBOUND_Y)).passages] in (
        [Command.LEFT] * 4,
        [Command.RIGHT] * 4,
    )
    with pytest.raises(NoRoute, match="is 33 m from the nearest lane"):
        route_to(network, (0.0, 30.0))


@pytest.mark.parametrize("name", ["Town01", "Town02", "Town10HD_Opt"])
def test_routes_of_real_towns_are_the_shortest_and_follow_carlas_lanes(shared_file, name):
    text = shared_file(f"maps/{name}.xodr").read_text()
    network, truth = LaneNetwork(name, text), carla.Map(name, text)
    assert networkx.is_strongly_connected(network.graph)
    for start, goal in np.random.default_rng(3).integers(len(network.points), size=(4, 2)).tolist():
        route = planner.shortest(network, start, goal)
        least_m = networkx.dijkstra_path_length(network.graph, start, goal, "cost_m")
        assert (
            least_m - 6 * ("10" in name) - 1e-6 <= route.length_m <= least_m + 1e-6
        )  # a lane change costs 1 m
        for (x, y, z), (east, north, _) in zip(
            route.points[:-1:9], np.diff(route.points, axis=0)[::9], strict=True
        ):
            lane = truth.get_waypoint(carla.Location(x, -y, z), project_to_road=False)
            ahead = lane.transform.get_forward_vector()
            assert lane.is_junction or ahead.x * east - ahead.y * north > 0.9 * math.hypot(east, north)


def test_each_task_has_routes_of_its_kind_and_a_seed_repeats_them(network):
    def turns(route):
        east, north, _ = np.diff(route.points, axis=0).T
        return round(np.abs(np.diff(np.unwrap(np.arctan2(north, east)))).sum() / (math.pi / 2))

    straight, one_turn, free, dynamic = (
        [episodes.route_of(network, task, 11, number) for number in range(6)] for task in episodes.TASKS
    )
    assert {*map(turns, straight)} == {0} and {*map(turns, one_turn)} == {1} and max(map(turns, free)) > 2
    assert all(np.array_equal(a.points, b.points) for a, b in zip(free, dynamic, strict=True))
    assert len({route.length_m for route in (*free, episodes.route_of(network, "navigation", 12, 0))}) == 7


def test_weathers_take_turns_or_cross_with_every_route():
    turns = episodes.schedule(["one-turn", "straight"], 3, ["test"], every_weather=False)
    assert [episode.weather for episode in turns[:3]] == ["CloudyNoon", "SoftRainSunset", "CloudyNoon"]
    assert [episode.task for episode in turns] == ["straight"] * 3 + ["one-turn"] * 3
    crossed = episodes.schedule(["straight"], 25, list(episodes.WEATHERS), every_weather=True)
    assert len(set(crossed)) == 150 and all(hasattr(carla.WeatherParameters, e.weather) for e in crossed)


@pytest.mark.parametrize(
    ("x", "y", "yaw_deg", "opposite", "pavement"),
    [
        (0, EASTBOUND_Y, 0, 0, 0),
        (3.3, -5.44, 0, 0.28, 0),
        (3.3, -5.36, 0, 0.32, 0),
        (-7, -8.3, 0, 0, 0.4),
        (0, EASTBOUND_Y, 180, 1, 0),
        (0, -7.5, -89.9, 0, 1.4 / 4.8),
        (50, -3.25, 0, 0, 0),
    ],
)
def test_the_footprints_shares(network, x, y, yaw_deg, opposite, pavement):
    surfaces, car = infractions.Surfaces(network), (np.array([x, y, 0.0]), math.radians(yaw_deg), HALF_SIZE)
    expected = {"opposite_lane": opposite, "pavement": pavement}
    assert surfaces.shares(*car) == pytest.approx(expected, abs=0.006)
    assert surfaces.faults(*car) == [kind for kind, share in expected.items() if share > 0.3]


@pytest.mark.parametrize("step_s", [0.1, 0.05, 0.02])
def test_a_lasting_fault_counts_every_two_seconds_and_each_victim_counts(step_s):
    ten_seconds = [(7 + tick, "pavement", 0) for tick in range(round(10 / step_s))]
    assert [round((t - 7) * step_s, 6) for t, _ in infractions.counted(ten_seconds, step_s)] == [
        0,
        2,
        4,
        6,
        8,
    ]
    bumps = [
        (9, "collision_car", 5),
        (1, "collision_car", 5),
        (1, "collision_car", 5),
        (4, "collision_car", 6),
    ]
    assert infractions.counted(bumps, step_s) == [(1, "collision_car"), (4, "collision_car")]


def bodies_of(*rows):
    """Each is x, y, heading in degrees, speed, and whether it is a walker."""
    x, y, yaw_deg, speed, walks = np.array(rows, float).T
    yaw = np.radians(yaw_deg)
    velocities = np.c_[speed * np.cos(yaw), speed * np.sin(yaw)]
    sizes = np.where(walks[:, None], 0.2, HALF_SIZE)
    return Bodies(np.arange(len(rows)), np.c_[x, y, 0 * x], yaw, velocities, sizes, walks > 0)


@pytest.mark.parametrize(("speed", "expected"), [(3.0, [1, 3]), (0.0, [])])
def test_a_moving_car_hits_the_walkers_that_touch_its_box(speed, expected):
    nose, side = HALF_SIZE
    rows = [(0, nose + 0.15), (0, nose + 0.25), (side + 0.15, -1), (side + 0.25, -1)]
    scene = bodies_of((0, 0, 90, speed, 0), *((x, y, 30, 1, 1) for x, y in rows), (0, -nose, 90, 0, 0))
    assert infractions.walkers_hit(scene, 0) == expected


def decision(network, command, index, *others):
    progress = RouteProgress(route_to(network, GOALS[command]))
    progress.index = index
    place, yaw = progress.route.points[index], progress.route.yaws_rad[index]
    driver = ModularPipeline(network, CarGeometry(0, 3.0, 1.2), progress)
    bodies = bodies_of((*place[:2], math.degrees(yaw), 5.0, False), *others)
    pedals = driver.control(Observation(0, place, yaw, 5.0, bodies), 0.1)
    return driver.state, pedals


def test_the_driver_has_a_state_for_each_way_through_a_junction(network):
    (left, to_left), (right, to_right), (across, level) = (
        decision(network, command, 90) for command in GOALS
    )
    assert (left, right, across) == (State.TURN_LEFT, State.TURN_RIGHT, State.CROSS_JUNCTION)
    assert to_left.steer < -0.05 and to_right.steer > 0.05 and abs(level.steer) < 1e-3
    assert to_left.brake > 0 and level.throttle > 0


@pytest.mark.parametrize(
    ("other", "is_hazard"),
    [
        ((38, EASTBOUND_Y, 0, 0, False), True),
        ((22, EASTBOUND_Y, 0, 8, False), False),  # behind
        ((36, -3.25, 180, 5, False), False),  # oncoming
        ((36, -10, 0, 1.5, True), False),  # along the pavement
        ((36, -10, 90, 1.5, True), True),  # off the kerb
        ((48.25, 3, -90, 3, False), True),  # in the junction
        ((48.25, 12, -90, 0, False), False),  # waiting at it
    ],
)
def test_the_driver_brakes_for_hazards_only(network, other, is_hazard):
    state, pedals = decision(network, Command.STRAIGHT, 60, other)
    assert (state, pedals.brake > 0) == (State.HAZARD_STOP if is_hazard else State.FOLLOW_ROAD, is_hazard)


def test_some_walkers_cross_the_road_and_too_many_cars_are_refused(network):
    truth, walkers = (
        carla.Map("town", town.opendrive()),
        TrafficWalkers(network, 30, np.random.default_rng(2)),
    )
    places, on_road = np.array([pose.position[:2] for pose in walkers.starts]), set()
    for _ in range(100):
        bodies = bodies_of(*((x, y, 0, 0, True) for x, y in places), (900, 0, 0, 0, False))
        places += 0.4 * walkers.velocities(bodies, np.arange(30))
        lanes = [truth.get_waypoint(carla.Location(x, -y, 0), project_to_road=False) for x, y in places]
        on_road |= {walker for walker, lane in enumerate(lanes) if lane is not None}
    assert 3 <= len(on_road) <= 15
    with pytest.raises(ConfigError, match="has room for about"):
        TrafficVehicles(network, 500, route_to(network, GOALS[Command.LEFT]), np.random.default_rng(2))


@pytest.mark.parametrize("frame", ["map", "a_longer_name"])
def test_objects_are_read_as_rclpy_wrote_them(frame):
    decoder = ObjectDecoder()
    for count, shift in ((3, 0), (3, 10), (1, 20), (0, 0)):
        fields = [
            {
                "header.frame_id": frame,
                "id": shift + n,
                "pose.position": (shift, n, 0.5),
                "classification": 4 + n,
            }
            | {
                "pose.orientation": turned(40 * n),
                "twist.linear": (n, -2, 0),
                "shape.dimensions": [4.0, 1.0 + n, 9.0],
            }
            for n in range(count)
        ]
        items = [make("derived_object_msgs/msg/Object", item) for item in fields]
        stamp = {"header.frame_id": frame, "header.stamp.sec": 7, "header.stamp.nanosec": 9}
        data = serialize_message(make(decoder.TYPE_NAME, {**stamp, "objects": items}))
        bodies = Bodies.of(decoder.decode(data))
        assert raw_stamp_ns(data) == 7_000_000_009 and len(bodies.ids) == count
        for n, row in enumerate(zip(*bodies, strict=True)):
            expected = (shift + n, shift, n, 0.5, math.radians(40 * n), n, -2, 2, (1 + n) / 2, int(n == 0))
            assert np.hstack(row) == pytest.approx(expected)


@pytest.mark.parametrize("count", [0, 1, 19, 25])
def test_the_intervals_are_wilsons_and_poissons(count):
    wilson = stats.binomtest(count, 25).proportion_ci(method="wilson")
    assert tables.share_interval(count, 25) == pytest.approx(tuple(wilson))
    least_km, most_km = tables.spacing_interval_km(count, 8.5)
    assert stats.poisson.cdf(count, 8.5 / least_km) == pytest.approx(0.025)
    assert stats.poisson.sf(count - 1, 8.5 / most_km) == pytest.approx(0.025 if count else 1)


def episode(number, success=True, **counts):
    return {
        **{"task": "navigation", "number": number, "weather": "WetNoon", "success": success, "events": []},
        **{"time_s": 60.0, "time_budget_s": 90.0, "distance_m": 300.0, "track": [[0, 0]]},
        "infractions": dict.fromkeys(infractions.KINDS, 0) | counts,
        "route": {"length_m": 250.0, "commands": [], "points": [[0, 0], [250, 0]]},
    }


CONDITIONS = {"seed": 4, "driver": "own", "wait_for_command": False, "cars": 2, "walkers": 3}
CONDITIONS |= {"map": "T", "map_sha256": "ab", "vehicle": "v", "step_s": 0.1}
CONTENT = {
    **{"version": 1, "conditions": CONDITIONS, "note": "für später"},
    "episodes": [episode(0), episode(1, pavement=2), episode(2, False, pavement=1), episode(3)],
}


def test_the_tables_count_success_and_kilometres():
    success, spacing = tables.tables(results.Results.model_validate(CONTENT))
    assert [next(column.cells) for column in success.columns] == [
        "navigation",
        "4",
        "75 [30, 95]",
        "50 [15, 85]",
        "250 m",
    ]
    assert list(spacing.columns[1].cells)[:2] == ["> 1.20\n[0.33, inf]", "0.40 (n=3)\n[0.14, 1.94]"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_a_user_saved_again_keeps_everything(tmp_path, encoding):
    real, link = tmp_path / "real [1] $x.json", tmp_path / "link.json"
    real.write_bytes(json.dumps(CONTENT, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding))
    link.symlink_to(real)
    with results.opened(link) as file:
        file.save(file.resume(results.Conditions(**CONDITIONS)))
        with pytest.raises(ConfigError, match="another run is writing"), results.opened(real):
            pass
    assert json.loads(real.read_text()) == CONTENT and set(tmp_path.iterdir()) == {real, link}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(CONTENT)[:-200], "damaged"),
        ("[]", "no results file"),
        ("[" * 100_000, "damaged"),
        (json.dumps({**CONTENT, "version": 2}), "its version is 2"),
        (json.dumps({**CONTENT, "episodes": [episode(0)] * 2}), "an episode twice"),
        (json.dumps({**CONTENT, "episodes": [episode(0, pavement=-1)]}), "episodes.0.infractions.pavement"),
        (json.dumps({**CONTENT, "conditions": {**CONDITIONS, "seed": 5}}), "with seed 5, and not 4"),
        (json.dumps({**CONTENT, "conditions": {**CONDITIONS, "map_sha256": "cd"}}), "with map_sha256 cd"),
    ],
    ids=range(8),
)
def test_a_damaged_file_or_one_of_another_run_is_refused_and_left(tmp_path, text, cause):
    (path := tmp_path / "results.json").write_text(text)
    with pytest.raises(ConfigError, match=cause), results.opened(path) as file:
        file.save(file.resume(results.Conditions(**CONDITIONS)))
    assert path.read_text() == text and list(tmp_path.iterdir()) == [path]


def test_the_plot_replaces_only_its_own_kind(network, tmp_path):
    plot.save(results.Results.model_validate(CONTENT), network, path := tmp_path / "results.png")
    plot.check_free(path)
    path.write_bytes(b"\x89PNG of a holiday")
    with pytest.raises(ConfigError, match="would replace"):
        plot.check_free(path)


@pytest.mark.parametrize(
    "has_arrived, worst_off_m, past_m, outcome",
    [
        (True, 0.7, 1.3, "arrived"),
        (False, 0.7, 1.3, "out of time"),
        (True, 71.0, 1.3, "left its route"),
        (True, 0.7, 6.5, "passed the goal, and was 6.5 m from it"),
    ],
)
def test_a_drive_has_arrived_only_along_its_route_and_at_its_goal(has_arrived, worst_off_m, past_m, outcome):
    assert judge(has_arrived, worst_off_m, past_m).startswith(outcome)
