"""Keeps every Nth tick of a recording."""

import bisect
import collections
import dataclasses
import math

from carla_air_ros.tools.record.history import IMAGE_TICKS
from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.streams import (
    LONGEST_DELAY_NS,
    MARKERS,
    OBJECTS,
    ROUNDING,
    TF,
    Stream,
    Timing,
)

TICKS_KNOWN, SCENES_KNOWN = 4096, 256


def is_carried(stream: Stream) -> bool:
    """Whether a stream's samples add up, so that those of a skipped tick belong to the next kept one."""
    is_measurement = stream.timing in (Timing.FAST, Timing.EVENT) and stream.has_group
    return stream.timing in (Timing.STATE, Timing.COMMAND) or (is_measurement and stream.kind != "Image")


def best_start(every: int, step_s: float, ages_s: dict[Stream, float]) -> tuple[int, list[Stream]]:
    """How many ticks to skip so that the kept ticks meet the slow sensors', and the sensors that they miss.

    `ages_s` is how old each sensor's last sample is at the next tick. Lidars count more than cameras.
    """
    cycles = {s: math.gcd(every, math.ceil(s.period_s / step_s / ROUNDING)) for s in ages_s}
    missed = [
        [s for s, age_s in ages_s.items() if (round(age_s / step_s) + skipped) % cycles[s]]
        for skipped in range(math.lcm(*cycles.values()))
    ]
    return min(enumerate(missed), key=lambda each: (sum(s.kind != "Image" for s in each[1]), len(each[1])))


class Thinner:
    """Turns the row of each tick into what is written of it.

    Events, commands, latched data and an IMU's samples move to the next kept tick. A slow sensor might never
    sample at a kept tick, so its newest sample moves there too, along with the scene that it saw.
    """

    def __init__(self, every: int, streams: list[Stream], step_s: float, label_topics: set[str]) -> None:
        self._every = every
        self._slow = {stream for stream in streams if stream.has_group and stream.is_slow(step_s)}
        self._label_topics = label_topics
        self._first_id: int | None = None
        self._kept: collections.deque[tuple[int, int]] = collections.deque(maxlen=TICKS_KNOWN)  # id, stamp
        self._carried: list[Sample] = []
        self._newest: dict[Stream, tuple[Sample, list[Sample]]] = {}
        self._served: dict[Stream, int] = {}  # the last kept tick that has a slow stream's sample
        self._scenes: collections.deque[list[Sample]] = collections.deque(maxlen=SCENES_KNOWN)
        self._images: collections.deque[list[Sample]] = collections.deque(maxlen=IMAGE_TICKS)

    def keeps(self, tick_id: int | None) -> bool:
        """The first tick that is asked about is kept."""
        if tick_id is None:
            return False
        self._first_id = tick_id if self._first_id is None else self._first_id
        return (tick_id - self._first_id) % self._every == 0

    def _kept_after(self, sample: Sample) -> tuple[int, int] | None:
        """The id and the stamp of the first kept tick that is not before a sample, once it has come."""
        index = bisect.bisect_left(self._kept, (sample.tick_id, 0))
        return self._kept[index] if index < len(self._kept) else None

    def thin(self, row: Row) -> Row:
        if self._every == 1:
            return row
        thinned = Row(None, row.stamp_ns)
        if row.tick_id is not None and self.keeps(row.tick_id):
            self._kept.append((row.tick_id, row.stamp_ns))
            thinned = dataclasses.replace(row, samples=[], context=[])
        thinned.gaps = [part for gap in row.gaps if (part := self._kept_part(gap))]
        if self._slow:
            self._remember([s for s in (*row.samples, *row.context) if not self.keeps(s.tick_id)])
        for sample in row.samples:
            if is_carried(sample.stream):
                self._carried.append(sample)
            elif sample.stream in self._slow:
                self._offer(sample, thinned)
            elif self.keeps(sample.tick_id):
                thinned.samples.append(sample)
            elif sample.stream.topic == TF or sample.stream.is_odometry:  # for the poses of moved samples
                thinned.context.append(sample)
        thinned.context += [sample for sample in row.context if self.keeps(sample.tick_id)]
        waiting, self._carried = self._carried, []
        for sample in waiting:
            if not (kept := self._kept_after(sample)):
                self._carried.append(sample)
            else:  # latched data has no time of its own
                stamp_ns = kept[1] if sample.stream.timing is Timing.STATE else sample.stamp_ns
                thinned.samples.append(sample._replace(tick_id=kept[0], stamp_ns=stamp_ns))
        for sample, _ in list(self._newest.values()):
            kept = self._kept_after(sample)
            if kept and (kept[0] == sample.tick_id or row.stamp_ns > kept[1] + LONGEST_DELAY_NS):
                self._release(sample.stream, thinned)
        return thinned

    def last_row(self, stamp_ns: int, gaps: list[Gap]) -> Row:
        """The gaps at the end, and the slow samples that no newer one has replaced."""
        row = self.thin(Row(None, stamp_ns, gaps=gaps))
        for stream in list(self._newest):
            self._release(stream, row)
        return row

    def _kept_part(self, gap: Gap) -> Gap | None:
        first = gap.first_frame + ((self._first_id or 0) - gap.first_frame) % self._every
        last = gap.last_frame - (gap.last_frame - (self._first_id or 0)) % self._every
        return Gap(gap.stream, first, last) if first <= last else None

    def _remember(self, skipped: list[Sample]) -> None:
        self._scenes.append([s for s in skipped if s.stream.topic in (OBJECTS, MARKERS)])
        self._images.append(
            [s for s in skipped if s.stream.topic in self._label_topics or s.stream.kind == "CameraInfo"]
        )

    def _offer(self, sample: Sample, row: Row) -> None:
        stream = sample.stream
        if stream in self._newest and self._kept_after(self._newest[stream][0]) != self._kept_after(sample):
            self._release(stream, row)
        known = (*self._scenes, *self._images) if stream.kind == "Image" else self._scenes
        self._newest[stream] = sample, [s for part in known for s in part if s.stamp_ns == sample.stamp_ns]

    def _release(self, stream: Stream, row: Row) -> None:
        sample, scene = self._newest.pop(stream)
        if (kept := self._kept_after(sample)) and self._served.get(stream) != kept[0]:
            self._served[stream] = kept[0]
            row.samples.append(sample._replace(tick_id=kept[0]))
            row.context += [each for each in scene if each not in row.context]
