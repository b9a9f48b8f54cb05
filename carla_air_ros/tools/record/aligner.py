"""Sorts the topics' messages into ticks, and finds the gaps."""

import bisect
import collections
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile

from carla_air_ros.client.node import ClientNode, required_type
from carla_air_ros.ros.fields import field_types
from carla_air_ros.tools.record.streams import CLOCK, PARKED, STATUS, TF, Gap, Row, Sample, Stream, Timing

SAMPLE_WAIT_S, POLL_S = 1.0, 0.001
TICKS_KEPT = 4096
# The clock's queue is the shortest, so that a recorder that falls behind loses whole ticks.
CLOCK_DEPTH, BULKY_DEPTH, DEPTH = 30, 45, 400
_STAMP = struct.Struct("<iI")
_ROUNDING = 1.001
# A status that was sent this soon after a clock is of its tick: surely, and for want of a fixed step.
_SURELY_NS, _LIKELY_NS = 5_000_000, 100_000_000


class _Heard(NamedTuple):
    raw: bytes
    stamp_ns: int | None
    sent_ns: int  # by the publisher's wall clock
    received_ns: int


class _Tap:
    """Messages wait in the middleware's queue, whose depth bounds the memory, until they are asked for."""

    def __init__(self, node: Any, stream: Stream) -> None:
        self.stream, self._type = stream, required_type(stream.type_name)
        is_bulky = stream.kind in ("Image", "PointCloud2")
        qos = QoSProfile(depth=CLOCK_DEPTH if stream.topic == CLOCK else BULKY_DEPTH if is_bulky else DEPTH)
        if stream.timing is Timing.STATE:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        self._subscription = node.create_subscription(self._type, stream.topic, lambda _: None, qos, raw=True)
        is_stamped = next(iter(field_types(self._type))) in ("header", "clock")
        self._stamp_at = 8 if stream.topic == TF else 4 if is_stamped else 0
        self._head: _Heard | None = None
        self.latest: bytes | None = None
        self.reached_ns = -1  # the stamp of the latest
        self.sent_ns = 0  # of the latest
        self.is_overdue = False
        self.recorded = (0, 0)  # the frame and stamp of the last sample

    def peek(self) -> _Heard | None:
        if self._head is None:
            with self._subscription.handle:
                taken = self._subscription.handle.take_message(self._type, True)
            if taken is not None:
                raw, info = taken
                stamp_ns, sent_ns = None, info["source_timestamp"]
                if self._stamp_at and len(raw) >= self._stamp_at + _STAMP.size:
                    seconds, nanoseconds = _STAMP.unpack_from(raw, self._stamp_at)
                    stamp_ns = seconds * 10**9 + nanoseconds
                self._head = _Heard(raw, stamp_ns, sent_ns, info["received_timestamp"] or sent_ns)
        return self._head

    def pop(self) -> None:
        self._head = None


