"""Listens to a live graph. Cameras and lidars come last, since reading them slows the simulator."""

import collections
import contextlib
import math
import sys
import time
from collections.abc import Callable

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from carla_air_ros.client import ClientNode, SandboxConfig, connect
from carla_air_ros.client.domains import users_domain
from carla_air_ros.client.node import UNDISCOVERED_NODE, MessageQueue
from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.checker import Checker
from carla_air_ros.tools.escort import Escort

DISCOVERY_S, SETTLING_S, TASK_PERIOD_S, READ_PERIOD_S = 5.0, 1.0, 0.1, 0.02
# Costly topics are read until each has given so many messages, or for so long by the clock, or by the wall.
COSTLY_MESSAGES, COSTLY_CLOCK_S, COSTLY_WALL_S = 8, 2.0, 20.0
# DDS repeats a node's announcement every 3 s. The graph counts as complete once two could have been lost.
COMPLETE_GRAPH_S = 6.5
DEPTH, COSTLY_DEPTH = 2000, 20


class _Listener:
    """Subscribes to a live graph's topics, and passes their messages on to be checked."""

    def __init__(self, client_node: ClientNode, namespace: str, checker: Checker) -> None:
        self._client_node, self._node = client_node, client_node.node
        self._namespace, self._checker = namespace, checker
        self._counts: collections.Counter[str] = collections.Counter()
        self._queues: dict[str, MessageQueue] = {}
        self._recorded_types: set[str] = set()
        self.periodic_task: Callable[[], object] = lambda: None
        self._started_at = self._read_at = time.monotonic()
        checker.is_live = True

    def spin(self, longest_s: float, is_done: Callable[[], object] = lambda: False) -> None:
        """`is_done` is asked only once per period, since a query of the graph costs more than a message."""
        end_at = time.monotonic() + longest_s
        while (remaining_s := end_at - time.monotonic()) > 0:
            self.periodic_task()
            if is_done():
                return
            self._client_node.spin_until(self._read_if_due, min(TASK_PERIOD_S, remaining_s), READ_PERIOD_S)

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
        self._checker.topics.update(
            topics.within(self._namespace, {n: t for n, t in graph.items() if t.offers})
        )

    def _read_if_due(self) -> None:
        """Take all that waits. An executor takes one message per topic in turn, so /tf would fall behind."""
        if time.monotonic() < self._read_at + READ_PERIOD_S:
            return
        self._read_at = time.monotonic()
        for topic, messages in [(topic, queue.take()) for topic, queue in self._queues.items()]:
            self._counts[topic] += len(messages)
            if self._checker.topics[topic].type_name in self._recorded_types or topics.is_static(topic):
                for raw in messages:
                    self._checker.add_message(topic, raw)

    def _subscribe(self, type_names: set[str]) -> list[str]:
        """Asks for no more than every publisher offers."""
        self._survey()
        checker = self._checker
        new = [n for n, t in checker.topics.items() if t.type_name in type_names and checker.wants(n)]
        for name in set(new) - checker.expected:
            topic = checker.topics[name]
            qos = QoSProfile(depth=COSTLY_DEPTH if topic.type_name in (topics.IMAGE, topics.CLOUD) else DEPTH)
            if any(offer.reliability != ReliabilityPolicy.RELIABLE for _, offer in topic.offers):
                qos.reliability = ReliabilityPolicy.BEST_EFFORT
            is_latched = all(
                offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for _, offer in topic.offers
            )
            if is_latched and topics.is_static(name):
                qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self._queues[name] = self._client_node.queue(name, topic.type_name, qos)
        checker.expected |= set(new)
        return new

    def listen(self, duration_s: float) -> None:
        checker, counts, cheap = self._checker, self._counts, topics.EXAMINED - topics.COSTLY
        self.spin(DISCOVERY_S, self.has_clock)
        self.spin(SETTLING_S)
        if not (names := self._subscribe(topics.EXAMINED if not self.has_clock() else cheap)):
            return
        basics = [name for name in names if checker.topics[name].type_name in (topics.CLOCK, topics.TF)]
        self.spin(DISCOVERY_S, lambda: all(counts[name] for name in basics))
        self._subscribe(cheap)
        self._recorded_types = topics.EXAMINED
        self.spin(duration_s)
        if math.isnan(start_s := checker.clock_s):
            return
        checker.slowed_after_s = start_s
        costly = self._subscribe(topics.COSTLY - {topics.COMPRESSED})

        def has_enough() -> bool:
            is_late = checker.clock_s > start_s + COSTLY_CLOCK_S
            received = [counts[name] for name in costly if counts[name] or not is_late]
            return min(received, default=COSTLY_MESSAGES) >= (1 if is_late else COSTLY_MESSAGES)

        self.spin(COSTLY_WALL_S, has_enough)
        self._recorded_types = {topics.TF}  # for the stamps of the last messages
        self.spin(SETTLING_S / 2)
        self._recorded_types = set()
        self.spin(self._started_at + COMPLETE_GRAPH_S - time.monotonic())
        self.spin(DISCOVERY_S, self._knows_all_nodes)

    def _knows_all_nodes(self) -> bool:
        """Survey the graph again, for the QoS of nodes that were discovered late."""
        self._survey()
        endpoints = (e for topic in self._checker.topics.values() for e in (*topic.offers, *topic.requests))
        return not any(UNDISCOVERED_NODE in name for name, _ in endpoints)


def listen(namespace: str, duration_s: float, checker: Checker) -> None:
    with contextlib.closing(ClientNode("check")) as node:
        print(f"Listening for {duration_s:g} s, then to the cameras and lidars.", file=sys.stderr)
        _Listener(node, namespace, checker).listen(duration_s)


def listen_to_sandbox(duration_s: float, checker: Checker) -> None:
    """A car on autopilot and a drone above it. Lockstep keeps them in step on any machine."""
    print(f"Starting the sandbox and the bridge, to listen for {duration_s:g} s.", file=sys.stderr)
    config = SandboxConfig(show_log=lambda line: print(line, file=sys.stderr))
    with connect(config, domain_id=users_domain(), node_name="check") as simulation:
        listener = _Listener(simulation.node, "", checker)
        listener.periodic_task = Escort(simulation).steer
        listener.listen(duration_s)
