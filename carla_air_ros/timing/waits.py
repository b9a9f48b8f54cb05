"""What the ticks have waited for, so that a slow world can be explained."""

import contextlib
import enum
import time
from collections.abc import Iterator


class Wait(enum.Enum):
    """Something outside the ground node and CARLA that a tick waits for."""

    COMMANDS = enum.auto()
    EXTERNAL_STATE = enum.auto()
    AERIAL_NODE = enum.auto()


class WaitTimes:
    """The wall time of each kind of wait. The ground thread measures, and any thread may read."""

    def __init__(self) -> None:
        # The finished waits, and the running one with its start. They are replaced together.
        self._state: tuple[dict[Wait, float], Wait | None, float] = (dict.fromkeys(Wait, 0.0), None, 0.0)

    @contextlib.contextmanager
    def measure(self, wait: Wait) -> Iterator[None]:
        self._state = (self._state[0], wait, time.monotonic())
        try:
            yield
        finally:
            self._state = (self.totals_s(), None, 0.0)

    def totals_s(self) -> dict[Wait, float]:
        totals_s, running, since_s = self._state
        if running is None:
            return totals_s
        return {**totals_s, running: totals_s[running] + time.monotonic() - since_s}
