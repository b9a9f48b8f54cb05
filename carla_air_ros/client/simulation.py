"""A running bridge, as its clients see it: pausing, stepping, and the vehicles."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from carla_air_ros.client.local_sandbox import LocalSandbox, running
from carla_air_ros.client.node import TIMEOUT_S, ClientNode, stamp_ns
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.names import suggestion

DISCOVERY_S, ATTACH_S, START_S, LEAVING_S = 0.7, 10.0, 120.0, 5.0
MOST_WARM_UP_TICKS = 200
_UNSUPPORTED, _OK, _ALREADY_IN_STATE = 0, 1, 101
_PLAYING, _PAUSED = 1, 2
_ROBOT = 1


class Simulation:
    """What it changes is undone through `undo`, when its owner leaves."""

    def __init__(self, graph: ClientNode, undo: contextlib.ExitStack, is_own: bool) -> None:
        self.graph, self.undo, self.is_own = graph, undo, is_own
        self._clock = graph.follow("clock", "rosgraph_msgs/msg/Clock")
        self._was_playing: bool | None = None
        self._step_ns = 0
        self.now_ns = 0  # of the last pause or step

    def request(self, service: str, fields: Any = (), timeout_s: float = TIMEOUT_S) -> Any:
        """Call one of `simulation_interfaces` by its standard name. A refusal raises."""
        type_name = f"simulation_interfaces/srv/{service.title().replace('_', '')}"
        response = self.graph.call(service, type_name, fields, timeout_s)
        if (code := response.result.result) != _OK and (service, code) != (
            "set_simulation_state",
            _ALREADY_IN_STATE,
        ):
            kind = ConfigError if code == _UNSUPPORTED else BridgeError
            raise kind(f"the bridge refused {service}: {response.result.error_message}")
        return response

    def on_leaving(self, action: Callable[[], object]) -> None:
        """Have a change undone, unless the bridge is gone by then or goes with us."""

        def attempt() -> None:
            with contextlib.suppress(BridgeError):
                if self.graph.topics("clock"):
                    action()

        if not self.is_own:
            self.undo.callback(attempt)

    @property
    def can_step(self) -> bool:
        """False if another client or the server makes the ticks."""
        features = self.graph.call("get_simulator_features", "simulation_interfaces/srv/GetSimulatorFeatures")
        return features.features.STEP_SIMULATION_SINGLE in features.features.features

    def pause(self) -> None:
        if self._was_playing is None:
            self._was_playing = self.request("get_simulation_state").state.state == _PLAYING
            if self._was_playing:
                self.on_leaving(lambda: self.request("set_simulation_state", ((_PLAYING,),), LEAVING_S))
        self.request("set_simulation_state", ((_PAUSED,),))
        entities = self.request("get_entities").entities
        self.now_ns = stamp_ns(self.state(entities[0])) if entities else 0

    def play(self) -> None:
        self.request("set_simulation_state", ((_PLAYING,),))

    @property
    def step_s(self) -> float:
        """Simulated seconds a tick."""
        if not self._step_ns:
            self._step_ns = round(1e9 * self.parameter("fixed_delta_seconds"))
        return self._step_ns / 1e9

    def parameter(self, name: str) -> Any:
        """Of the ground node."""
        service = "carla_ros_bridge/get_parameters"
        (value,) = self.graph.call(service, "rcl_interfaces/srv/GetParameters", ([name],)).values
        kinds = (None, value.bool_value, value.integer_value, value.double_value, value.string_value)
        return kinds[value.type] if value.type < len(kinds) else list(value.string_array_value)

    def step(self, ticks: int = 1) -> int:
        """Tick the paused world, and give the last tick's stamp. Its data is published, if not yet taken."""
        least_ns = self.now_ns + round((ticks - 0.5) * self.step_s * 1e9)
        self.request("step_simulation", (ticks,), TIMEOUT_S + ticks)
        if self._clock:
            self.graph.wait(lambda: stamp_ns(self._clock[0]) >= least_ns, "the clock")
            self.now_ns = stamp_ns(self._clock[0])
        else:  # the bridge may not have known of our subscription yet
            self.pause()
        return self.now_ns

    def step_until(self, condition: Callable[[], object], what: str) -> None:
        """For a start: the bridge publishes nothing of a topic until it has discovered a reader."""
        for _ in range(MOST_WARM_UP_TICKS):
            self.step()
            if self.graph.spin_until(condition, 0.05):
                return
        raise BridgeError(f"made {MOST_WARM_UP_TICKS} ticks in vain for {what}")

    def fresh(self, last: Any) -> Any:
        """The last step's message, of a topic that `ClientNode.follow` holds and comes at every tick."""
        self.graph.wait(lambda: last and stamp_ns(last[0]) >= self.now_ns, "the data of the last tick")
        return last[0]

    def commander(self, topic: str, type_name: str) -> Callable[[Any], None]:
        """What it sends before a step acts on that step."""
        publisher = self.graph.publisher(topic, type_name)
        self.graph.wait(publisher.get_subscription_count, f"the bridge to read {topic} as {type_name}")
        self.request("get_simulation_state")  # meanwhile the bridge learns of the publisher too
        return lambda fields: self.graph.publish(topic, type_name, fields)

    def state(self, entity: str) -> Any:
        return self.request("get_entity_state", (entity,)).state

    def place(self, entity: str, pose: Pose, velocity_in_map: Vector = ZERO) -> None:
        state = {"pose": pose, "twist": (velocity_in_map,)}
        self.request("set_entity_state", {"entity": entity, "state": state})

    def drones(self) -> list[str]:
        return [topic.split("/")[1] for topic in self.graph.topics("airsim_node/[^/]+/odometry")]

    def cars(self) -> list[str]:
        """Those that take commands."""
        robots = self.request("get_entities", {"filters": {"categories": [(_ROBOT,)]}}).entities
        return [name for name in robots if self.graph.node.count_subscribers(f"carla/{name}/ackermann_cmd")]

    def car(self, name: str | None = None) -> str:
        return self._one_of(self.cars, "car", name)

    def drone(self, name: str | None = None) -> str:
        """Without a name, the default drone."""
        return self._one_of(self.drones, "drone", name)

    def _one_of(self, find: Callable[[], list[str]], kind: str, name: str | None) -> str:
        patience_s = START_S if self.is_own and kind == "drone" else ATTACH_S
        names = self.graph.spin_until(find, patience_s)
        if name is not None and names:
            self.graph.spin_until(lambda: name in find(), DISCOVERY_S)
            names = find()
        if not names or name not in (None, *names):
            hint = (suggestion(name, names) or f"; it has {', '.join(names)}") if name and names else ""
            raise ConfigError(f"the bridge has no {kind}{f' {name!r}' if name else ''}{hint}")
        return name or names[0]


@contextlib.contextmanager
def connect(
    name: str, sandbox: LocalSandbox | None = None, namespace: str = "", domain_id: int | None = None
) -> Iterator[Simulation]:
    """Attach a node of this name to the bridge that runs, or start a sandbox and a bridge."""
    with contextlib.ExitStack() as undo:
        graph = undo.enter_context(contextlib.closing(ClientNode(name, namespace, domain_id)))
        if sandbox is not None:
            if graph.spin_until(lambda: graph.topics("clock"), DISCOVERY_S):
                raise ConfigError(
                    "a simulation already runs here. Leave out --sandbox, or set another ROS_DOMAIN_ID."
                )
            graph.checks.append(undo.enter_context(running(sandbox, domain_id)).check)
        ready = graph.client("get_simulation_state", "simulation_interfaces/srv/GetSimulationState")
        if not graph.spin_until(ready.service_is_ready, START_S if sandbox else ATTACH_S):
            raise BridgeError(
                f"found no bridge with a simulator in the namespace {graph.node.get_namespace()}. "
                "Start one in this ROS_DOMAIN_ID, or add --sandbox."
            )
        yield Simulation(graph, undo, is_own=sandbox is not None)
