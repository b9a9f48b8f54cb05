"""An action server whose goals are carried out elsewhere, so that its executor never waits."""

import contextlib
import enum
from collections.abc import Callable
from typing import Any

import rclpy.task
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock
from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from carla_air_ros.ros.fields import Fields, fill

MAX_OPEN_GOALS = 100

Post = Callable[[Callable[[], object]], object]  # has a call run on the executor


class _Ending(enum.Enum):
    """The final states of a goal."""

    SUCCEEDED = enum.auto()
    ABORTED = enum.auto()
    CANCELED = enum.auto()


class ActionGoal:
    """One accepted goal. Any thread may publish its feedback and end it. Only its first ending counts."""

    def __init__(self, handle: Any, action_type: Any, post: Post, ended: rclpy.task.Future) -> None:
        self.request = handle.request
        self.is_open = True
        self.is_cancel_requested = False
        self.on_cancel: Callable[[], object] = lambda: None  # runs on the executor
        self._handle, self._type, self._post, self.ended = handle, action_type, post, ended

    def publish_feedback(self, fields: Fields) -> None:
        with contextlib.suppress(InvalidHandle, rclpy_implementation.RCLError):
            self._handle.publish_feedback(fill(self._type.Feedback(), fields))

    def succeed(self, result: Fields) -> None:
        self._end(_Ending.SUCCEEDED, result)

    def fail(self, result: Fields) -> None:
        """End the goal as aborted, or as canceled if its client has asked for that."""
        self._end(_Ending.CANCELED if self.is_cancel_requested else _Ending.ABORTED, result)

    def _end(self, ending: _Ending, result: Fields) -> None:
        self.is_open = False
        self._post(lambda: self.ended.done() or self.ended.set_result((ending, result)))


class _WithSystemClock:
    """A node as its action server sees it.

    rclpy forgets old goals by the node's clock. That stands still in a node that publishes `/clock` itself.
    """

    def __init__(self, node: Node) -> None:
        self._node, self._clock = node, Clock()

    def get_clock(self) -> Clock:
        return self._clock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


class _SwitchedGroup(ReentrantCallbackGroup):
    """A callback group whose members an executor waits for only while it is on."""

    is_on = True

    def can_execute(self, entity: object) -> bool:
        return self.is_on


class ActionEndpoint:
    """The server of one action. `on_goal` runs on the executor, and `failure` makes a result from a reason.

    It accepts every goal, because ROS gives the client of a rejected goal no reason.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        action_type: Any,
        on_goal: Callable[[ActionGoal], object],
        failure: Callable[[Exception], Fields],
        post: Post = lambda call: call(),
    ) -> None:
        self.on_goal, self.failure = on_goal, failure
        self._node, self._type, self._post = node, action_type, post
        self._goals: dict[bytes, ActionGoal] = {}
        self._group = _SwitchedGroup()
        self._server = ActionServer(
            _WithSystemClock(node),
            action_type,
            name,
            self._execute,
            callback_group=self._group,
            handle_accepted_callback=self._on_accepted,
            cancel_callback=self._on_cancel,
        )

    @property
    def handle(self) -> Any:
        return self._server._handle

    def leave_executor(self) -> None:
        """Each turn of an executor goes through all its servers, and a fleet has many that nobody uses."""
        self._group.is_on = False

    def join_executor(self) -> None:
        if not self._group.is_on:
            self._group.is_on = True
            self._post(lambda: None)  # the executor's next turn waits for this server

    @property
    def has_open_goals(self) -> bool:
        return bool(self._goals)

    def _on_accepted(self, handle: Any) -> None:
        ended = rclpy.task.Future(executor=self._node.executor)
        goal = self._goals[bytes(handle.goal_id.uuid)] = ActionGoal(handle, self._type, self._post, ended)
        handle.execute()
        if len(self._goals) > MAX_OPEN_GOALS:
            goal.fail(self.failure(RuntimeError(f"{MAX_OPEN_GOALS} goals are open already")))
        else:
            self.on_goal(goal)

    async def _execute(self, handle: Any) -> Any:
        key = bytes(handle.goal_id.uuid)
        ending, result = await self._goals[key].ended
        del self._goals[key]
        if ending is _Ending.SUCCEEDED:
            handle.succeed()
        elif ending is _Ending.CANCELED and handle.is_cancel_requested:
            handle.canceled()
        else:
            handle.abort()
        return fill(self._type.Result(), result)

    def _on_cancel(self, handle: Any) -> CancelResponse:
        if goal := self._goals.get(bytes(handle.goal_id.uuid)):
            goal.is_cancel_requested = True
            goal.on_cancel()
        return CancelResponse.ACCEPT

    def refuse_goals(self, reason: str) -> None:
        """Fail the open goals, and those that come until `on_goal` is set anew."""
        self.on_goal = lambda goal: goal.fail(self.failure(RuntimeError(reason)))
        for goal in list(self._goals.values()):
            self.on_goal(goal)

    def destroy(self) -> None:
        self._server.destroy()


def deliver_results(
    endpoints: list[ActionEndpoint], reason: str, spin_once: Callable[[float], object]
) -> None:
    """End all open goals before the process does. Their clients would otherwise wait for ever."""
    if any(endpoint.has_open_goals for endpoint in endpoints):
        for endpoint in endpoints:
            endpoint.refuse_goals(reason)
        # Each result takes three turns of the executor, and the last turns let DDS send it.
        for _ in range(10 + 3 * sum(len(endpoint._goals) for endpoint in endpoints)):
            spin_once(0.02)
