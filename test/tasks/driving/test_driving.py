"""`drive` and `driving_benchmark` as a user starts them. The truth is what CARLA's own client sees."""

import json
import runpy
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from carla_air_ros.client import connect
from carla_air_ros.errors import BridgeError
from carla_air_ros.link.lease import PREFIX
from carla_air_ros.tasks.driving import planner
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import Episode
from carla_air_ros.tasks.driving.scorer import Scorer
from support.ros import PAUSED, PLAYING, make, ns, xyz
from support.system import CAR, true_matrix
from support.verbs import finished, read_until, started

START, LEFT_GOAL = (18.0, -6.75, 0.0), (51.75, 15.0)


def spawn_background(system, name, type_id, y):
    role = make("diagnostic_msgs/msg/KeyValue", {"key": "role_name", "value": "background"})
    request = {"type": type_id, "id": name, "attributes": [role], "transform.position": (400, y, 1)}
    assert system.ros.call("/carla/spawn_object", request).id > 0


def place_of(system):
    system.step()
    return true_matrix(system.ego)[:2, 3]


def test_drive_steps_the_world_to_its_goal_and_stops_there(system):
    output = finished(system, "drive", "--step", "--goal", *LEFT_GOAL)
    assert "junctions: left" in output and "turn_left" in output and "arrived" in output
    assert np.linalg.norm(place_of(system) - LEFT_GOAL) < 2 and system.ego.get_velocity().length() < 0.05
    assert system.ros.do("/get_simulation_state").state.state == PAUSED


def test_drive_does_not_take_a_teleport_to_its_goal_for_an_arrival(system):
    with started(system, "drive", "--goal", *LEFT_GOAL) as drive:
        system.step_until(lambda: system.ros.node.count_publishers(f"{CAR}/waypoints"), 10**4)
        paths = system.ros.listen(f"{CAR}/waypoints")
        system.step_until(lambda: paths, 10**4)
        system.place("ego_vehicle", (LEFT_GOAL[0], LEFT_GOAL[1] - 6, 0.1), 90)
        system.step_until(lambda: drive.poll() is not None, 10**4)
        output = drive.stdout.read()
    assert drive.returncode == 1 and "another client teleports" in output and "arrived" not in output


def test_the_benchmark_does_not_score_a_teleport_to_the_goal_as_a_success(system):
    def teleport(*_):
        system.place("ego_vehicle", (*LEFT_GOAL, 0.1), 90)

    with connect(domain_id=system.domain_id) as simulation:
        ego = EgoVehicle(simulation, None, is_stepped=True)
        route = planner.plan(ego.network, np.array(START), 0.0, *LEFT_GOAL)
        driver = SimpleNamespace(begin=lambda *_: None, act=teleport)
        with pytest.raises(BridgeError, match="jumped 40 m"):
            Scorer(ego).run(Episode("one-turn", 0, "ClearNoon"), route, driver)


def test_drive_ends_when_another_client_removes_a_sensor_that_it_reads(system):
    system.play()
    with connect(domain_id=system.domain_id) as other:
        other.objects()
        with started(system, "drive") as drive:
            read_until(drive, "waiting for goals")
            other.world.remove_sensor("objects")
            assert "carla/objects was removed" in drive.communicate(timeout=60)[0] and drive.returncode == 1


def test_the_car_keeps_the_sensors_of_a_tool_that_was_killed_just_before(system):
    def leases():
        node = system.ros.node
        return sum(node.count_subscribers(n) for n, _ in node.get_topic_names_and_types() if PREFIX in n)

    with connect(domain_id=system.domain_id) as simulation:
        system.play()
        with started(system, "drive", "--plan-only") as killed:
            read_until(killed, "waiting for goals")
            simulation.protect_spawned()
            system.ros.wait(lambda: leases() == 2)
        ego = EgoVehicle(simulation, None, is_stepped=True)
        system.ros.wait(lambda: leases() == 1)
        assert ego.step().position[:2] == pytest.approx(START[:2], abs=0.1)


def test_drive_waits_behind_a_parked_car_and_fails_by_the_clock(system):
    parked = {"name": "parked", "uri": "vehicle.audi.a2", "initial_pose.pose.position": (34.0, -6.75, 0.05)}
    system.ros.do("/spawn_entity", parked)
    output = finished(system, "drive", "--step", "--distance", 25, code=1)
    assert "hazard_stop" in output and "out of time" in output
    gap_m = 34.0 - 3.71 / 2 - (place_of(system)[0] + 4.18 / 2)
    assert 1 < gap_m < 3 and system.state("parked").pose.position.x == pytest.approx(34.0)


