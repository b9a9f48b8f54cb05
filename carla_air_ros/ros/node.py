"""The base class of both nodes."""

import threading
from typing import Any, Generic, TypeVar

from rclpy.node import Node

from carla_air_ros import parameters
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import FrameNames
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.service import survive_bad_requests
from carla_air_ros.workers import WorkQueue, start_thread

P = TypeVar("P", bound=parameters.CommonParameters)


class BridgeNode(Node, Generic[P]):
    """A node with parameters, a `NodeInterface`, and one thread that owns its simulator."""

    _thread: threading.Thread | None = None

    def __init__(self, node_name: str, kind: type[P], options: dict[str, Any]) -> None:
        super().__init__(node_name, **options)
        # `use_sim_time` subscribes to the clock. These nodes have it from the source, without waking for it.
        for subscription in list(self.subscriptions):
            self.destroy_subscription(subscription)
        try:
            self._params: P = parameters.read(self, kind)
            names = FrameNames(self._params.frame_renames, self._params.external_frames)
            self._ros = NodeInterface(self, WorkQueue(), names)
            for service in self.services:
                survive_bad_requests(service, self._ros.log.warn)
            self._set_up()
        except ConfigError:
            self.destroy_node()
            raise
        self._ros.commands.start()
        self._thread = start_thread(node_name, self._run, self._ros.executor.fail)

    def _wake_executor(self) -> None:
        """rclpy calls this for each new or destroyed endpoint, and the executor then goes through them all.

        That would grow with the square of the fleet, so the node's thread wakes it once, after its job.
        """
        if threading.current_thread() is self._thread:
            self._ros.work_queue.post_once(super()._wake_executor)
        else:
            super()._wake_executor()

    def _set_up(self) -> None:
        """Check what can be checked without the simulator."""
        raise NotImplementedError

    def _run(self) -> None:
        """Serve the simulator until the work queue is closed."""
        raise NotImplementedError

    def _left_undone(self) -> str:
        """What `destroy_node` could not put back, if anything."""
        return ""

    def _await_thread(self, thread: threading.Thread, timeout_s: float) -> None:
        thread.join(timeout_s)

    def destroy_node(self) -> Any:
        if (thread := self._thread) is not None:
            self._ros.commands.close()
            self._ros.work_queue.close()
            self._await_thread(thread, 2 * self._params.timeout)
            self._thread = None
        # Fast DDS searches through the remaining readers at each deletion, so the publishers go last.
        for service in list(self.services):
            self.destroy_service(service)
        for subscription in list(self.subscriptions):
            self.destroy_subscription(subscription)
        return super().destroy_node()
