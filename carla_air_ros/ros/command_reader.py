"""Takes a node's commands and requests from DDS on a thread of its own, in the order of their sending."""

import contextlib
import heapq
import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from carla_air_ros.ros.action import ActionEndpoint
from carla_air_ros.ros.arrivals import Arrivals, EndpointKind
from carla_air_ros.ros.command_queue import CommandQueue, CommandTopic
from carla_air_ros.ros.service import MAX_OPEN_REQUESTS, QueuedService
from carla_air_ros.workers import start_thread

# A topic that is faster than the ticks is read in batches. The gap between batches grows with their cost.
MIN_GAP_S, MAX_GAP_S, GAP_PER_COST = 0.01, 0.05, 40
EVENT_PERIOD_S = 1.0

_Taken = dict[CommandTopic, list[tuple[int, CommandTopic, bytes]]]  # with the times of their sending


class CommandReader:
    """The reader of a node's command topics and services. It takes commands as bytes.

    An executor would decode every message, and rebuild its wait set for each. It also takes one message per
    topic in each turn, so a request could overtake waiting commands.
    """

    def __init__(self, node: Node, queue: CommandQueue, fail: Callable[[Exception], None]) -> None:
        self._node, self._queue, self._fail = node, queue, fail
        self._topics: dict[CommandTopic, Any] = {}  # with their subscriptions
        self._services: dict[QueuedService, None] = {}  # an ordered set
        self._arrivals: Arrivals[CommandTopic | QueuedService | ActionEndpoint] = Arrivals()
        # Those that may have something to take. Only a thread that holds `_taking` may use these.
        self._ready_topics: set[CommandTopic] = set()
        self._ready_services: set[QueuedService] = set()
        self._included: list[CommandReader] = []
        self._taking = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._cost_s = 0.0  # the CPU time of the last wait and take
        self._events_at = 0.0

    def start(self) -> None:
        self._thread = start_thread(f"{self._node.get_name()} commands", self._run, self._fail)

    def close(self) -> None:
        self._is_closed = True
        self._arrivals.wake()
        if self._thread is not None:
            self._thread.join(2 * EVENT_PERIOD_S)
        self._arrivals.close()

    def add(self, topic: CommandTopic, subscription: Any) -> None:
        self._topics[topic] = subscription
        self._arrivals.watch(topic, subscription.handle, EndpointKind.SUBSCRIPTION)

    def discard(self, topic: CommandTopic) -> None:
        self._arrivals.forget(topic)
        self._topics.pop(topic, None)

    def add_service(self, service: QueuedService) -> None:
        self._services[service] = None
        self._arrivals.watch(service, service.handle, EndpointKind.SERVICE)

    def discard_service(self, service: QueuedService) -> None:
        self._arrivals.forget(service)
        self._services.pop(service, None)

    def add_action(self, action: ActionEndpoint) -> None:
        """Keep an action server out of the executor's turns until its first request comes."""
        action.leave_executor()
        kinds = EndpointKind.ACTION_GOALS, EndpointKind.ACTION_CANCELS, EndpointKind.ACTION_RESULTS
        self._arrivals.watch(action, action.handle, *kinds)

    def include(self, other: "CommandReader") -> None:
        """Before a request, also take the commands and requests of another node in this process."""
        self._included.append(other)

    def end_gap(self, topic: CommandTopic) -> None:
        """Read a topic's next message as soon as it arrives, because a tick waits for it."""
        if topic.gap_ends_at > time.monotonic():
            topic.gap_ends_at = 0.0
            self._arrivals.wake()

    def take_waiting(self) -> None:
        """Queue every command that has arrived, so that a request which is queued next comes after them."""
        self._take()
        self._queue.keep_order()
        self._take_included()

    def _take_included(self) -> None:
        for other in self._included:
            other._take(with_requests=True)
            other._queue.keep_order()

    def _note_arrivals(self) -> None:
        for endpoint in self._arrivals.take():
            if isinstance(endpoint, CommandTopic):
                self._ready_topics.add(endpoint)
            elif isinstance(endpoint, QueuedService):
                self._ready_services.add(endpoint)
            else:
                endpoint.join_executor()

    def _take(self, with_requests: bool = False) -> None:
        with self._taking:
            self._note_arrivals()
            self._take_ready(with_requests)
            if self._ready_topics or self._ready_services:  # the reader's thread has not seen them arrive
                self._arrivals.wake()

    def _take_ready(self, with_requests: bool) -> None:
        # First, so that every command which has arrived before one of these is taken too.
        requests = []
        if with_requests and self._ready_services:
            services, self._ready_services = self._ready_services, set()
            if requests := [request for service in services for request in self._requests_of(service)]:
                self._note_arrivals()
        taken: _Taken = {}
        # The second pass finds what arrived during the first, but earlier than a message of the first.
        if self._take_into(taken):
            self._note_arrivals()
            self._take_into(taken)
        now, round_number = time.monotonic(), self._queue.work_queue.rounds
        for topic, messages in taken.items():
            if not topic.is_urgent and (topic.last_round == round_number or len(messages) > 1):
                gap_s = GAP_PER_COST * (topic.cost_s + self._cost_s)
                topic.gap_ends_at = now + min(max(gap_s, MIN_GAP_S), MAX_GAP_S)
            topic.last_round = round_number
        commands = (messages for topic, messages in taken.items() if not topic.is_request)
        for _, topic, data in heapq.merge(*commands, key=lambda message: message[0]):
            topic.receive(data)
        for topic in (topic for topic in taken if topic.is_request):
            self._take_included()
            self._queue.keep_order()
            for _, _, data in taken[topic]:
                topic.receive(data)
        if requests:
            self._take_included()
            self._queue.keep_order()
            for _, queue in sorted(requests, key=lambda request: request[0]):
                queue()

    def _requests_of(self, service: QueuedService) -> list[tuple[int, Callable[[], None]]]:
        if len(requests := service.take()) >= MAX_OPEN_REQUESTS:  # there may be more
            self._ready_services.add(service)
        return requests

    def _take_into(self, taken: _Taken) -> bool:
        topics, self._ready_topics = self._ready_topics, set()
        for topic in topics:
            if (subscription := self._topics.get(topic)) is None:
                continue
            try:
                with (handle := subscription.handle):
                    for _ in range(topic.depth or 1):
                        if (message := handle.take_message(subscription.msg_type, True)) is None:
                            break
                        messages = taken.setdefault(topic, [])
                        if topic.has_legal_size(message[0]):
                            messages.append((message[1]["source_timestamp"], topic, message[0]))
                    else:  # there may be more
                        self._ready_topics.add(topic)
            except InvalidHandle:
                continue
        return bool(taken)

    def _run(self) -> None:
        context, wait_s = self._node.context, EVENT_PERIOD_S
        try:
            while not self._is_closed and context.ok():
                before_s = time.thread_time()
                self._arrivals.wait(wait_s)
                with self._taking:
                    self._note_arrivals()
                    if self._seconds_until_due() <= 0:
                        self._take_ready(with_requests=True)
                        self._cost_s = time.thread_time() - before_s
                    wait_s = max(self._seconds_until_due(), 0.0)
                if time.monotonic() > self._events_at:
                    self._report_events()
                    self._events_at = time.monotonic() + EVENT_PERIOD_S
        except (InvalidHandle, rclpy_implementation.RCLError):
            if context.ok():
                raise

    def _seconds_until_due(self) -> float:
        if self._ready_services:
            return 0.0
        now = time.monotonic()
        return min((topic.gap_ends_at - now for topic in self._ready_topics), default=EVENT_PERIOD_S)

    def _report_events(self) -> None:
        """Let rclpy warn of a publisher with an incompatible QoS or type.

        These events are polled, because a wait for them also ends at each of their topic's messages.
        """
        handlers = [handler for sub in self._topics.copy().values() for handler in sub.event_handlers]
        if not handlers:
            return
        with contextlib.suppress(InvalidHandle), contextlib.ExitStack() as in_use:
            context: Any = self._node.context.handle
            in_use.enter_context(context)
            wait_set = rclpy_implementation.WaitSet(0, 1, 0, 0, 0, len(handlers), context)
            wait_set.clear_entities()
            for handler in handlers:
                in_use.enter_context(handler)
                handler.add_to_wait_set(wait_set)
            wait_set.wait(0)
            for handler in handlers:
                if handler.is_ready(wait_set):
                    handler.callback(handler.take_data())