def test_drive_takes_goals_and_is_scored_as_an_external_driver_until_it_goes(system, tmp_path):
    ros, output = system.ros, tmp_path / "external.json"

    def goal_readers():
        return {tuple(info.endpoint_gid) for info in ros.node.get_subscriptions_info_by_topic("/goal_pose")}

    system.play()
    killed = goal_readers()  # DDS lists the `drive` of an earlier test for 20 s, and a goal to it is lost
    with started(system, "drive") as drive:
        read_until(drive, "waiting for goals")
        ros.wait(lambda: goal_readers() - killed)
        for fields, cause in (
            ({"header.frame_id": "odom", "pose.position": (*LEFT_GOAL, 0)}, "its frame is 'odom'"),
            ({"pose.position": (float("nan"), 0, 0)}, "its position is (nan"),
            ({"header.frame_id": "world", "pose.position": (0, 30, 0)}, "from the nearest lane"),
        ):
            ros.send("/goal_pose", fields)
            read_until(drive, cause)
        paths, commands = ros.listen(f"{CAR}/waypoints"), ros.listen(f"{CAR}/route_command")
        flags = ("--task", "one-turn", "--episodes", 2, "--seed", 7, "--driver", "external")
        with started(
            system, "driving_benchmark", *flags, "--wait-for-command", 20, "--output", output
        ) as benchmark:
            read_until(drive, "turn_right")
            read_until(drive, "route of")  # the second episode's
            drive.send_signal(signal.SIGINT)
            assert drive.wait() == 130
            assert "has gone" in benchmark.communicate()[0] and benchmark.returncode == 1
    (episode,) = json.loads(output.read_text())["episodes"]
    assert episode["success"] and not any(episode["infractions"].values())
    assert episode["time_s"] == pytest.approx(episode["route"]["length_m"] / (20 / 3.6), abs=3)
    ros.wait(lambda: "right" in [command.data for command in commands] and paths and not paths[-1].poses)
    path = next(path for path in paths if path.poses)
    assert path.header.frame_id == "world" and ns(path) > 0
    assert xyz(path.poses[-1].pose.position)[:2] == pytest.approx(episode["route"]["points"][-1], abs=0.01)
    assert ros.do("/get_simulation_state").state.state == PLAYING


def test_neither_a_planner_nor_a_node_on_the_wall_clock_is_scored(system, tmp_path):
    ros, output, topic = system.ros, tmp_path / "external.json", f"{CAR}/vehicle_control_cmd"
    flags = ("--task", "straight", "--episodes", 1, "--driver", "external", "--wait-for-command", 20)
    system.play()
    with started(system, "drive", "--plan-only") as planner:
        read_until(planner, "waiting for goals")
        with started(system, "driving_benchmark", *flags, "--output", output) as benchmark:
            read_until(benchmark, "waiting for a node")
            control = make("carla_msgs/msg/CarlaEgoVehicleControl", {"header.stamp.sec": int(time.time())})
            publisher = ros.node.create_publisher(type(control), topic, 10)
            try:
                ros.wait(lambda: publisher.publish(control) or benchmark.poll() is not None)
            finally:
                ros.node.destroy_publisher(publisher)
            assert "use_sim_time" in benchmark.communicate()[0] and benchmark.returncode == 2
    assert not output.exists()


def test_an_interrupted_run_leaves_the_world_as_found_and_resumes_to_the_same_result(system, tmp_path):
    def world():
        place = place_of(system).round(2).tolist()
        return place, {actor.id for actor in system.world.get_actors()}, str(system.world.get_weather())

    path, found = tmp_path / "results.json", world()
    flags = ("driving_benchmark", "--task", "navigation-dynamic", "--cars", 12, "--walkers", 4)
    flags += ("--weathers", "test", "--output", path, "--seed", 249)  # that seed has short routes
    with started(system, *flags, "--episodes", 3) as process:
        read_until(process, "[1/3]")
        system.ros.wait(lambda: system.world.get_weather().precipitation > 0)  # of the second episode
        assert len(system.world.get_actors().filter("vehicle.*")) == 13
        read_until(process, "[2/3]")
        process.terminate()
        assert process.wait() == 130
    assert world() == found
    content = json.loads(whole := path.read_text())
    first, held_up = content["episodes"]  # so the traffic has a part in what repeats
    assert held_up["time_s"] > held_up["route"]["length_m"] / (20 / 3.6) + 6

    path.write_text(json.dumps({**content, "episodes": [first]}))  # as if interrupted an episode sooner
    spawn_background(system, "benchmark_car_3", "vehicle.audi.a2", 300.0)  # as a SIGKILL would leave it
    output = finished(system, *flags, "--episodes", 2)
    assert "[1/2]" not in output and "[2/2]" in output and "100 [34, 100]" in output
    assert path.read_text() == whole and world() == found
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert "with seed" in finished(system, *flags, "--seed", 99, code=2) and path.read_text() == whole


@pytest.mark.long
def test_bad_drivers_get_the_counts_that_their_scripts_imply(system):
    script = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "driving_bad_drivers.py"))
    with connect(domain_id=system.domain_id) as simulation:
        trials = list(script["run"](EgoVehicle(simulation, None, is_stepped=True)))
    for name, outcome, expected in trials:
        assert (outcome.success, {kind: n for kind, n in outcome.infractions.items() if n}) == expected, name
    still = trials[-1][1]
    assert still.distance_m == 0 and 0 <= still.route.length_m * 0.36 - still.time_s < 0.11


def test_background_control_moves_only_background_bodies(system):
    ros = system.ros
    spawn_background(system, "car", "vehicle.audi.a2", 300.0)
    spawn_background(system, "walker", "walker.pedestrian.0001", 320.0)

    def velocities_after(*texts):
        for text in texts:
            ros.send("/carla/background_control", {"data": text})
        system.step(10)
        return [xyz(system.state(name).twist.linear) for name in ("car", "walker", "ego_vehicle")]

    refused = (
        "{",
        "[]",
        '{"car": [1, 0, 0], "ego_vehicle": [1, 0, 0]}',
        '{"car": [1, 0]}',
        '{"walker": [NaN, 1]}',
    )
    assert not np.any(velocities_after(*refused))
    car, walker, _ = velocities_after('{"car": [0.5, 0.1, 0], "walker": [0.6, -1.1]}')
    assert car[0] > 1 and car[1] < -0.1 and walker == pytest.approx((0.6, -1.1, 0), abs=1e-5)
    assert not ros.node.count_subscribers("/carla/car/vehicle_control_cmd")
    ros.do("/reset_simulation", {"scope": 2})
    assert not np.any(velocities_after())
