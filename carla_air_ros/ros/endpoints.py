"""A node's publishers, subscriptions and services, for use from threads other than the executor's."""

import concurrent.futures
import functools
from collections.abc import Callable, Hashable
from typing import Any

import rclpy.publisher
from rclpy.node import Node
from rclpy.qos import QoSProfile

from carla_air_ros.names import FrameNames, joined, longest_prefix
from carla_air_ros.ros.action import ActionEndpoint, ActionGoal
from carla_air_ros.ros.command_queue import (
    MAX_BYTES,
    MAX_WAITING,
    MAX_WAITING_BYTES,
    SETPOINTS_KEPT,
    Callback,
    CommandQueue,
    CommandTopic,
)
from carla_air_ros.ros.command_reader import CommandReader
from carla_air_ros.ros.executor_calls import ExecutorCalls, NotForExecutor
from carla_air_ros.ros.fault_gate import FaultGates
from carla_air_ros.ros.fields import BadInput, Fields, decode_message
from carla_air_ros.ros.logger import ThrottledLogger
from carla_air_ros.ros.optional_types import OptionalTypes
from carla_air_ros.ros.publisher import LazyPublisher, reliable_qos
from carla_air_ros.ros.qos_overrides import PUBLISHER, SUBSCRIPTION, QosOverrides
from carla_air_ros.ros.service import QueuedService
from carla_air_ros.ros.throttle import Throttle
from carla_air_ros.workers import WorkQueue


class NodeInterface:
    """What the parts of a node use of ROS: it makes their endpoint groups, and holds what those share.

    Commands and requests go to `work_queue`, so that only one thread touches the simulator.
    """

    def __init__(
        self, node: Node, work_queue: WorkQueue, frame_names: FrameNames, qos: QosOverrides | None = None
    ) -> None:
        self.node = node
        self.qos = qos or QosOverrides(node)
        self.work_queue = work_queue
        self.frame_names = frame_names
        self.log = ThrottledLogger(node)
        self.executor = ExecutorCalls(node)
        self.types = OptionalTypes(self.log)
        self.command_queue = CommandQueue(work_queue)
        self.commands = CommandReader(node, self.command_queue, self.executor.fail)
        self.throttle = Throttle()
        self.faults = FaultGates(self.executor.fail)
        self.publishers: dict[LazyPublisher, None] = {}  # an ordered set
        # A server outlives its group, so that the goals that the group's end cuts short get their results.
        self.actions: dict[str, ActionEndpoint] = {}

    def group(self, prefix: str = "") -> "EndpointGroup":
        return EndpointGroup(self, prefix)

    def start_goal(
        self, goal: ActionGoal, start: Callable[[ActionGoal], None], refusal: Callable[[Exception], Fields]
    ) -> None:
        """Have a goal started in the work queue. If `start` raises, `refusal` makes the goal's result."""

        def run() -> None:
            if goal.is_cancel_requested:
                raise BadInput("the goal was canceled")
            if goal.is_open:
                start(goal)

        def fail_at_error(outcome: concurrent.futures.Future) -> None:
            if isinstance(error := outcome.exception(), Exception):
                goal.fail(refusal(error))

        self.work_queue.submit(run).add_done_callback(fail_at_error)

    def on_cancel(self, goal: ActionGoal, cancel: Callable[[], None]) -> None:
        """Have `cancel` run in the work queue when the goal's client asks for it. It may run twice."""
        goal.on_cancel = functools.partial(self.work_queue.submit, cancel)
        if goal.is_cancel_requested:
            goal.on_cancel()


