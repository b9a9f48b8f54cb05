"""A node's publishers, subscriptions and services, for use from threads other than the executor's."""

import concurrent.futures
from collections.abc import Callable
from typing import Any

import rclpy.publisher
import rclpy.task
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup, ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile

from carla_air_ros.names import FrameNames
from carla_air_ros.ros.command_order import CommandSubscriptions
from carla_air_ros.ros.executor_calls import ExecutorCalls
from carla_air_ros.ros.fields import BadInput, Fields, check_numbers, fill
from carla_air_ros.ros.logger import ThrottledLogger
from carla_air_ros.ros.optional_types import OptionalTypes
from carla_air_ros.ros.publisher import LazyPublisher, reliable_qos
from carla_air_ros.ros.throttle import Throttle
from carla_air_ros.workers import WorkQueue


class NodeInterface:
    """What the parts of a node use of ROS: it makes their endpoint groups, and holds what those share.

    Commands and requests go to `work_queue`, so that only one thread touches the simulator.
    """

    def __init__(self, node: Node, work_queue: WorkQueue, frame_names: FrameNames) -> None:
        self.node = node
        self.work_queue = work_queue
        self.frame_names = frame_names
        self.log = ThrottledLogger(node)
        self.executor = ExecutorCalls(node)
        self.types = OptionalTypes(self.log)
        self.commands = CommandSubscriptions()
        self.throttle = Throttle()
        self.publishers: dict[LazyPublisher, None] = {}  # an ordered set

    def group(self, prefix: str = "") -> "EndpointGroup":
        return EndpointGroup(self, prefix)


class EndpointGroup:
    """The topics and services under one prefix, which are closed together.

    Names are relative to the node's namespace. An endpoint whose message package is absent is left out.
    """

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
        if (message_type := self.ros.types.find(type_name, topic)) is None:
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
        """Subscribe to a topic. `on_message` runs on the executor."""
        topic, node = self._name(name), self.ros.node
        if (message_type := self.ros.types.find(type_name, topic)) is None:
            return None
        subscription = node.create_subscription(
            message_type, topic, on_message, qos, callback_group=self._commands
        )
        self._destroyers.append(lambda: self.ros.commands.discard(subscription))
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
        """Subscribe to a command. `callback` runs in the work queue, and may raise `BadInput`.

        A message with NaN or an absurd number is dropped. With `is_request`, the message is handled after
        all commands that arrived before it, as a service request is.
        """
        topic = self._name(name)

        def run(message: Any) -> None:
            if self._closed:
                return
            try:
                check_numbers(message)
                callback(message)
            except BadInput as error:
                self.ros.log.warn(f"{topic}: dropped a message: {error}", key=topic)

        def on_message(message: Any) -> None:
            if is_request:
                self.ros.commands.take_waiting()
            self.ros.work_queue.post(run, message)

        subscription = self.subscribe(name, type_name, on_message, qos or reliable_qos())
        if subscription is not None and not is_request:
            self.ros.commands.add(subscription)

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
        full_name, ros = self._name(name), self.ros
        if (service_type := ros.types.find(type_name, full_name)) is None:
            return

        def run(request: Any) -> Any:
            check_numbers(request)
            return answer(request)

        async def respond(request: Any, response: Any) -> Any:
            ros.commands.take_waiting()
            ready = rclpy.task.Future(executor=ros.node.executor)
            outcome: concurrent.futures.Future = ros.work_queue.submit(run, request)
            outcome.add_done_callback(lambda _: ros.executor.post(lambda: ready.set_result(True)))
            await ready
            if isinstance(error := outcome.exception(), Exception):
                ros.log.warn(f"{full_name}: {error}", key=full_name)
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
            self.ros.executor.post(destroy)  # the executor may be waiting on these endpoints
        self._publishers, self._destroyers = [], []
