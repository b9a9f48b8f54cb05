"""The shipped drivers as ROS nodes, in a town and a car that they were not trained with."""

import json
import signal

import numpy as np
import pytest

from carla_air_ros.tasks.policies import Policy
from support.system import CAR, true_matrix
from support.verbs import finished, read_until, started

ROUTE = ("has_route", "route_command")
INPUTS = {
    "imitation": (*ROUTE, "speedometer", "imitation_camera/image"),
    "reinforcement": (*ROUTE, "speedometer", "reinforcement_camera/image", "route_distance", "collision"),
    "blind": (*ROUTE, "speedometer"),
}


def subscriptions(system, node):
    """Apart from the clock, which every client of the bridge reads."""
    system.ros.wait(lambda: node in system.ros.node.get_node_names())  # a node is listed after its topics
    listed = system.ros.node.get_subscriber_names_and_types_by_node(node, "/")
    return {topic.removeprefix(f"{CAR}/") for topic, _ in listed if topic != "/clock"}


@pytest.mark.parametrize("driver", INPUTS)
def test_the_benchmark_scores_a_node_that_reads_only_its_inputs(system, tmp_path, driver):
    path = tmp_path / "results.json"
    flags = ("--driver", driver, "--task", "straight", "one-turn", "--episodes", 1, "--seed", 7)
    with started(system, "driving_benchmark", *flags, "--output", path) as benchmark:
        system.ros.wait(lambda: system.ros.node.count_publishers(f"{CAR}/learned_control"))
        answers = system.ros.listen(f"{CAR}/learned_control")
        system.ros.wait(lambda: any(answer.throttle for answer in answers))
        assert subscriptions(system, f"{driver}_driver") == set(INPUTS[driver])
        output = benchmark.communicate()[0]
    assert benchmark.returncode == 0 and "stepping without" not in output, output
    results = json.loads(path.read_text())
    straight, turn = results["episodes"]
    assert straight["success"] and (driver == "blind" or turn["success"]), output
    assert results["conditions"].get("policy_sha256") == (
        None if driver == "blind" else Policy(driver).sha256
    )
    system.step(2)
    assert not system.world.get_actors().filter("sensor.*")
    assert "has 2 controllers" not in system.log


def test_a_node_drives_to_the_planners_goal_by_its_camera_and_brakes_without_a_route(system):
    ros, goal = system.ros, (48.25, -30.0)
    system.place("ego_vehicle", (10.0, -6.75, 0.1), 6)  # so that driving straight on would not do
    with started(system, "learned_driver", "imitation") as node:
        read_until(node, "drives ego_vehicle")
        answers = ros.listen(f"{CAR}/vehicle_control_cmd")

        def tick():
            system.step()
            now_ns = system.now_ns()
            ros.wait(
                lambda: (
                    answers
                    and answers[-1].header.stamp.sec * 10**9 + answers[-1].header.stamp.nanosec >= now_ns
                )
            )

        system.step_until(lambda: any(answer.header.stamp.sec for answer in answers), 10**4)
        assert {answer.brake for answer in answers} == {1.0}
        with started(system, "drive", "--plan-only", "--goal", *goal) as planner:
            system.step_until(lambda: ros.node.count_publishers(f"{CAR}/has_route"), 10**4)
            while planner.poll() is None:
                tick()
            assert planner.returncode == 0, planner.stdout.read()
        for _ in range(15):
            tick()
        system.catch_up()
        assert system.ego.get_velocity().length() < 0.05
        assert np.linalg.norm(true_matrix(system.ego)[:2, 3] - goal) < 6
        node.send_signal(signal.SIGINT)
        assert node.wait() == 0


def test_a_file_that_is_not_this_drivers_policy_is_refused_before_anything_starts(system, tmp_path):
    (text := tmp_path / "notes.onnx").write_text("not a network")
    for file, cause in (
        (tmp_path / "none.onnx", "No such file"),
        (text, "not an ONNX file"),
        (Policy("reinforcement").path, "not a policy for the inputs image, speed, command"),
    ):
        flags = ("--driver", "imitation", "--policy", file, "--output", tmp_path / "results.json")
        assert cause in finished(system, "driving_benchmark", *flags, code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.onnx"]
