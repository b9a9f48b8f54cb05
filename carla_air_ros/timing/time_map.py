"""Maps AirSim's time onto CARLA's, anchored at each tick."""

import collections
import itertools
import statistics
from typing import NamedTuple

_ANCHORS_KEPT = 400
_RATE_SPAN_TICKS = 10
_MAX_PACE_RATIO, _MAX_OUTLIERS = 1.5, 2


class Anchor(NamedTuple):
    """The time of one tick on both clocks."""

    air_ns: int
    stamp_ns: int


def _rate(anchors: collections.deque[Anchor]) -> float:
    """CARLA's seconds per second of AirSim. A rare late or early tick says nothing about the next."""
    pairs = itertools.pairwise(reversed(anchors))
    between = ((b.air_ns - a.air_ns, b.stamp_ns - a.stamp_ns) for b, a in pairs if b.stamp_ns > a.stamp_ns)
    spans = list(itertools.islice(between, _RATE_SPAN_TICKS))
    paces = [air_ns / stamp_ns for air_ns, stamp_ns in spans]
    usual = statistics.median_high(paces) if paces else 0.0
    low, high = usual / _MAX_PACE_RATIO, usual * _MAX_PACE_RATIO
    kept = [span for span, pace in zip(spans, paces, strict=True) if low <= pace <= high]
    if len(spans) - len(kept) > _MAX_OUTLIERS:  # the ticks are uneven, and the long spans balance the short
        kept = spans
    total_air_ns = sum(air_ns for air_ns, _ in kept)
    return sum(stamp_ns for _, stamp_ns in kept) / total_air_ns if total_air_ns else 1.0


class TimeMap:
    """The mapping from AirSim's time to CARLA's. One thread adds anchors, and others may read."""

    def __init__(self) -> None:
        self._anchors: collections.deque[Anchor] = collections.deque(maxlen=_ANCHORS_KEPT)
        # The last anchor, CARLA's seconds for each of AirSim's, and the step in nanoseconds; replaced as one.
        self.now: tuple[Anchor, float, int] | None = None
        self.levelled_at_ns = 0  # the stamp of the last tick that `level` has changed

    def anchor(self, air_ns: int, stamp_ns: int, step_ns: int) -> None:
        while self._anchors and self._anchors[-1].air_ns > air_ns:  # one of the two is wrong; trust the newer
            self._anchors.pop()
        self._anchors.append(Anchor(air_ns, stamp_ns))
        self.now = (self._anchors[-1], _rate(self._anchors), step_ns)

    def level(self) -> None:
        """Restate the past ticks as if AirSim had kept pace with them, after it has skipped time.

        The drones stood still meanwhile, so a sample from then is as true at its new tick as at its old one.
        """
        if self.now is not None:
            last, _, step_ns = self.now
            level = [
                Anchor(last.air_ns - last.stamp_ns + stamp_ns, stamp_ns) for _, stamp_ns in self._anchors
            ]
            self._anchors = collections.deque(level, maxlen=_ANCHORS_KEPT)
            self.now, self.levelled_at_ns = (last, 1.0, step_ns), last.stamp_ns

    def ticks_around(self, air_ns: int) -> list[Anchor]:
        """The last tick up to a past instant, and the one after. Empty if it lies before all known ticks."""
        later: list[Anchor] = []
        for anchor in reversed(self._anchors):
            if anchor.air_ns <= air_ns:
                return [anchor, *later]
            later = [anchor]
        return []

    def nearest_tick(self, air_ns: int) -> Anchor | None:
        return min(self.ticks_around(air_ns), key=lambda anchor: abs(anchor.air_ns - air_ns), default=None)


class Stamper:
    """A source of strictly rising stamps for one sensor, never a whole tick ahead of the clock."""

    def __init__(self, time_map: TimeMap) -> None:
        self._map = time_map
        self._last: Anchor | None = None

    def stamp_ns(self, air_ns: int) -> int | None:
        """The stamp of the next sample, or None if it has to wait for another tick."""
        if self._map.now is None:
            return None
        anchor, rate, step_ns = self._map.now
        last = self._last
        if last and last.stamp_ns >= self._map.levelled_at_ns and last.air_ns < air_ns < anchor.air_ns:
            share = (air_ns - last.air_ns) / (anchor.air_ns - last.air_ns)
            stamp_ns = last.stamp_ns + round(share * (anchor.stamp_ns - last.stamp_ns))
        else:
            stamp_ns = anchor.stamp_ns + round(rate * (air_ns - anchor.air_ns))
        if stamp_ns >= anchor.stamp_ns + step_ns:
            return None
        self._last = Anchor(air_ns, max(stamp_ns, last.stamp_ns + 1 if last else 0))
        return self._last.stamp_ns
