"""What the trips of cars and drones share: a thread per vehicle, and a connection per trip."""

import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from carla_air_ros.client import Simulation, connect
from carla_air_ros.client.domains import users_domain
from carla_air_ros.errors import BridgeError
from carla_air_ros.tools.vehicle_graph import Vehicle

_BRIDGE_CHECK_PERIOD_S = 0.25


class Goal(NamedTuple):
    """A clicked place. Without a heading, a drone keeps the direction of its flight."""

    frame: str
    x: float
    y: float
    yaw_rad: float | None = None


class Trip:
    """One vehicle's way to a goal, and to the goals that replace it. Every wait ends once `end` is called."""

    def __init__(self, simulation: Simulation, worker: "TripWorker", first: Goal) -> None:
        self.simulation, self.name, self.report = simulation, worker.vehicle.name, worker.report
        self._worker, self._first = worker, [first]
        self._end_reason = ""
        self._clock_writers, self._check_at = self._find_clock_writers(), 0.0
        simulation.node.checks.append(self._check)

    def end(self, reason: str) -> None:
        self._end_reason = reason

    def close(self) -> None:
        """Let the connection clean up undisturbed."""
        self.simulation.node.checks.remove(self._check)

    def _find_clock_writers(self) -> set[bytes]:
        node = self.simulation.node.node
        writers = node.get_publishers_info_by_topic(node.resolve_topic_name("clock"))
        return {bytes(writer.endpoint_gid) for writer in writers}

    def _check(self) -> None:
        if self._worker.is_closed:
            self.end("the node for goals is ending")
        if time.monotonic() > self._check_at:
            self._check_at = time.monotonic() + _BRIDGE_CHECK_PERIOD_S
            if self._find_clock_writers() != self._clock_writers:
                self.end("the bridge has ended or restarted")
        if self._end_reason:
            raise BridgeError(self._end_reason)

    def take_goal(self) -> Goal | None:
        """The newest goal that has not been taken yet, if that is a usable one."""
        goal = self._first.pop() if self._first else None
        while not self._worker.goals.empty():
            goal = self._worker.goals.get()
        if goal and goal.frame not in ("", map_frame := self.simulation.map_frame):
            self.refuse(
                f"its frame is '{goal.frame}', and not '{map_frame}'. In rviz2, that is the Fixed Frame"
            )
            return None
        return goal

    def refuse(self, reason: object) -> None:
        self.report(f"{self.name} ignores a goal: {reason}.")


class TripWorker:
    """The thread that makes one vehicle's trips. Between trips, it has no connection to the bridge."""

    def __init__(
        self,
        vehicle: Vehicle,
        travel: Callable[[Trip], None],
        report: Callable[[str], None],
        node_name: str,
        namespace: str,
    ) -> None:
        self.vehicle, self.report, self.is_closed = vehicle, report, False
        self.goals: queue.SimpleQueue[Goal | None] = queue.SimpleQueue()
        self._travel, self._node_name, self._namespace = travel, node_name, namespace
        self.thread = threading.Thread(target=self._work, name=vehicle.name, daemon=True)
        self.thread.start()

    def close(self) -> None:
        self.is_closed = True
        self.goals.put(None)

    def _work(self) -> None:
        while not self.is_closed and (goal := self.goals.get()):
            try:
                with connect(
                    namespace=self._namespace, domain_id=users_domain(), node_name=self._node_name
                ) as simulation:
                    trip = Trip(simulation, self, goal)
                    try:
                        self._travel(trip)
                    finally:
                        trip.close()
            except BridgeError as error:
                self.report(f"{self.vehicle.name} no longer goes to its goal: {str(error).rstrip('.')}.")
            except ModuleNotFoundError as error:
                self.report(
                    f"{self.vehicle.name} cannot go to a goal without the Python module '{error.name}'."
                )
