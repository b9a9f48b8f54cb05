"""Measures how fast simulated time passes."""

import collections
import time

WINDOW_REPORTS = 5


class PaceMeter:
    """Read at a steady period, it gives simulated seconds a wall second over the last few periods."""

    def __init__(self) -> None:
        self._marks: collections.deque[tuple[float, float]] = collections.deque(maxlen=WINDOW_REPORTS)

    @property
    def is_settled(self) -> bool:
        return len(self._marks) == WINDOW_REPORTS

    def restart(self) -> None:
        self._marks.clear()

    def read(self, simulated_s: float) -> float:
        self._marks.append((time.monotonic(), simulated_s))
        (wall_then, simulated_then), (wall_now, _) = self._marks[0], self._marks[-1]
        return (simulated_s - simulated_then) / (wall_now - wall_then) if wall_now > wall_then else 0.0
