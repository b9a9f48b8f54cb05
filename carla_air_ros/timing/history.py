"""The last ticks, for samples that arrive on other threads, before or after their tick."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class History(Generic[T]):
    def __init__(self, length: int) -> None:
        self._length = length
        self._ticks: dict[int, T] = {}
        self._changed = threading.Condition()
        self.latest_frame = -1

    def add(self, frame: int, tick: T) -> None:
        with self._changed:
            self._ticks[frame] = tick
            if len(self._ticks) > self._length:
                del self._ticks[next(iter(self._ticks))]
            self.latest_frame = frame
            self._changed.notify_all()

    def wait_for(self, frame: int, timeout_s: float) -> T | None:
        """A frame's tick, or None if that was skipped, is forgotten, or does not come."""
        if frame > self.latest_frame:
            with self._changed:
                self._changed.wait_for(lambda: frame <= self.latest_frame, timeout_s)
        return self._ticks.get(frame)

    def after(self, frame: int) -> list[T]:
        with self._changed:
            return [tick for number, tick in self._ticks.items() if number > frame]
