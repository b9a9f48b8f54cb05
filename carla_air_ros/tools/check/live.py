"""Listens to a live graph. Cameras and lidars come last, since reading them slows the simulator."""

import collections
import contextlib
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory
from carla_air_ros.ros.fields import find_type
from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.examination import Examination

DISCOVERY_S, SETTLING_S, CHORE_PERIOD_S, START_S = 5.0, 1.0, 0.1, 120.0
# Costly topics are read until each has given so many messages, or for so long by the clock, or by the wall.
COSTLY_MESSAGES, COSTLY_CLOCK_S, COSTLY_WALL_S = 8, 2.0, 20.0
DEPTH, COSTLY_DEPTH = 2000, 20
SANDBOX_BRIDGE = {"lockstep": True, "use_sim_time": True}


@contextlib.contextmanager
def _node() -> Iterator[Node]:
    use_large_shared_memory()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = rclpy.create_node("check", start_parameter_services=False, enable_rosout=False)
        yield node
        node.destroy_node()
    finally:
        rclpy.shutdown()


class _Listener:
    def __init__(self, node: Node, namespace: str, examination: Examination) -> None:
        self._node, self._namespace, self._examination = node, namespace, examination
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._counts: collections.Counter[str] = collections.Counter()
        self._recorded_types: set[str] = set()
        self.chore: Callable[[], object] = lambda: None
        examination.is_live = True

    def spin(self, longest_s: float, is_done: Callable[[], object] = lambda: False) -> bool:
        end_at, chore_at = time.monotonic() + longest_s, 0.0
        while (now := time.monotonic()) < end_at:
            if now >= chore_at:
                self.chore()
                if is_done():
                    return True
                chore_at = time.monotonic() + CHORE_PERIOD_S
            self._executor.spin_once(min(CHORE_PERIOD_S, end_at - now))
        return False

    def has_clock(self) -> bool:
        graph = self._node.get_topic_names_and_types()
        clocks = [
            name for name, types in graph if topics.CLOCK in types and self._node.count_publishers(name)
        ]
        return any(name.startswith(f"{self._namespace}/") or name == "/clock" for name in clocks)

    def _survey(self) -> None:
        def others(endpoints: list) -> list[tuple[str, QoSProfile]]:
            named = ((f"{e.node_namespace.rstrip('/')}/{e.node_name}", e.qos_profile) for e in endpoints)
            return [(name, qos) for name, qos in named if name != node.get_fully_qualified_name()]

        node = self._node
        graph = {
            name: topics.Topic(
                types[0],
                others(node.get_publishers_info_by_topic(name)),
                others(node.get_subscriptions_info_by_topic(name)),
            )
            for name, types in node.get_topic_names_and_types()
        }
        self._examination.topics.update(
            topics.within(self._namespace, {n: t for n, t in graph.items() if t.offers})
        )

    def _take(self, topic: str, raw: bytes) -> None:
        self._counts[topic] += 1
        if self._examination.topics[topic].type_name in self._recorded_types or topics.is_static(topic):
            self._examination.take(topic, raw)

    def _subscribe(self, type_names: set[str]) -> list[str]:
        """Asks for no more than every publisher offers."""
        self._survey()
        examination = self._examination
        new = [n for n, t in examination.topics.items() if t.type_name in type_names and examination.wants(n)]
        for name in set(new) - examination.expected:
            topic = examination.topics[name]
            qos = QoSProfile(depth=COSTLY_DEPTH if topic.type_name in (topics.IMAGE, topics.CLOUD) else DEPTH)
            if any(offer.reliability != ReliabilityPolicy.RELIABLE for _, offer in topic.offers):
                qos.reliability = ReliabilityPolicy.BEST_EFFORT
            is_latched = all(
                offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for _, offer in topic.offers
            )
            if is_latched and topics.is_static(name):
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            take = functools.partial(self._take, name)
            self._node.create_subscription(find_type(topic.type_name), name, take, qos, raw=True)
        examination.expected |= set(new)
        return new

    def listen(self, duration_s: float) -> None:
        examination, counts, cheap = self._examination, self._counts, topics.EXAMINED - topics.COSTLY
        self.spin(DISCOVERY_S, self.has_clock)
        self.spin(SETTLING_S)
        if not (names := self._subscribe(topics.EXAMINED if not self.has_clock() else cheap)):
            return
        basics = [name for name in names if examination.topics[name].type_name in (topics.CLOCK, topics.TF)]
        self.spin(DISCOVERY_S, lambda: all(counts[name] for name in basics))
        self._subscribe(cheap)
        self._recorded_types = topics.EXAMINED
        self.spin(duration_s)
        if math.isnan(start_s := examination.clock_s):
            return
        examination.burdened_after_s = start_s
        costly = self._subscribe(topics.COSTLY - {topics.COMPRESSED})

        def has_enough() -> bool:
            is_late = examination.clock_s > start_s + COSTLY_CLOCK_S
            heard = [counts[name] for name in costly if counts[name] or not is_late]
            return min(heard, default=COSTLY_MESSAGES) >= (1 if is_late else COSTLY_MESSAGES)

        self.spin(COSTLY_WALL_S, has_enough)
        self._recorded_types = {topics.TF}  # the busiest topic is the furthest behind
        self.spin(SETTLING_S / 2)


def listen(namespace: str, duration_s: float, examination: Examination) -> None:
    with _node() as node:
        print(f"Listening for {duration_s:g} s, then to the cameras and lidars.", file=sys.stderr)
        _Listener(node, namespace, examination).listen(duration_s)


def listen_to_sandbox(duration_s: float, examination: Examination) -> None:
    """A car on autopilot and a drone above it. Lockstep keeps them in step on any machine."""
    from carla_air_ros.client.bridge_process import BridgeProcess
    from carla_air_ros.sandbox import Sandbox
    from carla_air_ros.tools.escort import Escort
    from carla_air_ros.tools.monitor import Monitor

    class Odometries(Monitor):
        def _subscribe(self, topic: str, type_name: str) -> None:
            if type_name == topics.ODOMETRY:
                super()._subscribe(topic, type_name)

    print(f"Starting the sandbox and the bridge, to listen for {duration_s:g} s.", file=sys.stderr)
    with contextlib.ExitStack() as undo:
        node = undo.enter_context(_node())
        listener = _Listener(node, "", examination)
        try:
            sandbox = undo.enter_context(Sandbox())
        except RuntimeError as error:
            raise BridgeError(str(error)) from None
        if listener.spin(SETTLING_S, lambda: node.count_publishers("/clock")):
            raise ConfigError(
                "a simulation already runs here. Leave out --sandbox, or set another ROS_DOMAIN_ID."
            )
        ports = {"port": sandbox.carla_port, "host_port": sandbox.airsim_port}
        parameters = {"host": "127.0.0.1", "host_ip": "127.0.0.1", **ports, **SANDBOX_BRIDGE}
        bridge = undo.enter_context(BridgeProcess(parameters, lambda line: print(line, file=sys.stderr)))
        monitor = Odometries(node)
        escort = Escort(node, monitor)

        def steer() -> bool:
            bridge.check()
            return escort.step()

        def has_begun() -> bool:
            monitor.discover()
            return steer()

        if not listener.spin(START_S, has_begun):
            raise BridgeError(f"the car and the drone did not appear within {START_S:g} s")
        listener.chore = steer
        listener.listen(duration_s)