class EndpointGroup:
    """The topics and services under one prefix, which are closed together.

    Names are relative to the node's namespace. An endpoint whose message package is absent is left out.
    """

    def __init__(self, ros: NodeInterface, prefix: str) -> None:
        self.ros = ros
        self.prefix = prefix
        self.frame_id = ros.frame_names.public
        self._publishers: list[LazyPublisher] = []
        self._subscriptions: list[Any] = []
        self._services: list[QueuedService] = []
        self._command_topics: list[CommandTopic] = []
        self._actions: list[ActionEndpoint] = []
        # rclpy's groups never forget a member, so these endpoints get their own, which goes with them.
        self._commands = NotForExecutor()

    def _name(self, name: str) -> str:
        return joined(self.prefix, name)

    def create_publisher(self, name: str, type_name: str, qos: QoSProfile | None = None) -> LazyPublisher:
        topic = self._name(name)
        if (message_type := self.ros.types.find(type_name, topic)) is None:
            return LazyPublisher(None)
        # Each default event callback would add to every wait of the executor.
        no_events = rclpy.publisher.PublisherEventCallbacks(use_default_callbacks=False)
        qos = self.ros.qos.apply(qos or reliable_qos(), topic, PUBLISHER, type_name)
        ros_publisher = self.ros.node.create_publisher(message_type, topic, qos, event_callbacks=no_events)
        publisher = LazyPublisher(ros_publisher, self.ros.throttle, topic)
        self._publishers.append(publisher)
        self.ros.publishers[publisher] = None
        self.ros.faults.on_new_publisher(topic, publisher)
        return publisher

    def topics_under(self, name: str) -> dict[str, LazyPublisher]:
        """The publishers of this name or below it, by their topics."""
        return {p.name: p for p in self._publishers if longest_prefix(p.name, [self._name(name)])}

    def subscribe_setpoint(
        self,
        name: str,
        type_name: str,
        callback: Callable[[Any], None],
        target: Callable[[Any], Hashable] | None = None,
        **options: Any,
    ) -> None:
        """Subscribe to a command that replaces the one before it. Of those that wait, the latest is handled.

        `callback` runs in the work queue, and may raise `BadInput`. If the topic serves several targets,
        `target` says which a message is for. The options are those of `subscribe_serialized`.
        """
        on_data = functools.partial(self.ros.command_queue.add_setpoint, callback, target)
        qos = None if target else reliable_qos(SETPOINTS_KEPT)
        self.subscribe_serialized(name, type_name, on_data, qos=qos, **options)

    def subscribe_event(self, name: str, type_name: str, callback: Callback, **options: Any) -> None:
        """Subscribe to a command of which every message counts. They wait in order, in a bounded queue.

        `callback` runs in the work queue, and may raise `BadInput`. If it has much to do, it is a generator,
        and becomes a long job. The options are those of `subscribe_serialized`.
        """
        on_data = functools.partial(self.ros.command_queue.add_event, callback)
        self.subscribe_serialized(name, type_name, on_data, **options)

    def subscribe_serialized(
        self,
        name: str,
        type_name: str,
        on_data: Callable[[CommandTopic, bytes], None],
        qos: QoSProfile | None = None,
        max_bytes: int = MAX_BYTES,
        max_waiting_bytes: int = MAX_WAITING_BYTES,
        decode: Callable[[bytes], Any] | None = None,
        is_request: bool = False,
        is_urgent: bool = False,
    ) -> CommandTopic:
        """Subscribe to a command's bytes. `on_data` runs outside the work queue, and may raise `BadInput`.

        A message above `max_bytes` is dropped unread. `decode` replaces `decode_message`, for large messages.
        With `is_request`, a message is handled after all commands that arrived before it, as a request is.
        With `is_urgent`, it never waits to be read in a batch.
        """
        ros, full_name = self.ros, self._name(name)
        message_type = ros.types.find(type_name, full_name)
        # DDS drops messages in silence, so it keeps more than the queue, which warns.
        qos = ros.qos.apply(qos or reliable_qos(MAX_WAITING + 1), full_name, SUBSCRIPTION, type_name)
        decode = decode or functools.partial(decode_message, message_type)
        limits = qos.depth, max_bytes, max_waiting_bytes
        topic = CommandTopic(full_name, decode, on_data, ros.log.warn, *limits, is_request, is_urgent)
        if message_type is None:
            return topic

        def on_message(data: bytes) -> None:  # for an executor that ignores callback groups
            if topic.has_legal_size(data):
                topic.receive(data)

        subscription = ros.node.create_subscription(
            message_type, full_name, on_message, qos, callback_group=self._commands, raw=True
        )
        self._command_topics.append(topic)
        self._subscriptions.append(subscription)
        ros.commands.add(topic, subscription)
        return topic

    def create_service(
        self,
        name: str,
        type_name: str,
        answer: Callable[[Any], Fields | concurrent.futures.Future],
        refusal: Callable[[Exception], Fields],
    ) -> None:
        """Offer a service without blocking the executor.

        `answer` runs in the work queue, and returns the response's fields or a future of them. If it
        raises, `refusal` makes the fields from the error.
        """
        full_name = self._name(name)
        if (service_type := self.ros.types.find(type_name, full_name)) is not None:
            self._services.append(QueuedService(self.ros, full_name, service_type, answer, refusal))

    def create_action(
        self,
        name: str,
        type_name: str,
        start: Callable[[ActionGoal], None],
        refusal: Callable[[Exception], Fields],
    ) -> None:
        """Offer an action. `start` runs as `NodeInterface.start_goal` says, and must see the goal ended."""
        ros, full_name = self.ros, self._name(name)
        if (action_type := ros.types.find(type_name, full_name)) is None:
            return

        def on_goal(goal: ActionGoal) -> None:
            ros.commands.take_waiting()
            ros.start_goal(goal, start, refusal)

        if (action := ros.actions.get(full_name)) is None:
            action = ActionEndpoint(ros.node, full_name, action_type, on_goal, refusal, ros.executor.post)
            ros.commands.add_action(action)
        action.on_goal, action.failure = on_goal, refusal
        ros.actions[full_name] = action
        self._actions.append(action)

    def close(self) -> None:
        while self._actions:
            self._actions.pop().refuse_goals("the bridge has lost its connection to the simulator")
        for topic in self._command_topics:
            topic.is_closed = True
            self.ros.commands.discard(topic)
        for publisher in self._publishers:
            ros_publisher, publisher.ros_publisher = publisher.ros_publisher, None
            del self.ros.publishers[publisher]
            self.ros.faults.on_closed_publisher(publisher.name)
            if ros_publisher is not None and not self.ros.work_queue.closed:  # or `destroy_node` does it
                self.ros.node.destroy_publisher(ros_publisher)
        for service in self._services:
            service.close()
        for subscription in self._subscriptions:  # on the executor, which may be waiting on it
            self.ros.executor.post(functools.partial(self.ros.node.destroy_subscription, subscription))
        self._publishers, self._command_topics, self._services, self._subscriptions = [], [], [], []
