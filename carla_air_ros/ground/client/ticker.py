"""Makes ticks, and receives their snapshots."""

import contextlib
import math
import queue
from collections.abc import Callable
from typing import Any

from carla_air_ros.ground.client.connection import CarlaConnection

WAIT_SLICE_S = 2.0


class Ticker:
    """`TickDriver.tick` would keep a core busy for as long as the server works. This sleeps instead."""

    def __init__(self, connection: CarlaConnection, timeout_s: float) -> None:
        self._client, self._timeout_s = connection.client, timeout_s
        self._snapshots: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._world = connection.world
        self._world.on_tick(self._snapshots.put)
        self.last = self._world.get_snapshot()

    def discard_waiting(self) -> bool:
        """Whether the world has ticked unasked."""
        for _ in range(self._snapshots.qsize()):
            self._snapshots.get()
        before, self.last = self.last, self._world.get_snapshot()
        return self.last.frame != before.frame

    def tick(self, is_closing: Callable[[], bool]) -> Any:
        """Its snapshot, or None if none came."""
        self._client.apply_batch([], True)
        slices = math.ceil(self._timeout_s / WAIT_SLICE_S)
        for _ in range(slices):
            with contextlib.suppress(queue.Empty):
                while True:  # one that was discarded may come only now
                    snapshot = self._snapshots.get(timeout=self._timeout_s / slices)
                    if snapshot.frame > self.last.frame or snapshot.id != self.last.id:
                        self.last = snapshot
                        return snapshot
            if is_closing():
                break
        return None
