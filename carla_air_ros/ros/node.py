"""The base class of both nodes."""

import dataclasses
import threading
from collections.abc import Collection
from typing import Any, Generic, TypeVar

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from carla_air_ros import parameters
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import FrameNames
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.qos_overrides import QosOverrides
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
            qos = QosOverrides(self, self._params.best_effort_sensors)
            self._ros = NodeInterface(self, WorkQueue(), names, qos)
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

    def set_parameters(self, parameter_list: list[Parameter]) -> list[SetParametersResult]:
        return [self.set_parameters_atomically([parameter]) for parameter in parameter_list]

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """Take the same values as at the start, such as 2 for 2.0. Humble has no callback for that."""
        if not hasattr(self, "_params"):  # rclpy's own parameters, while the node is made
            return super().set_parameters_atomically(parameter_list)
        fields = {field.name: field for field in dataclasses.fields(self._params)}
        changes: dict[str, Any] = {}
        try:
            for parameter in (parameter for parameter in parameter_list if parameter.name in fields):
                if not (field := fields[parameter.name]).metadata["is_dynamic"]:
                    raise ConfigError(
                        f"parameter {field.name} is read-only; set it when you start the bridge"
                    )
                if parameter.value is None:
                    raise ConfigError(f"parameter {field.name} needs a value")
                changes[field.name] = parameters.checked(field, parameter.value)
            self._check_changes(dataclasses.replace(self._params, **changes), changes)
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        typed = [Parameter(p.name, value=changes[p.name]) if p.name in changes else p for p in parameter_list]
        if (result := super().set_parameters_atomically(typed)).successful and changes:
            vars(self._params).update(changes)
            self._ros.work_queue.post(self._apply_changes, changes)
        return result

    def _check_changes(self, changed: P, names: Collection[str]) -> None:
        """Raise `ConfigError` if the parameters with these names cannot take their new values."""

    def _apply_changes(self, names: Collection[str]) -> None:
        """Act on the parameters that have been set, on the node's thread."""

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
            self._ros.faults.close()
            for action in self._ros.actions.values():
                action.destroy()
        # Fast DDS searches through the remaining readers at each deletion, so the publishers go last.
        for service in list(self.services):
            self.destroy_service(service)
        for subscription in list(self.subscriptions):
            self.destroy_subscription(subscription)
        return super().destroy_node()
