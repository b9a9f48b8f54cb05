"""Finds the tick at which AirSim rendered an image, which AirSim does not report."""

from collections.abc import Callable

from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.timing.follow import MAX_WAITING_TICKS
from carla_air_ros.timing.history import History

TICK_WAIT_S = 0.5
MISSES_UNTIL_MOVED = 3


class TickFinder:
    """The search for the ticks of one camera set's images. It notices a camera that has been moved."""

    def __init__(self, history: History[AirTick]) -> None:
        self._history = history
        self._misses = 0

    def find(self, after_tick_id: int, is_next: bool, matches: Callable[[AirTick], bool]) -> AirTick | None:
        """The first tick since the request that matches. `is_next` says that it can only be the next one."""
        ticks: list[AirTick] = []
        # A bridge that follows another's ticks may have been that far behind when it asked.
        for _ in range(1 if is_next else MAX_WAITING_TICKS + 2):
            self._history.wait_for((ticks[-1].id if ticks else after_tick_id) + 1, TICK_WAIT_S)
            if len(known := self._history.after(after_tick_id)) == len(ticks):
                break
            ticks = known
            if tick := next(filter(matches, ticks), None):
                self._misses = 0
                return tick
        if not is_next and ticks and ticks[-1].id - after_tick_id > len(ticks):
            return None  # the image may be of a tick that the bridge has skipped
        self._misses += 1
        is_moved = is_next or self._misses >= MISSES_UNTIL_MOVED
        return ticks[0] if ticks and is_moved else None
