"""Takes a node's commands and requests from DDS on a thread of its own, in the order of their sending."""

import contextlib
import heapq
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from carla_air_ros.ros.command_queue import CommandQueue, CommandTopic
from carla_air_ros.ros.service import QueuedService
from carla_air_ros.workers import start_thread

# A topic that is faster than the ticks is read in batches. The gap between batches grows with their cost.
MIN_GAP_S, MAX_GAP_S, GAP_PER_COST = 0.01, 0.05, 40
EVENT_PERIOD_S = 1.0

_Taken = dict[CommandTopic, list[tuple[int, CommandTopic, bytes]]]  # with the times of their sending


def _wait_set(node: Node, in_use: contextlib.ExitStack, topics: int, services: int, events: int) -> Any:
    context: Any = node.context.handle
    in_use.enter_context(context)
    return rclpy_implementation.WaitSet(topics, 1, 0, 0, services, events, context)


class _Watched:
    """The endpoints that a reader waits for. None of them is destroyed before `in_use` ends."""

    def __init__(
        self,
        node: Node,
        in_use: contextlib.ExitStack,
        guard: GuardCondition,
        topics: dict[CommandTopic, Any],
        services: Iterable[QueuedService],
    ) -> None:
        def is_kept(handle: Any) -> bool:
            try:
                in_use.enter_context(handle)
            except InvalidHandle:
                return False
            return True

        in_use.enter_context(guard.handle)
        self._guard = guard.handle
        self._topics = [(topic, each.handle) for topic, each in topics.items() if is_kept(each.handle)]
        self._services = {service.handle.pointer: service for service in services if is_kept(service.handle)}
        self._wait_set = _wait_set(node, in_use, len(self._topics), len(self._services), 0)

    def wait(self) -> tuple[bool, list[QueuedService]]:
        """Wait for a message, a request, the end of a gap or the guard. Say which of the first two came."""
        now, wait_set, longest_s = time.monotonic(), self._wait_set, EVENT_PERIOD_S
        wait_set.clear_entities()
        wait_set.add_guard_condition(self._guard)
        for topic, handle in self._topics:
            if topic.gap_ends_at > now:
                longest_s = min(longest_s, topic.gap_ends_at - now)
            else:
                wait_set.add_subscription(handle)
        for service in self._services.values():
            wait_set.add_service(service.handle)
        wait_set.wait(round(1e9 * longest_s))
        services = [self._services[pointer] for pointer in wait_set.get_ready_entities("service")]
        return bool(wait_set.get_ready_entities("subscription")), services


class CommandReader:
    """The reader of a node's command topics and services. It takes commands as bytes.

    An executor would decode every message, and rebuild its wait set for each. It also takes one message per
    topic in each turn, so a request could overtake waiting commands.
    """

    def __init__(self, node: Node, queue: CommandQueue, fail: Callable[[Exception], None]) -> None:
        self._node, self._queue, self._fail = node, queue, fail
        self._topics: dict[CommandTopic, Any] = {}  # with their subscriptions
        self._services: dict[QueuedService, None] = {}  # an ordered set
        self._has_changed = False
        self._included: list[CommandReader] = []
        self._taking = threading.Lock()
        self._guard = GuardCondition(None, None, node.context)
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._cost_s = 0.0  # the CPU time of the last wait and take
        self._events_at = 0.0

    def start(self) -> None:
        self._thread = start_thread(f"{self._node.get_name()} commands", self._run, self._fail)

    def close(self) -> None:
        self._is_closed = True
        self._wake()
        if self._thread is not None:
            self._thread.join(2 * EVENT_PERIOD_S)

    def add(self, topic: CommandTopic, subscription: Any) -> None:
        self._topics[topic] = subscription
        self._note_change()

    def discard(self, topic: CommandTopic) -> None:
        self._topics.pop(topic, None)
        self._note_change()

    def add_service(self, service: QueuedService) -> None:
        self._services[service] = None
        self._note_change()

    def discard_service(self, service: QueuedService) -> None:
        self._services.pop(service, None)
        self._note_change()

    def _note_change(self) -> None:
        self._has_changed = True
        self._queue.work_queue.post_once(self._wake)  # once for a whole fleet

    def include(self, other: "CommandReader") -> None:
        """Before a request, also take the commands and requests of another node in this process."""
        self._included.append(other)

    def end_gap(self, topic: CommandTopic) -> None:
        """Read a topic's next message as soon as it arrives, because a tick waits for it."""
        if topic.gap_ends_at > time.monotonic():
            topic.gap_ends_at = 0.0
            self._wake()

    def take_waiting(self) -> None:
        """Queue every command that has arrived, so that a request which is queued next comes after them."""
        self._take()
        self._queue.keep_order()
        self._take_included()

    def _take_included(self) -> None:
        for other in self._included:
            other._take(list(other._services))
            other._queue.keep_order()

    def _take(self, services: Iterable[QueuedService] = ()) -> None:
        with self._taking:
            # First, so that every command which has arrived before one of these is taken too.
            requests = [request for service in services for request in service.take()]
            taken: _Taken = {}
            # The second pass finds what arrived during the first, but earlier than a message of the first.
            if self._take_into(taken):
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

    def _take_into(self, taken: _Taken) -> bool:
        for topic, subscription in self._topics.copy().items():
            try:
                with (handle := subscription.handle):
                    for _ in range(topic.depth):
                        if (message := handle.take_message(subscription.msg_type, True)) is None:
                            break
                        messages = taken.setdefault(topic, [])
                        if topic.has_legal_size(message[0]):
                            messages.append((message[1]["source_timestamp"], topic, message[0]))
            except InvalidHandle:
                continue
        return bool(taken)

    def _wake(self) -> None:
        with contextlib.suppress(InvalidHandle):
            self._guard.trigger()

    def _run(self) -> None:
        context = self._node.context
        try:
            while not self._is_closed and context.ok():
                with contextlib.ExitStack() as in_use:
                    self._has_changed = False
                    topics, services = self._topics.copy(), list(self._services)
                    watched = _Watched(self._node, in_use, self._guard, topics, services)
                    while not (self._has_changed or self._is_closed) and context.ok():
                        self._read(watched)
        except (InvalidHandle, rclpy_implementation.RCLError):
            if context.ok():
                raise

    def _read(self, watched: _Watched) -> None:
        before_s = time.thread_time()
        has_message, services = watched.wait()
        if has_message or services:
            self._take(services)
            self._cost_s = time.thread_time() - before_s
        if time.monotonic() > self._events_at:
            self._report_events()
            self._events_at = time.monotonic() + EVENT_PERIOD_S

    def _report_events(self) -> None:
        """Let rclpy warn of a publisher with an incompatible QoS or type.

        These events are polled, because a wait for them also ends at each of their topic's messages.
        """
        handlers = [handler for sub in self._topics.copy().values() for handler in sub.event_handlers]
        if not handlers:
            return
        with contextlib.suppress(InvalidHandle), contextlib.ExitStack() as in_use:
            wait_set = _wait_set(self._node, in_use, 0, 0, len(handlers))
            wait_set.clear_entities()
            for handler in handlers:
                in_use.enter_context(handler)
                handler.add_to_wait_set(wait_set)
            wait_set.wait(0)
            for handler in handlers:
                if handler.is_ready(wait_set):
                    handler.callback(handler.take_data())
