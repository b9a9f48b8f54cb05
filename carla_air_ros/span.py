"""A span of simulation time."""

from typing import NamedTuple

# CARLA's step is a float32, so twenty ticks of 0.05 s are not exactly one second.
ROUNDING_NS = 100_000


class Span(NamedTuple):
    """The time after `start_ns`, up to and including `end_ns`, which may be infinite."""

    start_ns: int
    end_ns: float

    def has_begun(self, now_ns: int) -> bool:
        """Whether the step after a tick of this time begins in the span, or later."""
        return now_ns >= self.start_ns - ROUNDING_NS

    def has_ended(self, now_ns: int) -> bool:
        return now_ns >= self.end_ns - ROUNDING_NS

    def covers(self, stamp_ns: int) -> bool:
        """Whether a sample of this time is in the span. A sample shows the step before its tick."""
        return self.start_ns < stamp_ns - ROUNDING_NS <= self.end_ns
