"""The client's conversation with a bridge: services, ordered commands, and the simulation's time."""

import contextlib
import functools
import json
import math
import numbers
from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterType

from carla_air_ros.client.decoding import raw_stamp_ns, stamp_ns
from carla_air_ros.client.lease import Lease
from carla_air_ros.client.node import (
    ATTACH_S,
    DESCRIBE,
    EXIT_TIMEOUT_S,
    GROUND_NODE,
    POLL_S,
    TIMEOUT_S,
    ClientNode,
    of_bridge,
    required_type,
)
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.link.lease import Command
from carla_air_ros.names import MAP, FrameNames
from carla_air_ros.ros.fields import fill, find_type
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.ros.simulation_interfaces import service_type

MOST_WARM_UP_TICKS = 200
# The bridge drops a radar's first sample, so the second tick is the first with every sensor's.
WARM_UP_TICKS = 2
_STATE = "simulation_interfaces/msg/SimulationState"
_PARAMETER_FIELDS = {
    ParameterType.PARAMETER_BOOL: "bool_value",
    ParameterType.PARAMETER_INTEGER: "integer_value",
    ParameterType.PARAMETER_DOUBLE: "double_value",
    ParameterType.PARAMETER_STRING: "string_value",
    ParameterType.PARAMETER_STRING_ARRAY: "string_array_value",
}
# The requests that go through the lease, so that the bridge knows whose they are, and their only fields.
_LEASED_FIELDS: dict[str, Callable[[Any], int]] = {
    Command.STEP.value: lambda request: request.steps,
    Command.SET_STATE.value: lambda request: request.state.state,
    Command.RESET.value: lambda request: request.scope,
}


def _require_success(action: str, code: int, message: str) -> None:
    """Raise unless a `Result` of `simulation_interfaces` says that the world is as it was asked to be."""
    results = required_type("simulation_interfaces/msg/Result")
    is_so_already = (
        action == Command.SET_STATE.value
        and code == required_type(service_type(action)).Response.ALREADY_IN_TARGET_STATE
    )
    if code != results.RESULT_OK and not is_so_already:
        is_mistake = code in (results.RESULT_FEATURE_UNSUPPORTED, results.RESULT_NOT_FOUND)
        # The codes above the common ones are a service's own, and all blame the request.
        kind = ConfigError if is_mistake or code > results.RESULT_OPERATION_FAILED else BridgeError
        raise kind(f"the bridge refused {action}: {message}")


class _PackingPublisher(LazyPublisher):
    """A publisher for the commands of every step. Unlike the bridge's publishers, it hides no error."""

    def __init__(self, node: ClientNode, topic: str, type_name: str) -> None:
        self._find = functools.partial(node.publisher, topic, type_name)  # which raises once it is closed
        super().__init__(self._find())

    def publish_message(self, message: Any) -> None:
        self._find().publish(message)


