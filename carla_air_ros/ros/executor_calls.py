"""Lets other threads run code on a node's executor, and take messages without the executor."""

import collections
import contextlib
from collections.abc import Callable

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidHandle
from rclpy.node import Node

RETRY_PERIOD_S = 1.0


class NotForExecutor(ReentrantCallbackGroup):
    """A callback group whose members an executor leaves alone."""

    def can_execute(self, entity: object) -> bool:
        return False


class ExecutorCalls:
    """A queue of calls that the node's executor runs. Any thread may add to it."""

    def __init__(self, node: Node) -> None:
        self._calls: collections.deque[Callable[[], object]] = collections.deque()
        self._guard = node.create_guard_condition(self._run_calls)
        # Fast DDS's rmw_wait can clear a trigger unseen, which would leave a service call unanswered.
        node.create_timer(RETRY_PERIOD_S, self._run_calls, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def post(self, call: Callable[[], object]) -> None:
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

        self.post(raise_it)
