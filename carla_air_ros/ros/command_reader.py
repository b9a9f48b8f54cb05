"""Takes a node's commands from DDS on a thread of its own, as bytes, and in the order of their sending."""

import contextlib
import heapq
import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.guard_condition import GuardCondition
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from carla_air_ros.ros.command_queue import CommandQueue, CommandTopic
from carla_air_ros.workers import start_thread

# A topic that is faster than the ticks is read in batches. The gap between batches grows with their cost.
MIN_GAP_S, MAX_GAP_S, GAP_PER_COST = 0.01, 0.05, 40
EVENT_PERIOD_S = 1.0


class CommandReader:
    """The reader of a node's command topics.

    An executor would decode every message, and rebuild its wait set for each. It also takes one message per
    topic in each turn, so a request could overtake waiting commands.
    """

    def __init__(self, node: Node, queue: CommandQueue, fail: Callable[[Exception], None]) -> None:
        self._node, self._queue, self._fail = node, queue, fail
        self._topics: dict[CommandTopic, Any] = {}  # with their subscriptions
        self._included: list[CommandReader] = []
        self._taking = threading.Lock()
        self._guard = GuardCondition(None, None, node.context)
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._cost_s = 0.0  # the CPU time of the last wait and take

    def start(self) -> None:
        self._thread = start_thread(f"{self._node.get_name()} commands", self._run, self._fail)

    def close(self) -> None:
        self._is_closed = True
        self._wake()
        if self._thread is not None:
            self._thread.join(2 * EVENT_PERIOD_S)

    def add(self, topic: CommandTopic, subscription: Any) -> None:
        self._topics[topic] = subscription
        self._queue.work_queue.post_once(self._wake)  # once for a whole fleet

    def discard(self, topic: CommandTopic) -> None:
        self._topics.pop(topic, None)
        self._queue.work_queue.post_once(self._wake)

    def include(self, other: "CommandReader") -> None:
        """Before a request, also take the commands of another node in this process."""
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
            other.take_waiting()

    def _take(self) -> None:
        with self._taking:
            taken: dict[CommandTopic, list[tuple[int, CommandTopic, bytes]]] = {}
            # The second pass finds what arrived during the first, but earlier than a message of the first.
            if self._take_into(taken):
                self._take_into(taken)
            now, round_number = time.monotonic(), self._queue.work_queue.rounds
            for topic, messages in taken.items():
                if topic.last_round == round_number or len(messages) > 1:
                    gap_s = GAP_PER_COST * (topic.cost_s + self._cost_s)
                    topic.gap_ends_at = now + min(max(gap_s, MIN_GAP_S), MAX_GAP_S)
                topic.last_round = round_number
            commands = (messages for topic, messages in taken.items() if not topic.is_request)
            for _, topic, data in heapq.merge(*commands, key=lambda message: message[0]):
                topic.receive(data)
            for topic in (topic for topic in taken if topic.is_request):
                self._take_included()
                for _, _, data in taken[topic]:
                    topic.receive(data)

    def _take_into(self, taken: dict[CommandTopic, list[tuple[int, CommandTopic, bytes]]]) -> bool:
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
        context, events_at = self._node.context, 0.0
        try:
            while not self._is_closed and context.ok():
                before_s = time.thread_time()
                if self._wait():
                    self._take()
                    self._cost_s = time.thread_time() - before_s
                if time.monotonic() > events_at:
                    self._report_events()
                    events_at = time.monotonic() + EVENT_PERIOD_S
        except (InvalidHandle, rclpy_implementation.RCLError):
            if context.ok():
                raise

    def _wait(self) -> bool:
        """Wait for a message, for the end of a gap or for a change of the topics. True for a message."""
        now, topics = time.monotonic(), self._topics.copy()
        gaps_s = {topic: gap_s for topic in topics if (gap_s := topic.gap_ends_at - now) > 0}
        with contextlib.ExitStack() as in_use:
            wait_set = self._wait_set(in_use, subscriptions=len(topics))
            in_use.enter_context(self._guard.handle)
            wait_set.add_guard_condition(self._guard.handle)
            for topic in topics.keys() - gaps_s.keys():
                try:
                    in_use.enter_context(topics[topic].handle)
                except InvalidHandle:
                    continue
                wait_set.add_subscription(topics[topic].handle)
            wait_set.wait(round(1e9 * min(gaps_s.values(), default=EVENT_PERIOD_S)))
            return bool(wait_set.get_ready_entities("subscription"))

    def _report_events(self) -> None:
        """Let rclpy warn of a publisher with an incompatible QoS or type.

        These events are polled, because a wait for them also ends at each of their topic's messages.
        """
        handlers = [handler for sub in self._topics.copy().values() for handler in sub.event_handlers]
        if not handlers:
            return
        with contextlib.suppress(InvalidHandle), contextlib.ExitStack() as in_use:
            wait_set = self._wait_set(in_use, events=len(handlers))
            for handler in handlers:
                in_use.enter_context(handler)
                handler.add_to_wait_set(wait_set)
            wait_set.wait(0)
            for handler in handlers:
                if handler.is_ready(wait_set):
                    handler.callback(handler.take_data())

    def _wait_set(self, in_use: contextlib.ExitStack, subscriptions: int = 0, events: int = 0) -> Any:
        context: Any = self._node.context.handle
        in_use.enter_context(context)
        wait_set = rclpy_implementation.WaitSet(subscriptions, 1, 0, 0, 0, events, context)
        wait_set.clear_entities()
        return wait_set
