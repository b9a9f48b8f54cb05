"""A ROS node that spins only while its owner waits. Names are relative to its namespace."""

import collections
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.publisher import PublisherEventCallbacks
from rclpy.qos import QoSProfile
from rclpy.subscription import SubscriptionEventCallbacks

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory
from carla_air_ros.ros.fields import fill, find_type

TIMEOUT_S = 30.0
SPIN_S = 0.05
T = TypeVar("T")


def stamp_ns(message: Any) -> int:
    stamp = message.header.stamp if hasattr(message, "header") else message.clock
    return stamp.sec * 10**9 + stamp.nanosec


def required_type(type_name: str) -> Any:
    if (found := find_type(type_name)) is None:
        raise ConfigError(f"needs {type_name}. To get it, run `python3 -m carla_air_ros interfaces`.")
    return found


class ClientNode:
    """It has a context of its own, so several can live in one process, each in its own domain."""

    def __init__(self, name: str, namespace: str = "", domain_id: int | None = None) -> None:
        use_large_shared_memory()
        self._context = rclpy.Context()
        self._context.init(args=[], domain_id=domain_id)
        self.node = rclpy.create_node(
            name, context=self._context, namespace=namespace, start_parameter_services=False
        )
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._publishers: dict[str, Any] = {}
        self._clients: dict[str, Any] = {}
        self.checks: list[Callable[[], None]] = []  # each may raise, and so end any wait

    def close(self) -> None:
        self._executor.shutdown(timeout_sec=0)
        self.node.destroy_node()
        self._context.shutdown()

    def spin_until(self, condition: Callable[[], T], longest_s: float) -> T:
        """Gives the condition's last value."""
        deadline = time.monotonic() + longest_s
        while not (value := condition()) and (remaining_s := deadline - time.monotonic()) > 0:
            for check in self.checks:
                check()
            self._executor.spin_once(min(SPIN_S, remaining_s))
        return value

    def wait(self, condition: Callable[[], T | None], what: str, timeout_s: float = TIMEOUT_S) -> T:
        if not (value := self.spin_until(condition, timeout_s)):
            raise BridgeError(f"waited {timeout_s:g} s in vain for {what}")
        return value

    def topics(self, pattern: str = ".*") -> dict[str, str]:
        """The type of each published topic of the namespace that matches."""
        prefix = self.node.get_namespace().rstrip("/") + "/"
        return {
            name.removeprefix(prefix): types[0]
            for name, types in sorted(self.node.get_topic_names_and_types())
            if re.fullmatch(f"{prefix}(?:{pattern})", name) and self.node.count_publishers(name)
        }

    def subscribe(
        self, topic: str, type_name: str, take: Callable[[Any], None], qos: QoSProfile | int = 10, **more: Any
    ) -> Any:
        # Each default event callback would add to every wait of the executor.
        more.setdefault("event_callbacks", SubscriptionEventCallbacks(use_default_callbacks=False))
        return self.node.create_subscription(required_type(type_name), topic, take, qos, **more)

    def follow(self, topic: str, type_name: str, qos: QoSProfile | int = 10) -> collections.deque:
        """Holds the topic's last message, once there is one."""
        last: collections.deque = collections.deque(maxlen=1)
        self.subscribe(topic, type_name, lambda message: last.append(message), qos)
        return last

    def publisher(self, topic: str, type_name: str, qos: QoSProfile | int = 10) -> Any:
        if topic not in self._publishers:
            no_events = PublisherEventCallbacks(use_default_callbacks=False)
            self._publishers[topic] = self.node.create_publisher(
                required_type(type_name), topic, qos, event_callbacks=no_events
            )
        return self._publishers[topic]

    def publish(self, topic: str, type_name: str, fields: Any, qos: QoSProfile | int = 10) -> None:
        publisher = self.publisher(topic, type_name, qos)
        publisher.publish(fill(publisher.msg_type(), fields))

    def client(self, service: str, type_name: str) -> Any:
        if service not in self._clients:
            self._clients[service] = self.node.create_client(required_type(type_name), service)
        return self._clients[service]

    def call(self, service: str, type_name: str, fields: Any = (), timeout_s: float = TIMEOUT_S) -> Any:
        client = self.client(service, type_name)
        self.wait(client.service_is_ready, f"the service {client.srv_name}")
        answer = client.call_async(fill(client.srv_type.Request(), fields))
        self.wait(answer.done, f"the answer of {client.srv_name}", timeout_s)
        return answer.result()
