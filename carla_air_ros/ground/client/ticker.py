"""Makes CARLA's ticks, and keeps the server in synchronous mode."""

import contextlib
import math
import queue
from typing import Any

from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.endpoints import NodeInterface

WAIT_SLICE_S = 2.0
USE_PASSIVE = "To let a script tick the world and set its timing, start the bridge with passive:=true."
_UNASKED_CAUSE = (
    "the settings are still the bridge's, so another client has ticked (or has disconnected, which can "
    "confuse CARLA-Air). The bridge takes the ticks back"
)


class Ticker:
    """A replacement for `carla.World.tick`, which would keep a core busy while the server works."""

    def __init__(self, ros: NodeInterface, connection: CarlaConnection, parameters: GroundParameters) -> None:
        self._ros, self._connection, self._parameters = ros, connection, parameters
        self._snapshots: queue.SimpleQueue[Any] = queue.SimpleQueue()
        connection.world.on_tick(self._snapshots.put)
        self._last_snapshot = connection.world.get_snapshot()
        self.is_stalled = False  # the server answers, but its ticks do not come

    def tick(self, last_step_s: float) -> Any:
        """Make a tick and return its snapshot, or None if none came."""
        # CARLA-Air keeps waiting for our ticks when another client changes the settings. Only the step tells.
        is_own_step = math.isclose(last_step_s, self._parameters.fixed_delta_seconds, rel_tol=1e-5)
        is_unasked = self._discard_waiting()
        if (is_unasked or not is_own_step) and self._restore_synchronous_mode(is_unasked):
            return self._last_snapshot  # a step of the drones may have paused the game already
        self._connection.client.apply_batch([], True)
        snapshot = self._wait_for_snapshot()
        if snapshot is None:
            self._connection.probe()
            self._connection.port.connect_and_close(self._connection.client.get_server_version)
        self.is_stalled = snapshot is None
        return snapshot

    def idle(self) -> None:
        """Keep a paused world from running by itself."""
        if self._discard_waiting():
            self._restore_synchronous_mode(is_unasked=True)

    def _discard_waiting(self) -> bool:
        """Drop the snapshots in the queue, and return whether the world has ticked unasked."""
        for _ in range(self._snapshots.qsize()):
            self._snapshots.get()
        before, self._last_snapshot = self._last_snapshot, self._connection.world.get_snapshot()
        return self._last_snapshot.frame != before.frame

    def _wait_for_snapshot(self) -> Any:
        timeout_s, last = self._parameters.timeout, self._last_snapshot
        slices = math.ceil(timeout_s / WAIT_SLICE_S)
        for _ in range(slices):
            with contextlib.suppress(queue.Empty):
                while True:  # one that was discarded may come only now
                    snapshot = self._snapshots.get(timeout=timeout_s / slices)
                    if snapshot.frame > last.frame or snapshot.id != last.id:
                        self._last_snapshot = snapshot
                        return snapshot
            if self._ros.work_queue.closed:
                break
        return None

    def _restore_synchronous_mode(self, is_unasked: bool) -> bool:
        """Return whether the server had stopped waiting for our ticks although its settings were right."""
        connection, log = self._connection, self._ros.log
        connection.require_same_episode(connection.world.get_snapshot())
        found, had_let_go = connection.world.get_settings(), False
        if not (found.synchronous_mode and found.fixed_delta_seconds == connection.own_step_s):
            step = f"{found.fixed_delta_seconds:.9g} s" if found.fixed_delta_seconds else "a variable step"
            change = (
                f"changed the time step from {connection.own_step_s:.9g} s to {step}"
                if found.synchronous_mode
                else "switched synchronous mode off"
            )
            log.warn(f"another client has {change}, and the bridge undoes that. {USE_PASSIVE}", key=change)
            connection.apply_settings()
        elif had_let_go := is_unasked and not self.is_stalled:
            log.warn(f"CARLA has ticked unasked: {_UNASKED_CAUSE}. {USE_PASSIVE}", key="unasked")
            connection.retake_ticks()
        self._discard_waiting()
        return had_let_go
