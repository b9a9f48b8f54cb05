"""Sorts the topics' messages into ticks, and finds the gaps."""

import bisect
import collections
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile

from carla_air_ros.client import ClientNode, required_type
from carla_air_ros.client.faults import PATIENCE_S, FaultWatch
from carla_air_ros.ros.fields import field_types
from carla_air_ros.tools.record.rows import WHOLE_TICK, Gap, Row, Sample
from carla_air_ros.tools.record.streams import CLOCK, PARKED, ROUNDING, STATUS, TF, Stream, Timing

SAMPLE_WAIT_S, POLL_S = 1.0, 0.001
TICKS_KEPT = 4096
# The clock's queue is the shortest, so that a recorder that falls behind loses whole ticks.
CLOCK_DEPTH, BULKY_DEPTH, DEPTH = 30, 45, 400
_STAMP = struct.Struct("<iI")
# A status that was sent this soon after a clock is of its tick: surely, and for want of a fixed step.
_SURELY_NS, _LIKELY_NS = 5_000_000, 100_000_000


class _Received(NamedTuple):
    """A serialized message, with its stamp and its times in transit."""

    raw: bytes
    stamp_ns: int | None
    sent_ns: int  # by the publisher's wall clock
    received_ns: int


class _TopicQueue:
    """One stream's subscription. Messages wait in the middleware's queue, which bounds the memory."""

    def __init__(self, node: Any, stream: Stream) -> None:
        self.stream, self._type = stream, required_type(stream.type_name)
        is_bulky = stream.kind in ("Image", "PointCloud2")
        qos = QoSProfile(depth=CLOCK_DEPTH if stream.topic == CLOCK else BULKY_DEPTH if is_bulky else DEPTH)
        if stream.timing is Timing.STATE:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        self._subscription = node.create_subscription(self._type, stream.topic, lambda _: None, qos, raw=True)
        is_stamped = next(iter(field_types(self._type))) in ("header", "clock")
        self._stamp_at = 8 if stream.topic == TF else 4 if is_stamped else 0
        self._head: _Received | None = None
        self.latest: bytes | None = None
        self.reached_ns = -1  # the stamp of the latest
        self.sent_ns = 0  # of the latest
        self.is_overdue = False
        self.recorded = (0, 0)  # the tick_id and stamp of the last sample

    def peek(self) -> _Received | None:
        if self._head is None:
            with self._subscription.handle:
                taken = self._subscription.handle.take_message(self._type, True)
            if taken is not None:
                raw, info = taken
                stamp_ns, sent_ns = None, info["source_timestamp"]
                if self._stamp_at and len(raw) >= self._stamp_at + _STAMP.size:
                    seconds, nanoseconds = _STAMP.unpack_from(raw, self._stamp_at)
                    stamp_ns = seconds * 10**9 + nanoseconds
                self._head = _Received(raw, stamp_ns, sent_ns, info["received_timestamp"] or sent_ns)
        return self._head

    def pop(self) -> None:
        self._head = None


