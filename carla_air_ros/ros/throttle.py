"""Keeps the clock's pace when a subscriber makes sending slow.

Fast DDS reopens a suspended or killed subscriber's port for every 64 kB, until its lease ends. It holds a
lock meanwhile that the clock needs too.
"""

import time
from collections.abc import Callable

FRAGMENT_BYTES = 65_000
# Of processor time. A healthy subscriber on this host takes a tenth as much.
SLOW_FRAGMENT_S = 200e-6
# Of the time, for all slow topics of a node together.
SLOW_SHARE = 0.2


class Throttle:
    """Drops a node's large messages on topics that are slow to send. Any thread may use it."""

    def __init__(self) -> None:
        # The node sets this. It is true while the world waits for every sample, and nothing may be dropped.
        self.is_lossless: Callable[[], bool] = lambda: False
        self._resume_at: dict[str, float] = {}

    def holds_back(self, topic: str) -> bool:
        return time.monotonic() < self._resume_at.get(topic, 0.0) and not self.is_lossless()

    def note(self, topic: str, size_bytes: int, cpu_s: float, was_slow: bool) -> bool:
        """Record a send, and return whether it was slow. Two slow sends in a row start throttling."""
        is_slow = cpu_s > SLOW_FRAGMENT_S * (2 + size_bytes // FRAGMENT_BYTES)
        if is_slow and was_slow:
            self._resume_at[topic] = time.monotonic() + cpu_s * max(len(self._resume_at), 1) / SLOW_SHARE
        else:
            self._resume_at.pop(topic, None)
        return is_slow
