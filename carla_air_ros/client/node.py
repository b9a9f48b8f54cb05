"""The client's ROS node. It spins only while its owner waits. Names are relative to its namespace."""

import collections
import contextlib
import copy
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks

from carla_air_ros.client.answers import DirectAnswers
from carla_air_ros.client.interrupts import deferred_interrupts
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.executor_calls import NotForExecutor
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory
from carla_air_ros.ros.fields import fill, find_type

TIMEOUT_S, DISCOVERY_S, ATTACH_S, START_S, EXIT_TIMEOUT_S = 30.0, 0.7, 10.0, 120.0, 5.0
SPIN_S, POLL_S, RETRY_S, SLOW_ANSWER_S = 0.05, 0.002, 4.0, 1.0
LONGEST_UNSPUN_S = 0.25  # for rclpy's own callbacks, while one call follows another
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
GROUND_NODE, AERIAL_NODE = "carla_ros_bridge", "airsim_node"
DEFAULT_NODE_NAME = "carla_air_client"
UNDISCOVERED_NODE = "_NODE_NAME_UNKNOWN_"  # DDS reports an endpoint first, and the name of its node later
DESCRIBE = ("carla/describe", "std_srvs/srv/Trigger")
# A harmless service of each node, since the two may be separate processes.
_PROBES = (DESCRIBE, (f"{AERIAL_NODE}/get_parameters", "rcl_interfaces/srv/GetParameters"))
T = TypeVar("T")


def required_type(type_name: str) -> Any:
    """The class of a name such as `std_msgs/msg/Bool`. The error for an absent package has the remedy."""
    if (found := find_type(type_name)) is None:
        raise ConfigError(
            f"the type {type_name} is not installed. To build it, run `python3 -m carla_air_ros interfaces`."
        )
    return found


def of_bridge(endpoints: list[Any]) -> list[Any]:
    """Those of a topic's endpoints that are the bridge's, or may yet turn out to be."""
    return [e for e in endpoints if e.node_name in (GROUND_NODE, AERIAL_NODE, UNDISCOVERED_NODE)]


class MessageQueue:
    """A subscription without a callback. Its messages stay in the middleware, at no cost, until taken."""

    def __init__(self, node: Node, subscription: Any) -> None:
        self._node, self._subscription = node, subscription

    def take(self) -> list[bytes]:
        """The serialized messages that have arrived since the last call, the oldest first."""
        subscription, messages = self._subscription, []
        with contextlib.suppress(InvalidHandle), subscription.handle:
            for _ in range(subscription.qos_profile.depth):
                if (taken := subscription.handle.take_message(subscription.msg_type, True)) is None:
                    break
                messages.append(taken[0])
        return messages

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)


