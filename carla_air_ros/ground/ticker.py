"""Makes ticks, and receives their snapshots."""

import queue
from typing import Any

from carla_air_ros.ground.simulator import Simulator


class Ticker:
    """`World.tick` would keep a core busy for as long as the server works. This sleeps instead."""

    def __init__(self, simulator: Simulator, timeout_s: float) -> None:
        self._client, self._timeout_s = simulator.client, timeout_s
        self._snapshots: queue.SimpleQueue[Any] = queue.SimpleQueue()
        simulator.world.on_tick(self._snapshots.put)

    def discard_waiting(self) -> bool:
        """Whether the world has ticked unasked."""
        count = self._snapshots.qsize()
        for _ in range(count):
            self._snapshots.get()
        return count > 0

    def tick(self) -> Any:
        self._client.apply_batch([], True)
        try:
            return self._snapshots.get(timeout=self._timeout_s)
        except queue.Empty:
            raise RuntimeError(f"no tick within {self._timeout_s:g} s") from None