class BridgeControl:
    """The half of `Simulation` that knows nothing of vehicles: services, commands, pausing and stepping.

    Here and in the client's other classes, a leading underscore hides a member from users. The modules of
    this package do use each other's underscored members, such as `_step_count` and `_was_paused`.
    """

    def __init__(self, node: ClientNode, exit_stack: contextlib.ExitStack, is_own: bool) -> None:
        self.node, self.exit_stack, self.is_own = node, exit_stack, is_own
        self.domain_id: int = node.node.context.get_domain_id()
        self._step_count = 0  # the calls of `step`
        self._was_paused = False  # when the bridge was last asked or told
        self._clock = node.queue("clock", "rosgraph_msgs/msg/Clock", 1)
        self._time_ns = 0
        self._lease = Lease(node)
        self._has_paused = self._has_commanded = False
        state_type = service_type("get_simulation_state")
        self.has_simulation_interfaces = find_type(state_type) is not None and node.spin_until(
            node.client("get_simulation_state", state_type).service_is_ready, ATTACH_S
        )
        self.on_exit(lambda: self._lease.leave(EXIT_TIMEOUT_S))
        self.on_exit(lambda: self.flush(EXIT_TIMEOUT_S) if self._has_commanded else None)
        node.await_discovery()
        if self.is_paused:
            self._ask_time()

    def request(self, service: str, fields: Any = None, timeout_s: float = TIMEOUT_S) -> Any:
        """Call a service of `simulation_interfaces` by its standard name. A refusal raises."""
        self._require_interfaces(service)
        if service in _LEASED_FIELDS:
            kind = required_type(service_type(service))
            value = _LEASED_FIELDS[service](fill(kind.Request(), fields or {}))
            return fill(kind.Response(), {"result": self._command(Command(service), value, timeout_s)})
        response = self.node.call(service, service_type(service), fields, timeout_s)
        if service == "spawn_entity" and self._lease.is_holder:  # adding a drone takes ticks
            self._lease.send(Command.ACCEPT_TICKS)
        _require_success(service, response.result.result, response.result.error_message)
        return response

    def _require_interfaces(self, action: str) -> None:
        required_type("simulation_interfaces/msg/Result")
        if not self.has_simulation_interfaces:
            self.node.require_bridge()
            raise ConfigError(
                f"the bridge does not offer {action}, since it lacks simulation_interfaces. Run "
                "`python3 -m carla_air_ros interfaces` on the bridge's computer, and start the bridge again."
            )

    def _command(
        self, command: Command, value: int = 0, timeout_s: float = TIMEOUT_S, seed: int | None = None
    ) -> dict[str, Any]:
        """Pause, hold, step, play or reset through the lease, and return the fields of the `Result`."""
        self._require_interfaces(command.value)
        reply = self._lease.send(command, value, timeout_s, seed)
        _require_success(command.value, reply.code, reply.message)
        return {"result": reply.code, "error_message": reply.message}

    def describe(self, timeout_s: float = TIMEOUT_S) -> dict[str, Any]:
        """The answer of `carla/describe`: the map, the weather, and the vehicles and sensors."""
        answer = self.node.call(*DESCRIBE, timeout_s=timeout_s)
        if not answer.success:
            raise BridgeError(f"the bridge could not describe the world: {answer.message}")
        return json.loads(answer.message)

    def parameter(self, name: str, node: str = GROUND_NODE) -> Any:
        """The value of one of the bridge's parameters."""
        service = (f"{node}/get_parameters", "rcl_interfaces/srv/GetParameters")
        values = self.node.call(*service, {"names": [name]}).values
        if not values or values[0].type not in _PARAMETER_FIELDS:
            raise ConfigError(f"the node {node} has no parameter '{name}'")
        return getattr(values[0], _PARAMETER_FIELDS[values[0].type])

    @functools.cached_property
    def _frame_names(self) -> FrameNames:
        renames = self.parameter("frame_renames")
        texts = renames.split(",") if isinstance(renames, str) else renames
        return FrameNames([text for text in texts if text.strip()])

    @property
    def map_frame(self) -> str:
        """The world frame's name: `map`, unless `frame_renames` has changed it."""
        return self._frame_names.public(MAP)

    def on_exit(self, action: Callable[[], object]) -> None:
        """Have a change undone when the connection ends, unless the bridge is gone or ends with it."""
        if not self.is_own:
            self.exit_stack.callback(self._attempt, action)

    def _attempt(self, clean_up: Callable[[], object]) -> None:
        """Clean up as far as the bridge can be reached, without hiding the error that has led here."""
        try:
            self.node.require_bridge()
            clean_up()
        except Exception as error:
            # At Ctrl+C, the handler of `rclpy.init()` shuts down the context from another thread.
            if not isinstance(error, BridgeError) and self.node.node.context.ok():
                raise

    def command_publisher(self, topic: str, type_name: str) -> Callable[[Any], None]:
        """A function that publishes a command's fields. What it sends before a step acts on that step."""
        self._await_reader(topic, type_name)
        return functools.partial(self.node.publish, topic, type_name)

    def _packing_publisher(self, topic: str, type_name: str) -> Callable[[Any], None]:
        """As `command_publisher`, but faster, for fields that are checked and that `publish_packed` takes."""
        self._await_reader(topic, type_name)
        return _PackingPublisher(self.node, topic, type_name).publish_packed

    def _await_reader(self, topic: str, type_name: str) -> None:
        node, publisher = self.node, self.node.publisher(topic, type_name)

        def is_read() -> bool:
            readers = node.node.get_subscriptions_info_by_topic(publisher.topic_name)
            return bool(of_bridge(readers) and publisher.get_subscription_count())

        node.wait(is_read, f"the bridge to read {topic} as {type_name}")
        node.await_discovery()  # else the first message waits for a handshake, and a step overtakes it
        self._has_commanded = True

    def flush(self, timeout_s: float = TIMEOUT_S) -> None:
        """Return when the bridge has taken the commands sent so far, as it does before any service."""
        if self.has_simulation_interfaces:
            self.request("get_simulation_state", timeout_s=timeout_s)
        else:
            self.describe(timeout_s)

    @property
    def time_ns(self) -> int:
        """The stamp of the last tick."""
        for raw in self._clock.take():
            self._time_ns = max(self._time_ns, raw_stamp_ns(raw))
        if not self._time_ns and not self._was_paused:
            self._time_ns = raw_stamp_ns(self.node.wait(self._clock.take, "the clock", period_s=POLL_S)[0])
        return self._time_ns

    def _ask_time(self) -> None:
        """A paused bridge publishes no clock, but an entity's state has the last tick's stamp."""
        for name in self.request("get_entities").entities[:1]:
            self._time_ns = stamp_ns(self.request("get_entity_state", {"entity": name}).state)

    @functools.cached_property
    def step_s(self) -> float:
        """Simulated seconds per tick, by the bridge's parameter `fixed_delta_seconds`."""
        return round(1e9 * float(self.parameter("fixed_delta_seconds"))) / 1e9

    @property
    def can_step(self) -> bool:
        """False if another client or the server makes the ticks, or if AirSim cannot be stepped."""
        if not self.has_simulation_interfaces:
            return False
        offer = self.node.call("get_simulator_features", service_type("get_simulator_features")).features
        return offer.STEP_SIMULATION_SINGLE in offer.features

    @property
    def is_paused(self) -> bool:
        if self.has_simulation_interfaces:
            state = self.request("get_simulation_state").state
            self._was_paused = state.state != state.STATE_PLAYING
        return self._was_paused

    def _enable_sensors(self) -> bool:
        """Switch on the sensors that must run during steps. Say whether any was off."""
        return False

    def pause(self) -> None:
        """Stop the cars and the drones. A world that was playing plays again when the connection ends."""
        self._pause(Command.PAUSE)

    def hold(self) -> None:
        """Pause the world, and keep other clients from stepping it until `release`, `play` or the end.

        `step` does this by itself. Call it first to be refused before you change anything.
        """
        self._pause(Command.HOLD)

    def _pause(self, command: Command) -> None:
        was_playing = not self.is_paused
        self._command(command)
        self._has_paused = self._was_paused = True
        self._ask_time()
        # A playing world stops at an arbitrary tick, so it may as well be one that the sensors have seen.
        if was_playing and self._enable_sensors() and self.can_step:
            was_holder = self._lease.is_holder
            self.step(WARM_UP_TICKS)
            if not was_holder:
                self.release()

    def release(self) -> None:
        """Let other clients step the world. It stays paused."""
        if self._lease.is_holder:
            self._lease.send(Command.RELEASE)

    @property
    def other_holder(self) -> str | None:
        """The name, pid and host of another client that holds the world."""
        return self._lease.send(Command.ASK).other_holder or None

    def protect_spawned(self) -> None:
        """Keep other clients' resets from removing what this client has spawned, or will spawn."""
        self._lease.send(Command.PROTECT)

    def play(self) -> None:
        """Let the world run by itself."""
        if self.is_paused or self._lease.is_holder:
            self._command(Command.SET_STATE, required_type(_STATE).STATE_PLAYING)
        self.release()
        self._was_paused = False

    def step(self, ticks: int = 1) -> int:
        """Make ticks, and return the last one's stamp in nanoseconds. A playing world is paused first.

        It raises if another client holds the world, and once after another has played, stepped or reset it.
        """
        if isinstance(ticks, bool) or not isinstance(ticks, numbers.Integral) or not 0 < ticks < 2**31:
            raise ConfigError(f"ticks must be a whole number from 1 to {2**31 - 1}, not {ticks!r}")
        if not (self._was_paused and self._lease.is_holder):
            self.hold()
        self._enable_sensors()
        self.node.await_discovery()
        least_ns = self.time_ns + round((ticks - 0.5) * self.step_s * 1e9)
        self._was_paused = False  # if the step fails, another client may have let the world play
        try:
            self._command(Command.STEP, int(ticks), TIMEOUT_S + ticks)
        except KeyboardInterrupt:
            if ticks > 1:  # letting go ends the remaining ticks
                self._attempt(lambda: self._lease.send(Command.RELEASE, timeout_s=EXIT_TIMEOUT_S))
            raise
        self._was_paused = True
        self._step_count += 1
        self.node.wait(lambda: self.time_ns >= least_ns, "the clock", period_s=POLL_S)
        return self._time_ns

    def step_until(self, condition: Callable[[], object], what: str) -> None:
        """Make single ticks until the condition holds. After 200 ticks, raise an error that names `what`."""
        for _ in range(MOST_WARM_UP_TICKS):
            self.step()
            if self.node.spin_until(condition, 0.05, POLL_S):
                return
        raise BridgeError(f"{what} did not come within {MOST_WARM_UP_TICKS} ticks")

    def run_until(self, condition: Callable[[], object], timeout_s: float = 60.0) -> bool:
        """Step a paused world, or wait for a playing one. False after `timeout_s` of simulation time."""
        if not timeout_s >= 0:
            raise ConfigError(f"the time must be 0 seconds or more, not {timeout_s!r}")
        is_paused = self.is_paused
        end_ns = self.time_ns + timeout_s * 1e9 - 1e3  # ticks are a little short, in float32
        while not condition():
            if (last_ns := self.time_ns) >= end_ns:
                return False
            if is_paused:
                self.step()
            else:
                self._await_tick_after(last_ns)
        return True

    def _await_tick_after(self, last_ns: int) -> None:
        if not self.node.spin_until(lambda: self.time_ns > last_ns, TIMEOUT_S, POLL_S):
            self.node.require_bridge()
            paused = f": {self.other_holder or 'another client'} has paused it" if self.is_paused else ""
            raise BridgeError(f"the world has made no tick for {TIMEOUT_S:g} s{paused}")

    def run_for(self, duration_s: float) -> None:
        """Let simulation time pass: step a paused world, or wait for a playing one."""
        if not math.isfinite(duration_s):
            raise ConfigError(f"the time must be a finite number of seconds, not {duration_s!r}")
        self.run_until(lambda: False, duration_s)
