"""The last ticks, for samples that arrive on other threads, before or after their tick."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class History(Generic[T]):
    """The most recent ticks by their ids. One thread adds, and others may wait."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._ticks: dict[int, T] = {}
        self._changed = threading.Condition()
        self.latest_tick_id = -1

    def add(self, tick_id: int, tick: T) -> None:
        with self._changed:
            self._ticks[tick_id] = tick
            if len(self._ticks) > self._length:
                del self._ticks[next(iter(self._ticks))]
            self.latest_tick_id = tick_id
            self._changed.notify_all()

    def wait_for(self, tick_id: int, timeout_s: float) -> T | None:
        """Return the tick with this id, or None if it was skipped, is forgotten, or does not come."""
        if tick_id > self.latest_tick_id:
            with self._changed:
                self._changed.wait_for(lambda: tick_id <= self.latest_tick_id, timeout_s)
        return self._ticks.get(tick_id)

    def after(self, tick_id: int) -> list[T]:
        with self._changed:
            return [tick for number, tick in self._ticks.items() if number > tick_id]