class ClientNode:
    """A ROS node with blocking calls, for one thread at a time.

    It has a context of its own, so several can live in one process, each in its own domain.
    """

    def __init__(self, name: str, namespace: str = "", domain_id: int | None = None) -> None:
        use_large_shared_memory()
        self._context = rclpy.Context()
        self._context.init(args=[], domain_id=domain_id)
        self._node: Node | None = rclpy.create_node(
            name,
            context=self._context,
            namespace=namespace,
            start_parameter_services=False,
            enable_rosout=False,
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._publishers: dict[str, Any] = {}
        self._clients: dict[str, Any] = {}
        self._polled = NotForExecutor()
        self._answers = DirectAnswers(self.node, self._polled)
        self._answered_at: dict[str, float] = {}  # by the service
        self._spun_at = 0.0
        self._has_new_endpoints = False
        self.checks: list[Callable[[], None]] = []  # each may raise, and so end any wait

    @property
    def node(self) -> Node:
        """The `rclpy` node."""
        if self._node is None:
            raise BridgeError("the connection to the bridge is closed; use it inside its `with` block")
        return self._node

    def close(self) -> None:
        self._executor.shutdown(timeout_sec=0)
        self.node.destroy_node()
        self._context.try_shutdown()  # the signal handler of `rclpy.init()` shuts down every context
        self._node, self._publishers, self._clients = None, {}, {}

    def spin_until(self, condition: Callable[[], T], longest_s: float, period_s: float = SPIN_S) -> T:
        """Run callbacks until the condition holds, and return its last value.

        The condition is tested after each callback, and at least once per `period_s`.
        """
        deadline = time.monotonic() + longest_s
        while not (value := condition()) and (remaining_s := deadline - time.monotonic()) > 0:
            for check in self.checks:
                check()
            self.spin_once(min(period_s, remaining_s))
        return value

    def spin_once(self, longest_s: float) -> None:
        with deferred_interrupts():
            self._executor.spin_once(longest_s)
        self._spun_at = time.monotonic()

    def wait(
        self,
        condition: Callable[[], T | None],
        what: str,
        timeout_s: float = TIMEOUT_S,
        period_s: float = SPIN_S,
    ) -> T:
        """As `spin_until`, but a time-out raises an error that names `what`."""
        if not (value := self.spin_until(condition, timeout_s, period_s)):
            raise self._timeout(what, timeout_s)
        return value

    @property
    def _has_bridge(self) -> bool:
        return self.node.count_publishers(self.node.resolve_topic_name("clock")) > 0

    def require_bridge(self) -> None:
        """Raise if the bridge has left the ROS graph."""
        if not self._has_bridge:
            raise BridgeError("the bridge has gone: it has ended, or can no longer be reached")

    def _timeout(self, what: str, timeout_s: float) -> BridgeError:
        cause = "" if self._has_bridge else ". No bridge publishes the clock."
        return BridgeError(f"timed out after {timeout_s:g} s while waiting for {what}{cause}")

    def topics(self, pattern: str = ".*") -> dict[str, str]:
        """The type of each published topic of the namespace that matches. An action's topics are left out."""
        prefix = self.node.get_namespace().rstrip("/") + "/"
        return {
            name.removeprefix(prefix): types[0]
            for name, types in sorted(self.node.get_topic_names_and_types())
            if re.fullmatch(f"{prefix}(?:{pattern})", name)
            and "/_action/" not in name
            and self.node.count_publishers(name)
        }

    def is_best_effort(self, topic: str) -> bool:
        """Whether the topic is known to have a publisher that a reliable subscription would not match."""
        offers = self.node.get_publishers_info_by_topic(self.node.resolve_topic_name(topic))
        return any(offer.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for offer in offers)

    def subscribe(
        self,
        topic: str,
        type_name: str,
        callback: Callable[[Any], None],
        qos: QoSProfile | int = 10,
        **options: Any,
    ) -> Any:
        # Each default event callback would add to every wait of the executor.
        options.setdefault("event_callbacks", SubscriptionEventCallbacks(use_default_callbacks=False))
        self._has_new_endpoints = True
        if self.is_best_effort(topic):
            qos = QoSProfile(depth=qos) if isinstance(qos, int) else copy.copy(qos)
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        return self.node.create_subscription(required_type(type_name), topic, callback, qos, **options)

    def follow(self, topic: str, type_name: str, qos: QoSProfile | int = 10) -> "collections.deque[Any]":
        """A deque that holds the topic's last message, once there is one."""
        last: collections.deque[Any] = collections.deque(maxlen=1)
        self.subscribe(topic, type_name, lambda message: last.append(message), qos)
        return last

    def queue(self, topic: str, type_name: str, qos: QoSProfile | int = 10) -> MessageQueue:
        subscription = self.subscribe(topic, type_name, lambda _: None, qos, callback_group=self._polled)
        return MessageQueue(self.node, subscription)

    def publisher(self, topic: str, type_name: str, qos: QoSProfile | int = 10) -> Any:
        if topic not in self._publishers:
            no_events = PublisherEventCallbacks(use_default_callbacks=False)
            self._publishers[topic] = self.node.create_publisher(
                required_type(type_name), topic, qos, event_callbacks=no_events
            )
            self._has_new_endpoints = True
        return self._publishers[topic]

    def publish(self, topic: str, type_name: str, fields: Any, qos: QoSProfile | int = 10) -> None:
        publisher = self.publisher(topic, type_name, qos)
        publisher.publish(fill(publisher.msg_type(), fields))

    def client(self, service: str, type_name: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.node.create_client(required_type(type_name), service)
        return self._clients[service]

    def _matched_client(self, service: str, type_name: str) -> Any:
        """As `client`, for one that the next `await_discovery` makes sure of."""
        self._has_new_endpoints |= service not in self._clients
        return self.client(service, type_name)

    def call(
        self,
        service: str,
        type_name: str,
        fields: Any = None,
        timeout_s: float = TIMEOUT_S,
        *,
        may_repeat: bool = False,
    ) -> Any:
        """With `may_repeat`, an unanswered request is sent again: it may have gone to a killed bridge."""
        client, now = self.client(service, type_name), time.monotonic()
        # To ask the graph for the server costs as much as to send the request.
        answer = self._send(client, fields, is_ready=now < self._answered_at.get(service, 0.0) + SPIN_S)
        if now < self._spun_at + LONGEST_UNSPUN_S and self._answers.is_all_that_is_awaited(answer):
            with deferred_interrupts():
                self._answers.take(client, max(min(timeout_s, SPIN_S), 0.0))
        repeat = (lambda: self._send(client, fields, is_ready=True)) if may_repeat else None
        response = answer.result() if answer.done() else self.await_answer(service, answer, timeout_s, repeat)
        self._answered_at[service] = time.monotonic()
        return response

    def await_answer(
        self, service: str, answer: Any, timeout_s: float = TIMEOUT_S, repeat: Callable[[], Any] | None = None
    ) -> Any:
        """The result of a request's future, or of a repetition. It raises as soon as the bridge has gone."""
        client, began, answers = self._clients[service], time.monotonic(), [answer]

        def answered() -> Any:
            done = [each for each in answers if each.done()]
            if not done and (waited_s := time.monotonic() - began) > SLOW_ANSWER_S:
                if not client.service_is_ready():
                    self.require_bridge()
                elif repeat and waited_s > RETRY_S * len(answers):
                    answers.append(repeat())
            return done

        server = "the bridge" if "/_" in service else service  # a hidden service means nothing to users
        return self.wait(answered, f"the answer of {server}", timeout_s)[0].result()

    def call_async(self, service: str, type_name: str, fields: Any = None) -> Any:
        """Send a request that reaches the bridge before any later one, and return its future."""
        client = self._matched_client(service, type_name)
        self.await_discovery()
        return self._send(client, fields)

    def _send(self, client: Any, fields: Any, is_ready: bool = False) -> Any:
        if not is_ready:
            self.wait(client.service_is_ready, f"the service {client.srv_name}")
        return client.call_async(fill(client.srv_type.Request(), fields or {}))

    def await_discovery(self) -> None:
        """Return when the bridge has matched every publisher and subscription that this node has made.

        DDS tells only whether *we* have matched the bridge. But it announces a participant's writers in
        order, and its readers too. So a bridge that answers a service client which is newer than an endpoint
        knows that endpoint. `wait_for_all_acked` covers only publishers, and can take 3 s.
        """
        if self._has_new_endpoints:
            for service, type_name in _PROBES:
                self._call_with_new_client(service, type_name)
            self._has_new_endpoints = False

    def _call_with_new_client(self, service: str, type_name: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while self.client(service, type_name).service_is_ready():
            client = self.node.create_client(required_type(type_name), service)
            try:
                # A server that is slow to match the new client drops its answer.
                if self.spin_until(client.service_is_ready, RETRY_S) and self.spin_until(
                    self._send(client, {}).done, RETRY_S
                ):
                    return
            finally:
                self.node.destroy_client(client)
            if time.monotonic() > deadline:
                raise self._timeout(f"the answer of {service}", TIMEOUT_S)
