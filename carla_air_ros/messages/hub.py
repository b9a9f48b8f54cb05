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

from carla_air_ros.messages.backoff import Backoff
from carla_air_ros.messages.fields import BadInput, check_numbers, fill, find_type
from carla_air_ros.messages.outlet import Outlet, stream
from carla_air_ros.names import FrameNames
from carla_air_ros.workers import Inbox

WARNING_PERIOD_S = 5.0
MAX_WARNING_KEYS = 1000
CALL_RETRY_PERIOD_S = 1.0


class Hub:
    """Commands and requests are handed to `inbox`, so that one thread alone touches the simulator."""

    def __init__(self, node: Node, inbox: Inbox, frames: FrameNames) -> None:
        self.node = node
        self.inbox = inbox
        self.frames = frames
        self.backoff = Backoff()
        self.outlets: dict[Outlet, None] = {}
        self._logger = node.get_logger()
        self._calls: collections.deque[Callable[[], Any]] = collections.deque()
        self._guard = node.create_guard_condition(self._run_calls)
        # Fast DDS's rmw_wait can clear a trigger unseen, which would leave a service call unanswered.
        node.create_timer(CALL_RETRY_PERIOD_S, self._run_calls, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._warned_at: dict[str, float] = {}
        self._left_out: list[tuple[str, str]] = []
        self._reported_packages: set[str] = set()
        self.command_subscriptions: dict[Any, None] = {}
        self.peer: Hub | None = None  # the other node's, in the same process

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

    def group(self, prefix: str = "") -> "Group":
        return Group(self, prefix)


class Group:
    """The endpoints under one prefix, closed together. Names are relative to the node's namespace."""

    def __init__(self, hub: Hub, prefix: str) -> None:
        self.hub = hub
        self.prefix = prefix
        self.frame = hub.frames.public
        self._outlets: list[Outlet] = []
        self._destroyers: list[Callable[[], Any]] = []
        self._closed = False
        # rclpy's groups never forget a member, so these endpoints get their own, which go with them.
        self._commands, self._requests = MutuallyExclusiveCallbackGroup(), ReentrantCallbackGroup()

    def _name(self, name: str) -> str:
        return "/".join(filter(None, (self.prefix, name)))

    def outlet(self, name: str, type_name: str, qos: QoSProfile | None = None) -> Outlet:
        topic = self._name(name)
        if (message_type := self.hub.find_type(type_name, topic)) is None:
            return Outlet(None)
        # Each default event callback would add to every wait of the executor.
        no_events = rclpy.publisher.PublisherEventCallbacks(use_default_callbacks=False)
        node = self.hub.node
        publisher = node.create_publisher(message_type, topic, qos or stream(), event_callbacks=no_events)
        outlet = Outlet(publisher, self.hub.backoff)
        self._outlets.append(outlet)
        self.hub.outlets[outlet] = None
        return outlet

    def listen(self, name: str, type_name: str, take: Callable[[Any], None], qos: QoSProfile) -> Any:
        """Subscribe. `take` runs on the executor."""
        topic, node = self._name(name), self.hub.node
        if (message_type := self.hub.find_type(type_name, topic)) is None:
            return None
        subscription = node.create_subscription(message_type, topic, take, qos, callback_group=self._commands)
        self._destroyers.append(lambda: self.hub.command_subscriptions.pop(subscription, None))
        self._destroyers.append(lambda: node.destroy_subscription(subscription))
        return subscription

    def command(
        self,
        name: str,
        type_name: str,
        obey: Callable[[Any], None],
        qos: QoSProfile | None = None,
        is_request: bool = False,
    ) -> None:
        """Subscribe to a command. `obey` runs in the inbox, on sane numbers, and may raise `BadInput`."""
        topic = self._name(name)

        def run(message: Any) -> None:
            if self._closed:
                return
            try:
                check_numbers(message)
                obey(message)
            except BadInput as error:
                self.hub.warn(f"{topic}: dropped a message: {error}", key=topic)

        def take(message: Any) -> None:
            if is_request:
                self.hub.take_waiting_commands()
            self.hub.inbox.post(run, message)

        if (subscription := self.listen(name, type_name, take, qos or stream())) and not is_request:
            self.hub.command_subscriptions[subscription] = None

    def serve(
        self, name: str, type_name: str, answer: Callable[[Any], Any], refusal: Callable[[Exception], Any]
    ) -> None:
        """Offer a service. `answer` runs in the inbox and gives the response's fields, or a future of them.

        If it raises, `refusal` gives them. The executor goes on meanwhile.
        """
        full_name, hub = self._name(name), self.hub
        if (service_type := hub.find_type(type_name, full_name)) is None:
            return

        def run(request: Any) -> Any:
            check_numbers(request)
            return answer(request)

        async def respond(request: Any, response: Any) -> Any:
            hub.take_waiting_commands()
            ready = rclpy.task.Future(executor=hub.node.executor)
            outcome: concurrent.futures.Future = hub.inbox.submit(run, request)
            outcome.add_done_callback(lambda _: hub.call_on_executor(lambda: ready.set_result(True)))
            await ready
            if isinstance(error := outcome.exception(), Exception):
                hub.warn(f"{full_name}: {error}", key=full_name)
                return fill(response, refusal(error))
            return fill(response, outcome.result())

        service = hub.node.create_service(service_type, full_name, respond, callback_group=self._requests)
        # A request that is under way still needs the service for its response, so it goes a turn later.
        node: Any = hub.node
        self._destroyers.append(lambda: node.executor.create_task(node.destroy_service, service))

    def close(self) -> None:
        self._closed = True
        for outlet in self._outlets:
            publisher, outlet.publisher = outlet.publisher, None
            del self.hub.outlets[outlet]
            if publisher is not None:
                self.hub.node.destroy_publisher(publisher)
        for destroy in self._destroyers:
            self.hub.call_on_executor(destroy)  # it may be waiting on them
        self._outlets, self._destroyers = [], []
