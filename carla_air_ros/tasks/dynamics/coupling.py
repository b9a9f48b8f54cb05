"""Answers the bridge's question before each tick. It never steps the world, so anyone else may."""

import collections
from typing import Any

from rclpy.duration import Duration
from rclpy.qos import QoSProfile

from carla_air_ros import frames
from carla_air_ros.client.node import stamp_ns
from carla_air_ros.client.simulation import LEAVING_S, Simulation
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.fields import pose_of, stamp_of
from carla_air_ros.ros.publisher import latched_qos
from carla_air_ros.tasks.dynamics.signal_map import INPUTS
from carla_air_ros.tasks.dynamics.vehicle import Reading, Vehicle

_ODOMETRY, _OUTPUTS = "nav_msgs/msg/Odometry", "sensor_msgs/msg/JointState"


def _pedals_of(control: Any) -> dict[str, float]:
    """The message's ranges are not enforced anywhere before this."""
    pedals = {name: float(getattr(control, name)) for name in INPUTS}
    pedals["steer"] = min(max(frames.ros_from_carla_yaw(pedals["steer"]), -1.0), 1.0)
    return pedals | {name: min(max(pedals[name], 0.0), 1.0) for name in ("throttle", "brake")}


class Coupling:
    """On leaving, the car has CARLA's physics again, with the model's last velocity."""

    def __init__(self, simulation: Simulation, car: str, vehicle: Vehicle) -> None:
        self._graph, self._vehicle = simulation.graph, vehicle
        self._prefix, graph = f"carla/{car}/external_", simulation.graph
        if not simulation.can_step:
            raise ConfigError("the bridge must make the ticks: passive:=false and synchronous_mode:=true")
        self._inner_steps = vehicle.steps_in(simulation.step_s)
        self._half_tick_ns = simulation.step_s * 5e8
        self._send_state = simulation.commander(f"{self._prefix}state", _ODOMETRY)
        if vehicle.has_extras:  # `record` waits for a topic that is offered
            graph.publisher(f"{self._prefix}outputs", _OUTPUTS, QoSProfile(depth=100))
        self._unticked: collections.deque[tuple[int, Reading]] = collections.deque()
        self._answered_ns = 0
        self._starts: collections.deque[Any] = collections.deque(maxlen=1)
        self.reading: Reading | None = None
        self._start_reader = graph.subscribe(
            f"{self._prefix}start", _ODOMETRY, self._note_start, latched_qos(1)
        )
        control = ("carla_msgs/msg/CarlaEgoVehicleControl", latched_qos(1))
        self._asked = graph.follow(f"{self._prefix}control", *control)
        graph.subscribe("clock", "rosgraph_msgs/msg/Clock", self._on_clock, 100)
        self._is_refused = False
        simulation.on_leaving(self._leave)
        if not (answer := self._switch(True)).success:
            self._is_refused = True
            raise ConfigError(f"the bridge refused: {answer.message}")

    def _switch(self, is_on: bool, *timeout_s: float) -> Any:
        return self._graph.call(f"{self._prefix}lockstep", "std_srvs/srv/SetBool", (is_on,), *timeout_s)

    def _leave(self) -> None:
        """A bridge that waits for a state answers no call, until the state's publisher is gone."""
        self._graph.node.destroy_publisher(self._graph.publisher(f"{self._prefix}state", _ODOMETRY))
        self._answered_ns = 0
        if not self._is_refused:  # else another model may have the car
            self._switch(False, LEAVING_S)

    def _note_start(self, odometry: Any) -> None:
        self._starts.append(odometry)

    def _on_clock(self, clock: Any) -> None:
        """The extras go out now, since only the tick tells its stamp to the nanosecond."""
        now_ns = stamp_ns(clock)
        if self._answered_ns and now_ns > self._answered_ns + self._half_tick_ns:
            self._answered_ns = 0
            raise BridgeError(
                "the bridge went on without the model. If that is slow, raise the bridge's timeout."
            )
        while self._unticked and self._unticked[0][0] < now_ns + self._half_tick_ns:
            asked_ns, reading = self._unticked.popleft()
            stamp = stamp_of(now_ns if now_ns - asked_ns < self._half_tick_ns else asked_ns)
            if reading.extras:
                fields = {
                    "header": (stamp,),
                    "name": [*reading.extras],
                    "position": [*reading.extras.values()],
                }
                self._graph.publish(f"{self._prefix}outputs", _OUTPUTS, fields)

    @property
    def is_served(self) -> bool:
        """Whether the bridge still has the topic that it asks on."""
        return not self.reading or bool(self._graph.topics(f"{self._prefix}control"))

    def _is_asked(self) -> bool:
        return bool(self._asked and (self.reading or self._starts))

    def answer(self, longest_s: float) -> bool:
        """Work out one tick, if the bridge asks for it within this time."""
        if not self._graph.spin_until(self._is_asked, longest_s):
            return False
        control, reader = self._asked.pop(), self._start_reader
        with reader.handle:  # a start is sent first, but the executor may not have come to it
            if taken := reader.handle.take_message(reader.msg_type, False):
                self._starts.append(taken[0])
        if self._starts:
            self._vehicle.start(pose_of(self._starts.pop().pose.pose))
        self.reading = reading = self._vehicle.advance(_pedals_of(control), self._inner_steps)
        self._answered_ns = stamp_ns(control)
        self._unticked.append((self._answered_ns, reading))
        twist = (reading.velocity, reading.angular_velocity)
        self._send_state(
            {"header": (stamp_of(self._answered_ns),), "pose": (reading.pose,), "twist": (twist,)}
        )
        return True

    def finish(self) -> None:
        """Wait for the tick of the last answer, and until its extras have arrived."""
        self._graph.wait(lambda: not self._unticked, "the last tick")
        if self._vehicle.has_extras:
            outputs = self._graph.publisher(f"{self._prefix}outputs", _OUTPUTS)
            outputs.wait_for_all_acked(Duration(seconds=LEAVING_S))
