"""Who is scored: our own driver, or another node. A pilot is called before each step."""

import sys
import time
from typing import Any, Protocol

from carla_air_ros.client.node import stamp_ns
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.driving.car import CONTROL, Car
from carla_air_ros.tasks.driving.driver import Driver, Sight
from carla_air_ros.tasks.driving.guide import GOAL_TOPIC, GOAL_TYPE
from carla_air_ros.tasks.driving.planner import Progress

ARRIVAL_S = 300.0
# An answer can overtake the end of its own step, but not by this much.
_MOST_AHEAD_NS = 60 * 10**9
_COMMAND_TOPICS = ("vehicle_control_cmd", "ackermann_cmd", "cmd_vel", "cmd_vel_stamped", "enable_autopilot")


def is_commanded_by_others(car: Car) -> bool:
    count = car.simulation.graph.node.count_publishers
    return sum(count(f"carla/{car.name}/{topic}") for topic in _COMMAND_TOPICS) > 1  # one is ours


class Pilot(Protocol):
    def begin(self, sight: Sight, progress: Progress) -> None:
        """The car stands at the start."""

    def act(self, sight: Sight, progress: Progress) -> None:
        """On return the world makes a step. The progress is another one after the route was planned anew."""


class OwnPilot:
    def __init__(self, car: Car) -> None:
        self._car = car

    def begin(self, sight: Sight, progress: Progress) -> None:
        self._progress, self._driver = progress, Driver(self._car.network, self._car.chassis, progress)

    def act(self, sight: Sight, progress: Progress) -> None:
        if progress is not self._progress:
            self.begin(sight, progress)
        self._car.press(self._driver.pedals(sight, self._car.simulation.step_s), sight.stamp_ns)


class ExternalPilot:
    """Gives another node its goal, and time: that of a tick, or up to `patience_s` for its answer."""

    def __init__(self, car: Car, patience_s: float | None) -> None:
        self._car, self._graph, self._patience_s = car, car.simulation.graph, patience_s
        self._goals = self._graph.publisher(GOAL_TOPIC, GOAL_TYPE)
        self._answer: Any = None
        self._due = 0.0
        self._has_warned = self._has_other_clock = False
        if patience_s is not None:
            self._graph.subscribe(car.control_topic, CONTROL, self._hear)
        self._await_node()

    def _is_commanded(self) -> bool:
        return is_commanded_by_others(self._car)

    def _await_node(self) -> None:
        """With the clock running, since many nodes do not come up without it."""
        if not self._is_commanded():
            print(f"waiting for a node that publishes commands to {self._car.name}", flush=True)
        deadline = time.monotonic() + ARRIVAL_S
        while not self._graph.spin_until(self._is_commanded, self._car.simulation.step_s):
            if time.monotonic() > deadline:
                raise BridgeError(f"in {ARRIVAL_S:g} s no node has come to drive {self._car.name}")
            self._car.step()
        self._graph.spin_until(self._goals.get_subscription_count, 2.0)  # it may read the path instead

    def _hear(self, control: Any) -> None:
        if stamp_ns(control) > self._car.simulation.now_ns + _MOST_AHEAD_NS:
            self._has_other_clock = True
        elif self._answer is None or stamp_ns(control) >= stamp_ns(self._answer):
            self._answer = control

    def begin(self, sight: Sight, progress: Progress) -> None:
        header = self._car.header(sight)
        self._graph.publish(GOAL_TOPIC, GOAL_TYPE, (header, progress.route.pose_at(-1)))
        self._due, self._has_warned = time.monotonic(), False

    def _has_answered(self, sight: Sight) -> bool:
        return self._answer is not None and stamp_ns(self._answer) >= sight.stamp_ns

    def act(self, sight: Sight, progress: Progress) -> None:
        if self._patience_s is None:
            self._due = max(self._due + self._car.simulation.step_s, time.monotonic())
            self._graph.spin_until(lambda: False, self._due - time.monotonic())
        else:
            self._graph.spin_until(
                lambda: self._has_answered(sight) or self._has_other_clock or not self._is_commanded(),
                self._patience_s,
            )
        if self._has_other_clock:
            raise ConfigError(
                f"{self._car.control_topic} has stamps of the future, so --wait-for-command cannot tell "
                "which tick they answer. Give your node use_sim_time:=true, or copy the odometry's stamp."
            )
        # Going on would fill the file with failures that no resumed run drives again.
        if not self._is_commanded():
            raise BridgeError(
                f"the node that drove {self._car.name} has gone, and this episode is not scored. "
                "Start it and this command again to resume."
            )
        if self._has_answered(sight):
            # Only what this node publishes is sure to reach the bridge before this node's step.
            self._graph.publisher(self._car.control_topic, CONTROL).publish(self._answer)
        elif self._patience_s is not None and not self._has_warned:
            self._has_warned = True
            print(
                f"driving_benchmark: no {self._car.control_topic} with a tick's stamp came within "
                f"{self._patience_s:g} s; stepping without it",
                file=sys.stderr,
            )
