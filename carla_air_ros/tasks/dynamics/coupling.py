"""Gives the bridge the model's state before each tick. It never steps the world, so anyone else may."""

import collections
from typing import Any

from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.serialization import deserialize_message

from carla_air_ros import frames
from carla_air_ros.client import EXIT_TIMEOUT_S, LATCHED, Simulation, stamp_ns
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, stamp_of
from carla_air_ros.tasks.dynamics.signal_map import INPUTS
from carla_air_ros.tasks.dynamics.vehicle import FmuVehicle, ModelState

_ODOMETRY, _OUTPUTS = "nav_msgs/msg/Odometry", "sensor_msgs/msg/JointState"


def _pedals_of(control: Any) -> dict[str, float]:
    """The model's inputs, clamped: nothing before this enforces the message's ranges."""
    pedals = {name: float(getattr(control, name)) for name in INPUTS}
    pedals["steer"] = min(max(frames.ros_from_carla_yaw(pedals["steer"]), -1.0), 1.0)
    return pedals | {name: min(max(pedals[name], 0.0), 1.0) for name in ("throttle", "brake")}


class Coupling:
    """Couples a model to a car through the bridge's `external_` topics.

    When the connection ends, the car has CARLA's physics again, with the model's last velocity.
    """

    def __init__(self, simulation: Simulation, car: str, vehicle: FmuVehicle) -> None:
        self._node, self._vehicle = simulation.node, vehicle
        self._prefix, node = f"carla/{car}/external_", simulation.node
        for name, needed in (("passive", False), ("synchronous_mode", True)):
            if simulation.parameter(name) != needed:
                raise ConfigError(
                    f"the bridge must make the ticks: start it with {name}:={str(needed).lower()}"
                )
        self._inner_steps = vehicle.steps_in(simulation.step_s)
        self._half_tick_ns = simulation.step_s * 5e8
        self._send_state = simulation.command_publisher(f"{self._prefix}state", _ODOMETRY)
        if vehicle.has_extras:  # `record` waits for a topic that is offered
            node.publisher(f"{self._prefix}outputs", _OUTPUTS, 100)
        self._unticked: collections.deque[tuple[int, ModelState]] = collections.deque()
        self._answered_ns = 0
        self._start: Pose | None = None
        self.state: ModelState | None = None
        self._starts = node.queue(f"{self._prefix}start", _ODOMETRY, LATCHED)
        self._requests = node.follow(
            f"{self._prefix}control", "carla_msgs/msg/CarlaEgoVehicleControl", LATCHED
        )
        node.subscribe("clock", "rosgraph_msgs/msg/Clock", self._on_clock, 100)
        node.await_discovery()  # or the first ticks' clocks could be missed
        self._is_refused = False
        simulation.on_exit(self._leave)
        if not (answer := self._switch(True)).success:
            self._is_refused = True
            raise ConfigError(f"the bridge refused: {answer.message}")

    def _switch(self, is_on: bool, *timeout_s: float) -> Any:
        return self._node.call(f"{self._prefix}lockstep", "std_srvs/srv/SetBool", {"data": is_on}, *timeout_s)

    def _leave(self) -> None:
        """Give the car back to CARLA.

        A bridge that waits for a state answers no call, until the state's publisher is gone.
        """
        self._node.node.destroy_publisher(self._node.publisher(f"{self._prefix}state", _ODOMETRY))
        self._answered_ns = 0
        if not self._is_refused:  # else another model may have the car
            self._switch(False, EXIT_TIMEOUT_S)

    def _on_clock(self, clock: Any) -> None:
        """Publish the extra outputs, since only the tick tells its stamp to the nanosecond."""
        now_ns = stamp_ns(clock)
        if self._answered_ns and now_ns > self._answered_ns + self._half_tick_ns:
            self._answered_ns = 0
            raise BridgeError(
                "the model's state did not reach the bridge in time, so CARLA's physics moves the car again. "
                "Raise the bridge's parameter timeout."
            )
        while self._unticked and self._unticked[0][0] < now_ns + self._half_tick_ns:
            asked_ns, state = self._unticked.popleft()
            stamp = stamp_of(now_ns if now_ns - asked_ns < self._half_tick_ns else asked_ns)
            if state.extras:
                fields = {
                    "header": {"stamp": stamp},
                    "name": [*state.extras],
                    "position": [*state.extras.values()],
                }
                self._node.publish(f"{self._prefix}outputs", _OUTPUTS, fields)

    @property
    def is_served(self) -> bool:
        """Whether the bridge still has the topic that it asks on."""
        return not self.state or bool(self._node.topics(f"{self._prefix}control"))

    def _is_requested(self) -> bool:
        if not self._requests:
            return False
        for raw in self._starts.take():  # a start is sent before its request
            self._start = pose_of(deserialize_message(raw, Odometry).pose.pose)
        return bool(self.state or self._start)

    def answer(self, longest_s: float) -> bool:
        """Work out one tick, if the bridge asks for it within this time."""
        if not self._node.spin_until(self._is_requested, longest_s):
            return False
        control, start, self._start = self._requests.pop(), self._start, None
        if start is not None:
            self._vehicle.start(start)
        self.state = state = self._vehicle.advance(_pedals_of(control), self._inner_steps)
        self._answered_ns = stamp_ns(control)
        self._unticked.append((self._answered_ns, state))
        self._send_state(
            {
                "header": {"stamp": stamp_of(self._answered_ns)},
                "pose": {"pose": state.pose},
                "twist": {"twist": {"linear": state.velocity, "angular": state.angular_velocity}},
            }
        )
        return True

    def finish(self) -> None:
        """Wait for the tick of the last answer, and until its extras have arrived."""
        self._node.wait(lambda: not self._unticked, "the last tick")
        if self._vehicle.has_extras:
            outputs = self._node.publisher(f"{self._prefix}outputs", _OUTPUTS)
            outputs.wait_for_all_acked(Duration(seconds=EXIT_TIMEOUT_S))
