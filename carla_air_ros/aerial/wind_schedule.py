"""The winds that have been asked for, and which of them blows when."""

import math

from carla_air_ros.frames import Vector
from carla_air_ros.span import ROUNDING_NS, Span


class WindSchedule:
    """Winds in `map`, each for a span of time. Where spans overlap, the one that began last blows.

    It outlasts a connection to AirSim.
    """

    def __init__(self) -> None:
        self._winds: list[tuple[Span, Vector]] = []  # by their starts, and then in the order of their arrival

    def __len__(self) -> int:
        return len(self._winds)

    def add(self, span: Span, velocity: Vector) -> None:
        self._winds.append((span, velocity))
        self._winds.sort(key=lambda wind: wind[0].start_ns)

    def clear(self) -> None:
        self._winds = []

    def advance(self, now_ns: int) -> Vector | None:
        """The wind of the step after this time, if any. The winds that can never blow again are forgotten."""
        begun: list[tuple[Span, Vector]] = []
        for span, velocity in self._winds:
            if span.has_begun(now_ns) and not span.has_ended(now_ns):
                begun = [*(wind for wind in begun if wind[0].end_ns > span.end_ns), (span, velocity)]
        self._winds = [*begun, *(wind for wind in self._winds if not wind[0].has_begun(now_ns))]
        return begun[-1][1] if begun else None

    def next_change_ns(self, now_ns: int) -> float:
        """The time before which `advance` would give the same wind."""
        times_ns = (span.end_ns if span.has_begun(now_ns) else span.start_ns for span, _ in self._winds)
        return min(times_ns, default=math.inf) - ROUNDING_NS