class Aligner:
    """Its node is in no executor: taking messages directly is faster, and tells when they were sent."""

    def __init__(self, graph: ClientNode, streams: list[Stream], is_waited_for: bool) -> None:
        self._checks, self._is_waited_for = graph.checks, is_waited_for
        self._node = rclpy.create_node(
            "record_streams",
            context=graph.node.context,
            namespace=graph.node.get_namespace(),
            start_parameter_services=False,
        )
        # Transforms go last: they are published before the samples that need them.
        self._taps = {s.topic: _Tap(self._node, s) for s in sorted(streams, key=lambda s: s.topic == TF)}
        self._clock = self._taps.pop(CLOCK)
        self._periodic = [tap for tap in self._taps.values() if tap.stream.is_periodic]
        self._ticks: collections.deque[tuple[int, int]] = collections.deque(maxlen=TICKS_KEPT)  # stamp, frame
        self._latched: collections.deque[tuple[Stream, bytes]] = collections.deque(maxlen=DEPTH)
        self._stamp_ns = self.step_ns = self._start_ns = 0

    def close(self) -> None:
        self._node.destroy_node()

    def latest(self, topic: str) -> Any:
        tap = self._taps.get(topic)
        return tap.stream.decode(tap.latest) if tap and tap.latest else None

    def latest_raw(self, topic: str) -> tuple[int, bytes | None]:
        """With its stamp."""
        return self._taps[topic].reached_ns, self._taps[topic].latest

    def unheard(self, longest_period_s: float) -> list[str]:
        awaited = (tap for topic, tap in self._taps.items() if tap.stream.is_periodic or topic == PARKED)
        silent = (tap.stream for tap in awaited if tap.latest is None)
        return [stream.topic for stream in silent if stream.period_s <= longest_period_s]

    @property
    def is_behind(self) -> bool:
        return self._clock.peek() is not None

    @property
    def expects_late_samples(self) -> bool:
        last_ns = self._ticks[-1][0]
        return any(
            tap.reached_ns < last_ns and tap.reached_ns + tap.stream.period_s * 1e9 <= last_ns * (1 + 1e-9)
            for tap in self._periodic
        )

    def _wait(self, condition: Callable[[], object], longest_s: float) -> bool:
        deadline = time.monotonic() + longest_s
        while not (value := condition()) and time.monotonic() < deadline:
            for check in self._checks:
                check()
            time.sleep(POLL_S)
        return bool(value)

    def _due(self, tap: _Tap, clock: _Heard) -> Iterator[tuple[int, bytes]]:
        """The stamps and bytes of a topic up to a tick. Those without a stamp go by when they were sent."""
        stream, now_ns = tap.stream, self._stamp_ns
        while heard := tap.peek():
            if stream.timing is Timing.COMMAND:
                if heard.received_ns > clock.received_ns:
                    return
                stamp_ns = now_ns
            elif heard.stamp_ns is None:
                if (following := self._clock.peek()) and heard.sent_ns >= following.sent_ns:
                    return
                if stream.is_periodic and (heard.sent_ns < clock.sent_ns or tap.reached_ns == now_ns):
                    tap.pop()  # of a tick that was lost or given up on
                    continue
                stamp_ns = now_ns
            elif (stamp_ns := heard.stamp_ns) > now_ns and stream.topic == TF and stamp_ns > now_ns + 10**11:
                tap.pop()  # another node's, stamped by the wall clock, would block the queue for ever
                continue
            elif stamp_ns > now_ns:
                return
            tap.pop()
            tap.latest, tap.reached_ns, tap.is_overdue = heard.raw, stamp_ns, False
            tap.sent_ns = heard.sent_ns
            yield stamp_ns, heard.raw

    def _owes(self, tap: _Tap) -> bool:
        return (
            tap.stream.timing is Timing.PROMPT
            and tap.stream.period_s * 1e9 <= self.step_ns * _ROUNDING
            and not (tap.latest is None or tap.is_overdue or tap.reached_ns >= self._stamp_ns or tap.peek())
        )

    def next_row(self, longest_s: float, is_recorded: bool) -> Row | None:
        """None if no tick came. Of one that is not recorded, only late samples of earlier ones are kept."""
        if not self._wait(self._clock.peek, longest_s) or (clock := self._clock.peek()) is None:
            return None
        self._clock.pop()
        before_ns, self._stamp_ns = self._stamp_ns, clock.stamp_ns or 0
        self.step_ns = self._stamp_ns - before_ns
        heard = [(self._clock, self._stamp_ns, clock.raw)]

        def is_complete(taps: list[_Tap]) -> bool:
            heard.extend((tap, *due) for tap in taps for due in self._due(tap, clock))
            return not any(map(self._owes, taps))

        if not self._wait(lambda: is_complete(self._periodic), SAMPLE_WAIT_S):
            for tap in filter(self._owes, self._periodic):
                tap.is_overdue = True  # not waited for again until it speaks
        is_complete([tap for tap in self._taps.values() if not tap.stream.is_periodic])
        row = Row(None, self._stamp_ns)
        if is_recorded and (frame := self._frame_of(clock)) is not None:
            self._begin(row, frame, before_ns)
        for tap, stamp_ns, raw in heard:
            self._place(row, tap, stamp_ns, raw)
        return row

    def _frame_of(self, clock: _Heard) -> int | None:
        """The status has no stamp. After a stall, a tick's own may be lost and a later one's come first."""
        tap = self._taps[STATUS]
        if tap.reached_ns != self._stamp_ns:
            return None
        status, delay_ns = self.latest(STATUS), tap.sent_ns - clock.sent_ns
        if self._is_waited_for or delay_ns < _SURELY_NS:
            return status.frame
        if self._ticks and status.fixed_delta_seconds:
            last_ns, last_frame = self._ticks[-1]
            steps = round((self._stamp_ns - last_ns) / 1e9 / status.fixed_delta_seconds)
            return status.frame if status.frame == last_frame + steps else None
        return status.frame if delay_ns < _LIKELY_NS else None

    def _begin(self, row: Row, frame: int, before_ns: int) -> None:
        if not self._ticks:
            self._start_ns = before_ns
            for tap in self._periodic:
                tap.recorded = (frame - 1, before_ns)
            row.lenses = [  # an event camera's is not waited for
                Sample(tap.stream, frame, tap.reached_ns, tap.latest)
                for tap in self._taps.values()
                if tap.stream.kind == "CameraInfo" and tap.latest
            ]
        elif frame > self._ticks[-1][1] + 1:
            row.gaps.append(Gap("frame", self._ticks[-1][1] + 1, frame - 1))
        row.frame = frame
        self._ticks.append((row.stamp_ns, frame))
        row.samples += [Sample(stream, frame, row.stamp_ns, raw) for stream, raw in self._latched]
        self._latched.clear()

    def _place(self, row: Row, tap: _Tap, stamp_ns: int, raw: bytes) -> None:
        stream, ticks = tap.stream, self._ticks
        index = bisect.bisect_left(ticks, (stamp_ns, 0))
        is_between = stream.timing is Timing.FAST and stamp_ns > self._start_ns
        if index < len(ticks) and (ticks[index][0] == stamp_ns or is_between):
            row.samples.append(Sample(stream, ticks[index][1], stamp_ns, raw))
            if stream.is_periodic and tap is not self._clock:
                row.gaps += _gap_before(tap, ticks[index][1], ticks[index][0])
        elif stream.timing is Timing.STATE:
            self._latched.append((stream, raw))

    def last_gaps(self) -> list[Gap]:
        """Of the streams that fell silent before the last recorded tick."""
        stamp_ns, frame = self._ticks[-1]
        return [g for tap in self._periodic for g in _gap_before(tap, frame + 1, stamp_ns + self.step_ns)]


def _gap_before(tap: _Tap, frame: int, stamp_ns: int) -> list[Gap]:
    """There is one if a sample was already due at the tick before this one."""
    (last_frame, last_ns), tap.recorded = tap.recorded, (frame, stamp_ns)
    skipped = frame - last_frame - 1
    if (
        skipped > 0
        and (stamp_ns - last_ns) * skipped / (skipped + 1) * _ROUNDING >= tap.stream.period_s * 1e9
    ):
        return [Gap(tap.stream.name, last_frame + 1, frame - 1)]
    return []
