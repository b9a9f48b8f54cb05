"""Who is scored: our own driver, a learned one, or another node. A driver is called before each step."""

import subprocess
import sys
import time
from typing import Any, Protocol

from carla_air_ros import child_process
from carla_air_ros.client import stamp_ns
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.driving.ego_vehicle import CONTROL_TYPE, EgoVehicle
from carla_air_ros.tasks.driving.pipeline import ModularPipeline, Observation
from carla_air_ros.tasks.driving.route_publisher import GOAL_TOPIC, GOAL_TYPE
from carla_air_ros.tools.lanes.route import RouteProgress

ARRIVAL_S = 300.0
_LEARNED_ANSWER_S, _EXIT_WAIT_S = 10.0, 15.0
# An answer can overtake the end of its own step, but not by this much.
_MOST_AHEAD_NS = 60 * 10**9
_COMMAND_TOPICS = ("vehicle_control_cmd", "ackermann_cmd", "cmd_vel", "cmd_vel_stamped", "enable_autopilot")


def is_commanded_by_others(ego: EgoVehicle) -> bool:
    """Whether any node but this one publishes commands to the car."""
    node = ego.simulation.node.node
    topics = {f"{node.get_namespace().rstrip('/')}/carla/{ego.name}/{name}" for name in _COMMAND_TOPICS}
    own_count = sum(publisher.topic_name in topics for publisher in node.publishers)
    return sum(map(node.count_publishers, topics)) > own_count


class ScoredDriver(Protocol):
    """Whatever drives the car in an episode."""

    def begin(self, observation: Observation, progress: RouteProgress) -> None:
        """Called when the car stands at the start."""

    def act(self, observation: Observation, progress: RouteProgress) -> None:
        """Called before each step. `progress` is a new object after the route was planned anew."""


class OwnDriver:
    """Our modular pipeline as a scored driver."""

    def __init__(self, ego: EgoVehicle) -> None:
        self._ego = ego

    def begin(self, observation: Observation, progress: RouteProgress) -> None:
        self._progress = progress
        self._pipeline = ModularPipeline(self._ego.network, self._ego.geometry, progress)

    def act(self, observation: Observation, progress: RouteProgress) -> None:
        if progress is not self._progress:
            self.begin(observation, progress)
        control = self._pipeline.control(observation, self._ego.simulation.step_s)
        self._ego.send_control(control, observation.stamp_ns)


class ExternalDriver:
    """Another node as a scored driver.

    The node gets its goal, and wall time for each tick: the tick's length, or up to `timeout_s` to answer.
    """

    def __init__(self, ego: EgoVehicle, timeout_s: float | None, answer_topic: str | None = None) -> None:
        self._ego, self._node, self._timeout_s = ego, ego.simulation.node, timeout_s
        self._goals = self._node.publisher(GOAL_TOPIC, GOAL_TYPE)
        self._control_topic = f"carla/{ego.name}/vehicle_control_cmd"
        self._answer: Any = None
        self._due = 0.0
        self._has_warned = self._has_other_clock = False
        if timeout_s is not None:
            self._node.subscribe(answer_topic or self._control_topic, CONTROL_TYPE, self._on_control)
        self._await_node()

    def _is_commanded(self) -> bool:
        return is_commanded_by_others(self._ego)

    def _await_node(self) -> None:
        """Wait for the node with the clock running, since many nodes do not start without a clock."""
        if not self._is_commanded():
            print(f"waiting for a node that publishes commands to {self._ego.name}", flush=True)
        deadline = time.monotonic() + ARRIVAL_S
        while not self._node.spin_until(self._is_commanded, self._ego.simulation.step_s):
            if time.monotonic() > deadline:
                raise BridgeError(f"in {ARRIVAL_S:g} s no node has come to drive {self._ego.name}")
            self._ego.step()
        self._node.spin_until(self._goals.get_subscription_count, 2.0)  # it may read the path instead

    def _on_control(self, control: Any) -> None:
        if stamp_ns(control) > self._ego.simulation.time_ns + _MOST_AHEAD_NS:
            self._has_other_clock = True
        elif self._answer is None or stamp_ns(control) >= stamp_ns(self._answer):
            self._answer = control

    def begin(self, observation: Observation, progress: RouteProgress) -> None:
        goal = {"header": self._ego.header(observation), "pose": progress.route.pose_at(-1)}
        self._node.publish(GOAL_TOPIC, GOAL_TYPE, goal)
        self._due, self._has_warned = time.monotonic(), False

    def _has_answered(self, observation: Observation) -> bool:
        return self._answer is not None and stamp_ns(self._answer) >= observation.stamp_ns

    def act(self, observation: Observation, progress: RouteProgress) -> None:
        if self._timeout_s is None:
            self._due = max(self._due + self._ego.simulation.step_s, time.monotonic())
            self._node.spin_until(lambda: False, self._due - time.monotonic())
        else:
            self._node.spin_until(
                lambda: self._has_answered(observation) or self._has_other_clock or not self._is_commanded(),
                self._timeout_s,
            )
        if self._has_other_clock:
            raise ConfigError(
                f"{self._control_topic} has stamps of the future, so --wait-for-command cannot tell "
                "which tick they answer. Give your node use_sim_time:=true, or copy the odometry's stamp."
            )
        # Going on would fill the file with failures that no resumed run drives again.
        if not self._is_commanded():
            raise BridgeError(
                f"the node that drove {self._ego.name} has gone, and this episode is not scored. "
                "Start it and this command again to resume."
            )
        if self._has_answered(observation):
            # Only what this node publishes is sure to reach the bridge before this node's step.
            self._node.publisher(self._control_topic, CONTROL_TYPE).publish(self._answer)
        elif self._timeout_s is not None and not self._has_warned:
            self._has_warned = True
            print(
                f"driving_benchmark: no {self._control_topic} with a tick's stamp came within "
                f"{self._timeout_s:g} s; stepping without it",
                file=sys.stderr,
            )


class LearnedDriver(ExternalDriver):
    """The node `learned_driver` as a scored driver. It runs in its own process, and is waited for."""

    def __init__(self, ego: EgoVehicle, kind: str, policy_file: str | None) -> None:
        simulation = ego.simulation
        topic = f"carla/{ego.name}/learned_control"  # so that the car has one controller
        flags = [
            f"--car={ego.name}",
            f"--namespace={simulation.node.node.get_namespace()}",
            f"--output={topic}",
        ]
        flags += [f"--policy={policy_file}"] if policy_file else []
        self._process = child_process.start_module(
            "carla_air_ros",
            *("learned_driver", kind, *flags),
            environment={"ROS_DOMAIN_ID": str(simulation.domain_id)},
            ends_with_parent=True,
            stdout=subprocess.DEVNULL,
        )
        simulation.exit_stack.callback(child_process.stop, self._process, _EXIT_WAIT_S)
        super().__init__(ego, _LEARNED_ANSWER_S, topic)

    def _is_commanded(self) -> bool:
        if (code := self._process.poll()) is not None:
            raise BridgeError(
                f"the driver's node has ended with status {code}, and this episode is not scored"
            )
        return True

    def _await_node(self) -> None:
        deadline = time.monotonic() + ARRIVAL_S
        while not self._node.spin_until(lambda: self._is_commanded() and self._answer, 0.2):
            if time.monotonic() > deadline:
                raise BridgeError(f"in {ARRIVAL_S:g} s the driver's node has not answered a tick")
            self._ego.step()