class Aligner:
    """Subscribes to the streams, and makes a row of each tick's messages.

    Its node is in no executor: taking messages directly is faster, and tells when they were sent.
    """

    def __init__(self, node: ClientNode, streams: list[Stream], is_waited_for: bool) -> None:
        self._checks, self._is_waited_for = node.checks, is_waited_for
        self._node = rclpy.create_node(
            "record_streams",
            context=node.node.context,
            namespace=node.node.get_namespace(),
            start_parameter_services=False,
        )
        # Transforms go last: they are published before the samples that need them.
        self._queues = {
            s.topic: _TopicQueue(self._node, s) for s in sorted(streams, key=lambda s: s.topic == TF)
        }
        self._clock = self._queues.pop(CLOCK)
        self._periodic = [queue for queue in self._queues.values() if queue.stream.is_periodic]
        self._faults = {queue: FaultWatch(node, queue.stream.topic) for queue in self._periodic}
        self._withheld: set[_TopicQueue] = set()  # by a sensor's dropout or delay
        self._ticks: collections.deque[tuple[int, int]] = collections.deque(maxlen=TICKS_KEPT)  # stamp, id
        self._latched: collections.deque[tuple[Stream, bytes]] = collections.deque(maxlen=DEPTH)
        self._stamp_ns = self.step_ns = self._start_ns = 0

    def close(self) -> None:
        self._node.destroy_node()

    def latest(self, topic: str) -> Any:
        queue = self._queues.get(topic)
        return queue.stream.decode(queue.latest) if queue and queue.latest else None

    def latest_raw(self, topic: str) -> tuple[int, bytes | None]:
        """The stamp and the bytes of a topic's latest message."""
        return self._queues[topic].reached_ns, self._queues[topic].latest

    def silent_topics(self, longest_period_s: float) -> list[str]:
        awaited = (
            queue for topic, queue in self._queues.items() if queue.stream.is_periodic or topic == PARKED
        )
        silent = (queue.stream for queue in awaited if queue.latest is None)
        return [stream.topic for stream in silent if stream.period_s <= longest_period_s]

    @property
    def is_behind(self) -> bool:
        return self._clock.peek() is not None

    @property
    def expects_late_samples(self) -> bool:
        last_ns = self._ticks[-1][0]
        return any(
            queue.reached_ns < last_ns
            and queue.reached_ns + queue.stream.period_s * 1e9 <= last_ns * (1 + 1e-9)
            for queue in self._periodic
        )

    def _wait(self, condition: Callable[[], object], longest_s: float) -> bool:
        deadline = time.monotonic() + longest_s
        while not (value := condition()) and time.monotonic() < deadline:
            for check in self._checks:
                check()
            time.sleep(POLL_S)
        return bool(value)

    def _due(self, queue: _TopicQueue, clock: _Received) -> Iterator[tuple[int, bytes]]:
        """The stamps and bytes of a topic up to a tick. Those without a stamp go by when they were sent."""
        stream, now_ns = queue.stream, self._stamp_ns
        while received := queue.peek():
            if stream.timing is Timing.COMMAND:
                if received.received_ns > clock.received_ns:
                    return
                stamp_ns = now_ns
            elif received.stamp_ns is None:
                if (following := self._clock.peek()) and received.sent_ns >= following.sent_ns:
                    return
                if stream.is_periodic and (received.sent_ns < clock.sent_ns or queue.reached_ns == now_ns):
                    queue.pop()  # of a tick that was lost or given up on
                    continue
                stamp_ns = now_ns
            elif (
                (stamp_ns := received.stamp_ns) > now_ns and stream.topic == TF and stamp_ns > now_ns + 10**11
            ):
                queue.pop()  # another node's, stamped by the wall clock, would block the queue for ever
                continue
            elif stamp_ns > now_ns:
                return
            queue.pop()
            queue.latest, queue.reached_ns, queue.is_overdue = received.raw, stamp_ns, False
            queue.sent_ns = received.sent_ns
            yield stamp_ns, received.raw

    def _is_pending(self, queue: _TopicQueue) -> bool:
        """Whether a stream's sample of this tick is due, and has not come yet."""
        return (
            queue.stream.timing is Timing.PROMPT
            and queue not in self._withheld
            and not queue.stream.is_slow(self.step_ns / 1e9)
            and not (
                queue.latest is None or queue.is_overdue or queue.reached_ns >= self._stamp_ns or queue.peek()
            )
        )

    def _await_samples(self, is_complete: Callable[[], bool]) -> None:
        """Wait for this tick's samples, except for those that a sensor's fault keeps back."""
        self._withheld = {queue for queue in self._withheld if self._faults[queue].ask()}
        if self._wait(is_complete, PATIENCE_S):
            return
        self._withheld |= {q for q in self._periodic if self._is_pending(q) and self._faults[q].ask()}
        if not self._wait(is_complete, SAMPLE_WAIT_S):
            for queue in filter(self._is_pending, self._periodic):
                queue.is_overdue = True  # not waited for again until it publishes

    def next_row(self, longest_s: float, is_recorded: bool) -> Row | None:
        """The next tick's row, or None if no tick came. An unrecorded tick's row has only late samples."""
        if not self._wait(self._clock.peek, longest_s) or (clock := self._clock.peek()) is None:
            return None
        self._clock.pop()
        before_ns, self._stamp_ns = self._stamp_ns, clock.stamp_ns or 0
        self.step_ns = self._stamp_ns - before_ns
        received = [(self._clock, self._stamp_ns, clock.raw)]

        def is_complete(queues: list[_TopicQueue]) -> bool:
            received.extend((queue, *due) for queue in queues for due in self._due(queue, clock))
            return not any(map(self._is_pending, queues))

        self._await_samples(lambda: is_complete(self._periodic))
        is_complete([queue for queue in self._queues.values() if not queue.stream.is_periodic])
        row = Row(None, self._stamp_ns)
        if is_recorded and (tick_id := self._tick_id_of(clock)) is not None:
            self._begin(row, tick_id, before_ns)
        for queue, stamp_ns, raw in received:
            self._place(row, queue, stamp_ns, raw)
        return row

    def _tick_id_of(self, clock: _Received) -> int | None:
        """The tick's id from `carla/status`, or None if the status may be that of a later tick.

        The status has no stamp. After a stall, a tick's own may be lost and a later one may come first.
        """
        queue = self._queues[STATUS]
        if queue.reached_ns != self._stamp_ns:
            return None
        status, delay_ns = self.latest(STATUS), queue.sent_ns - clock.sent_ns
        if self._is_waited_for or delay_ns < _SURELY_NS:
            return status.frame
        if self._ticks and status.fixed_delta_seconds:
            last_ns, last_id = self._ticks[-1]
            steps = round((self._stamp_ns - last_ns) / 1e9 / status.fixed_delta_seconds)
            return status.frame if status.frame == last_id + steps else None
        return status.frame if delay_ns < _LIKELY_NS else None

    def _begin(self, row: Row, tick_id: int, before_ns: int) -> None:
        if not self._ticks:
            self._start_ns = before_ns
            for queue in self._periodic:
                queue.recorded = (tick_id - 1, before_ns)
            row.camera_infos = [  # an event camera's is not waited for
                Sample(queue.stream, tick_id, queue.reached_ns, queue.latest)
                for queue in self._queues.values()
                if queue.stream.kind == "CameraInfo" and queue.latest
            ]
        elif tick_id > self._ticks[-1][1] + 1:
            row.gaps.append(Gap(WHOLE_TICK, self._ticks[-1][1] + 1, tick_id - 1))
        row.tick_id = tick_id
        self._ticks.append((row.stamp_ns, tick_id))
        row.samples += [Sample(stream, tick_id, row.stamp_ns, raw) for stream, raw in self._latched]
        self._latched.clear()

    def _place(self, row: Row, queue: _TopicQueue, stamp_ns: int, raw: bytes) -> None:
        stream, ticks = queue.stream, self._ticks
        index = bisect.bisect_left(ticks, (stamp_ns, 0))
        is_between = stream.timing is Timing.FAST and stamp_ns > self._start_ns
        if index < len(ticks) and (ticks[index][0] == stamp_ns or is_between):
            samples = row.context if stream.is_context else row.samples
            samples.append(Sample(stream, ticks[index][1], stamp_ns, raw))
            if stream.is_periodic and queue is not self._clock:
                row.gaps += _gap_before(queue, ticks[index][1], ticks[index][0])
        elif stream.timing is Timing.STATE:
            self._latched.append((stream, raw))

    def last_gaps(self) -> list[Gap]:
        """The gaps of the streams that fell silent before the last recorded tick."""
        stamp_ns, tick_id = self._ticks[-1]
        return [
            g for queue in self._periodic for g in _gap_before(queue, tick_id + 1, stamp_ns + self.step_ns)
        ]


def _gap_before(queue: _TopicQueue, tick_id: int, stamp_ns: int) -> list[Gap]:
    """The gap before a sample. There is one if a sample was already due at the tick before."""
    (last_id, last_ns), queue.recorded = queue.recorded, (tick_id, stamp_ns)
    skipped = tick_id - last_id - 1
    if (
        skipped > 0
        and (stamp_ns - last_ns) * skipped / (skipped + 1) * ROUNDING >= queue.stream.period_s * 1e9
    ):
        return [Gap(queue.stream.name, last_id + 1, tick_id - 1)]
    return []
