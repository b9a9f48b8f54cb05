"""Tells which of AirSim's times are possible. It needs neither ROS nor a simulator."""

import time
from collections.abc import Callable
from typing import NamedTuple

MARGIN_S = 1.0  # of wall time; replies that the server makes in parallel can overtake each other
READINGS_UNTIL_JUMP = 3


class ImpossibleTime(ValueError):
    """A time that AirSim's clock cannot have. The text says how far off it is."""


class _Reading(NamedTuple):
    """A time of AirSim's clock, and when it was requested on the monotonic clock."""

    air_ns: int
    requested_at: float


class AirClock:
    """AirSim's clock, as far as its readings can be believed. One thread adds readings, and others may read.

    The clock never runs back, nor much faster than `speed` times wall time. If several readings in a row
    break that rule but agree with each other, the clock has really jumped. `offset_ns` then hides the jump,
    so that the times which this class returns stay continuous.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.speed = 1.0
        self.offset_ns = 0
        self._now = now
        self._latest: _Reading | None = None
        self._doubted: list[_Reading] = []

    @property
    def latest_ns(self) -> int:
        return self._latest.air_ns if self._latest else 0

    def was_read_since(self, monotonic_s: float) -> bool:
        return self._latest is not None and self._latest.requested_at >= monotonic_s

    def _error_ns(self, air_ns: int, known: _Reading, max_age_s: float) -> int:
        """How far a time is from a known reading, or zero if it is possible."""
        ahead_s = (air_ns - known.air_ns) / 1e9 / max(self.speed, 1.0)
        is_possible = -max_age_s <= ahead_s <= MARGIN_S + 2 * (self._now() - known.requested_at)
        return 0 if is_possible else air_ns - known.air_ns

    def sample_time(self, sent_ns: int, max_age_s: float) -> int:
        """Check the time of something that AirSim captured up to `max_age_s` ago."""
        air_ns, latest = sent_ns + self.offset_ns, self._latest
        if latest is not None and (error_ns := self._error_ns(air_ns, latest, max_age_s)):
            side = "ahead of" if error_ns > 0 else "behind"
            raise ImpossibleTime(f"its time is {abs(error_ns) / 1e9:.3g} s {side} AirSim's clock")
        return air_ns

    def add_reading(self, sent_ns: int, requested_at: float) -> int:
        """Check a reading of the clock itself, and take it as the present time."""
        try:
            air_ns = self.sample_time(sent_ns, MARGIN_S)
        except ImpossibleTime:
            if self._doubted and self._error_ns(sent_ns, self._doubted[-1], MARGIN_S):
                self._doubted.clear()
            self._doubted.append(_Reading(sent_ns, requested_at))
            if len(self._doubted) < READINGS_UNTIL_JUMP:
                raise
            self.offset_ns = self.latest_ns - self._doubted[0].air_ns
            air_ns = sent_ns + self.offset_ns
        self._doubted.clear()
        self._latest = _Reading(air_ns, requested_at)
        return air_ns
