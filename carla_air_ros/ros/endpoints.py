"""A node's publishers, subscriptions and services, for use from threads other than the executor's."""

import collections
import concurrent.futures
import contextlib
import time
from collections.abc import Callable
from typing import Any

import rclpy.publisher
import rclpy.task
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup, ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidHandle
from rclpy.node import Node
from rclpy.qos import QoSProfile

from carla_air_ros.names import FrameNames
from carla_air_ros.ros.fields import BadInput, check_numbers, fill, find_type
from carla_air_ros.ros.publisher import LazyPublisher, reliable_qos
from carla_air_ros.ros.throttle import Throttle
from carla_air_ros.workers import WorkQueue

WARNING_PERIOD_S = 5.0
MAX_WARNING_KEYS = 1000
CALL_RETRY_PERIOD_S = 1.0


class NodeInterface:
    """Commands and requests are handed to `work_queue`, so that one thread alone touches the simulator."""

    def __init__(self, node: Node, work_queue: WorkQueue, frame_names: FrameNames) -> None:
        self.node = node
        self.work_queue = work_queue
        self.frame_names = frame_names
        self.throttle = Throttle()
        self.publishers: dict[LazyPublisher, None] = {}
        self._logger = node.get_logger()
        self._calls: collections.deque[Callable[[], Any]] = collections.deque()
        self._guard = node.create_guard_condition(self._run_calls)
        # Fast DDS's rmw_wait can clear a trigger unseen, which would leave a service call unanswered.
        node.create_timer(CALL_RETRY_PERIOD_S, self._run_calls, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._warned_at: dict[str, float] = {}
        self._left_out: list[tuple[str, str]] = []
        self._reported_packages: set[str] = set()
        self.command_subscriptions: dict[Any, None] = {}
        self.peer: NodeInterface | None = None  # the other node's, in the same process

    def take_waiting_commands(self) -> None:
        """The executor takes one message of a topic at a turn, so a request could overtake commands."""
        for subscription in list(self.command_subscriptions):
            with contextlib.suppress(InvalidHandle), subscription.handle:
                for _ in range(subscription.qos_profile.depth):
                    if (taken := subscription.handle.take_message(subscription.msg_type, False)) is None:
                        break
                    subscription.callback(taken[0])
        if self.peer is not None:
            self.peer.take_waiting_commands()

    def call_on_executor(self, call: Callable[[], Any]) -> None:
        self._calls.append(call)
        with contextlib.suppress(InvalidHandle):
            self._guard.trigger()

    def _run_calls(self) -> None:
        while self._calls:
            self._calls.popleft()()

    def fail(self, error: Exception) -> None:
        """Raise an error out of the executor's `spin`, where the node's owner can see it."""

        def raise_it() -> None:
            raise error

        self.call_on_executor(raise_it)

    def info(self, text: str) -> None:
        self._logger.info(text)

    def warn(self, text: str, key: str | None = None, period_s: float = WARNING_PERIOD_S) -> None:
        """Warn; of one `key`, at most once in a period."""
        if key is not None:
            now = time.monotonic()
            if now < self._warned_at.get(key, -period_s) + period_s:
                return
            if len(self._warned_at) > MAX_WARNING_KEYS:
                self._warned_at.clear()
            self._warned_at[key] = now
        self._logger.warning(text)

    def find_type(self, type_name: str, name: str) -> Any:
        found = find_type(type_name)
        if found is None and (package := type_name.split("/")[0]) not in self._reported_packages:
            self._left_out.append((package, name))
        return found

    def report_left_out(self) -> None:
        """Say, once for each package, what its absence costs."""
        if self._left_out:
            packages, names = (sorted(set(column)) for column in zip(*self._left_out, strict=True))
            self._reported_packages.update(packages)
            self._left_out.clear()
            self.warn(
                f"without the message packages {', '.join(packages)} these are left out: {', '.join(names)}. "
                "To get them, run `python3 -m carla_air_ros interfaces`."
            )

    def group(self, prefix: str = "") -> "EndpointGroup":
        return EndpointGroup(self, prefix)


class EndpointGroup:
    """The endpoints under one prefix, closed together. Names are relative to the node's namespace."""

    def __init__(self, ros: NodeInterface, prefix: str) -> None:
        self.ros = ros
        self.prefix = prefix
        self.frame_id = ros.frame_names.public
        self._publishers: list[LazyPublisher] = []
        self._destroyers: list[Callable[[], Any]] = []
        self._closed = False
        # rclpy's groups never forget a member, so these endpoints get their own, which go with them.
        self._commands, self._requests = MutuallyExclusiveCallbackGroup(), ReentrantCallbackGroup()

    def _name(self, name: str) -> str:
        return "/".join(filter(None, (self.prefix, name)))

    def create_publisher(self, name: str, type_name: str, qos: QoSProfile | None = None) -> LazyPublisher:
        topic = self._name(name)
        if (message_type := self.ros.find_type(type_name, topic)) is None:
            return LazyPublisher(None)
        # Each default event callback would add to every wait of the executor.
        no_events = rclpy.publisher.PublisherEventCallbacks(use_default_callbacks=False)
        node = self.ros.node
        ros_publisher = node.create_publisher(
            message_type, topic, qos or reliable_qos(), event_callbacks=no_events
        )
        publisher = LazyPublisher(ros_publisher, self.ros.throttle)
        self._publishers.append(publisher)
        self.ros.publishers[publisher] = None
        return publisher

    def subscribe(self, name: str, type_name: str, on_message: Callable[[Any], None], qos: QoSProfile) -> Any:
        """Subscribe. `on_message` runs on the executor."""
        topic, node = self._name(name), self.ros.node
        if (message_type := self.ros.find_type(type_name, topic)) is None:
            return None
        subscription = node.create_subscription(
            message_type, topic, on_message, qos, callback_group=self._commands
        )
        self._destroyers.append(lambda: self.ros.command_subscriptions.pop(subscription, None))
        self._destroyers.append(lambda: node.destroy_subscription(subscription))
        return subscription

    def subscribe_command(
        self,
        name: str,
        type_name: str,
        callback: Callable[[Any], None],
        qos: QoSProfile | None = None,
        is_request: bool = False,
    ) -> None:
        """Subscribe to a command. `callback` runs in the inbox, on sane numbers, and may raise `BadInput`."""
        topic = self._name(name)

        def run(message: Any) -> None:
            if self._closed:
                return
            try:
                check_numbers(message)
                callback(message)
            except BadInput as error:
                self.ros.warn(f"{topic}: dropped a message: {error}", key=topic)

        def on_message(message: Any) -> None:
            if is_request:
                self.ros.take_waiting_commands()
            self.ros.work_queue.post(run, message)

        if (
            subscription := self.subscribe(name, type_name, on_message, qos or reliable_qos())
        ) and not is_request:
            self.ros.command_subscriptions[subscription] = None

    def create_service(
        self, name: str, type_name: str, answer: Callable[[Any], Any], refusal: Callable[[Exception], Any]
    ) -> None:
        """Offer a service. `answer` runs in the inbox and gives the response's fields, or a future of them.

        If it raises, `refusal` gives them. The executor goes on meanwhile.
        """
        full_name, ros = self._name(name), self.ros
        if (service_type := ros.find_type(type_name, full_name)) is None:
            return

        def run(request: Any) -> Any:
            check_numbers(request)
            return answer(request)

        async def respond(request: Any, response: Any) -> Any:
            ros.take_waiting_commands()
            ready = rclpy.task.Future(executor=ros.node.executor)
            outcome: concurrent.futures.Future = ros.work_queue.submit(run, request)
            outcome.add_done_callback(lambda _: ros.call_on_executor(lambda: ready.set_result(True)))
            await ready
            if isinstance(error := outcome.exception(), Exception):
                ros.warn(f"{full_name}: {error}", key=full_name)
                return fill(response, refusal(error))
            return fill(response, outcome.result())

        service = ros.node.create_service(service_type, full_name, respond, callback_group=self._requests)
        # A request that is under way still needs the service for its response, so it goes a turn later.
        node: Any = ros.node
        self._destroyers.append(lambda: node.executor.create_task(node.destroy_service, service))

    def close(self) -> None:
        self._closed = True
        for publisher in self._publishers:
            ros_publisher, publisher.ros_publisher = publisher.ros_publisher, None
            del self.ros.publishers[publisher]
            if ros_publisher is not None:
                self.ros.node.destroy_publisher(ros_publisher)
        for destroy in self._destroyers:
            self.ros.call_on_executor(destroy)  # it may be waiting on them
        self._publishers, self._destroyers = [], []
