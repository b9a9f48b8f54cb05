"""Drops, delays and biases the samples of faulty sensors, between a sensor and its topic."""

import collections
import concurrent.futures
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from rclpy.serialization import deserialize_message, serialize_message

from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.fields import field_types
from carla_air_ros.ros.publisher import LazyPublisher, Serialized
from carla_air_ros.span import ROUNDING_NS, Span
from carla_air_ros.workers import Worker

MAX_HELD_BYTES = 256 * 1024 * 1024  # for all topics of a node
_OVERHEAD_BYTES = 200  # of Python's objects for each held sample
# A sample can come long after its stamp, as a slow lidar's does. An ended fault waits this long for it.
_LATEST_SAMPLE_NS = 60 * 10**9
_RELEASE_WAIT_S = 1.0
_STAMP = struct.Struct("<4xiI")
_FULL = DropCause(
    f"the delayed samples had filled their {MAX_HELD_BYTES >> 20} MiB",
    "Use a shorter delay_s, or delay fewer or smaller sensors.",
)


class Fault(NamedTuple):
    """One fault of the samples that are captured in a span. With no delay and no bias, it is a dropout."""

    span: Span
    delay_ns: int = 0
    add_bias: Callable[[Any], None] | None = None  # changes a message

    @property
    def is_dropout(self) -> bool:
        return not self.delay_ns and self.add_bias is None


class _Held(NamedTuple):
    """A sample that waits for its time."""

    due_ns: int
    stamp_ns: int
    data: Serialized


class FaultGate:
    """The faults of one topic, and its delayed samples. Any thread may offer a sample."""

    def __init__(self, node_faults: "FaultGates", publisher: LazyPublisher) -> None:
        self._node_faults, self.publisher = node_faults, publisher
        self.has_stamp = next(iter(field_types(publisher.type))) == "header"
        self.faults: tuple[Fault, ...] = ()
        self.held_bytes = 0
        self.sent_ns: int | None = None  # the stamp of the last sample that has passed
        self._held: collections.deque[_Held] = collections.deque()
        self._next_due_ns: int | None = None  # of the oldest held sample, to be read without the lock
        self._offered_ns = 0
        self._lock = threading.Lock()  # it is held while sending, which keeps the samples in order

    def offer(self, message: Any) -> None:
        data = message if isinstance(message, bytes | bytearray) else serialize_message(message)
        stamp_ns = now_ns = self._node_faults.now_ns
        if self.has_stamp:
            seconds, nanoseconds = _STAMP.unpack_from(data)
            stamp_ns = seconds * 10**9 + nanoseconds
        with self._lock:
            faults = [fault for fault in self.faults if fault.span.covers(stamp_ns)]
            delay_ns = max((fault.delay_ns for fault in faults), default=0)
            if any(fault.is_dropout for fault in faults):
                self.publisher.withheld += 1
            elif delay_ns or self._held:
                self._hold(_Held(max(stamp_ns, now_ns) + delay_ns, stamp_ns, self._biased(data, faults)))
            else:
                self._send(stamp_ns, self._biased(data, faults))
            self._offered_ns = stamp_ns

    def _biased(self, data: Serialized, faults: list[Fault]) -> Serialized:
        if not (biases := [fault.add_bias for fault in faults if fault.add_bias]):
            return data
        message = deserialize_message(bytes(data), self.publisher.type)
        for add_bias in biases:
            add_bias(message)
        return serialize_message(message)

    def _hold(self, sample: _Held) -> None:
        size = len(sample.data) + _OVERHEAD_BYTES
        self.publisher.withheld += 1
        if self._node_faults.held_bytes + size > self._node_faults.max_held_bytes:
            return self.publisher.drop(_FULL)
        self._held.append(sample)
        self.held_bytes += size
        self._next_due_ns = self._held[0].due_ns

    def _send(self, stamp_ns: int, data: Serialized) -> None:
        self.publisher.publish_past_gate(data)
        self.sent_ns = stamp_ns

    def has_due(self, now_ns: int) -> bool:
        due_ns = self._next_due_ns
        return due_ns is not None and due_ns <= now_ns + ROUNDING_NS

    def release(self) -> None:
        with self._lock:
            while self.has_due(self._node_faults.now_ns):
                _, stamp_ns, data = self._held.popleft()
                self._send(stamp_ns, data)
                self.publisher.withheld -= 1
                self.held_bytes -= len(data) + _OVERHEAD_BYTES
                self._next_due_ns = self._held[0].due_ns if self._held else None

    def end_faults(self, now_ns: int) -> None:
        """Let the samples after this time pass unchanged, and the held ones at the next tick."""
        with self._lock:
            begun = (fault for fault in self.faults if fault.span.start_ns < now_ns)
            self.faults = tuple(
                fault._replace(span=fault.span._replace(end_ns=min(fault.span.end_ns, now_ns)))
                for fault in begun
            )
            self._held = collections.deque(sample._replace(due_ns=now_ns) for sample in self._held)
            self._next_due_ns = now_ns if self._held else None

    def discard_held(self) -> None:
        with self._lock:
            self._held.clear()
            self.held_bytes, self._next_due_ns = 0, None

    def forget_old_faults(self, now_ns: int) -> bool:
        """Say whether anything is left to do."""
        passed_ns = max(self._offered_ns, now_ns - _LATEST_SAMPLE_NS) - ROUNDING_NS
        self.faults = tuple(fault for fault in self.faults if fault.span.end_ns >= passed_ns)
        return bool(self.faults or self.held_bytes)

    def is_withholding(self, now_ns: int) -> bool:
        """Whether a fault keeps back the sample of this tick, or the newest one of a slower sensor."""
        spans = (fault.span for fault in self.faults if fault.add_bias is None)
        return self.held_bytes > 0 or any(s.covers(now_ns) or s.covers(self._offered_ns) for s in spans)


class FaultGates:
    """The gates of one node's faulty topics. A topic without a fault has no gate, and so no cost.

    Only the node's own thread calls the methods. Another thread sends the delayed samples, since a slow
    subscriber may block it.
    """

    def __init__(self, fail: Callable[[Exception], None], max_held_bytes: int = MAX_HELD_BYTES) -> None:
        self._fail, self.max_held_bytes = fail, max_held_bytes
        self.now_ns = 0  # of the last tick
        self.by_topic: dict[str, FaultGate] = {}  # it is replaced, not changed, since other threads read it
        self.outlast_publishers = False  # whether a topic that is made anew is still the same sensor's
        self._sender: Worker | None = None
        self._sending: concurrent.futures.Future | None = None

    @property
    def held_bytes(self) -> int:
        return sum(gate.held_bytes for gate in self.by_topic.values())

    def add(self, topic: str, publisher: LazyPublisher, fault: Fault) -> None:
        gate = self.by_topic.get(topic) or FaultGate(self, publisher)
        gate.faults += (fault,)
        self.by_topic, publisher.gate = {**self.by_topic, topic: gate}, gate.offer

    def on_new_publisher(self, topic: str, publisher: LazyPublisher) -> None:
        if gate := self.by_topic.get(topic):
            gate.publisher, publisher.gate = publisher, gate.offer

    def on_closed_publisher(self, topic: str) -> None:
        if gate := self.by_topic.get(topic):
            gate.discard_held() if self.outlast_publishers else self._remove(topic)

    def _remove(self, topic: str) -> None:
        gate = self.by_topic[topic]
        self.by_topic = {name: other for name, other in self.by_topic.items() if other is not gate}
        gate.faults, gate.publisher.gate = (), None
        gate.discard_held()

    def clear(self) -> None:
        """End all faults, and discard the delayed samples."""
        for topic in self.by_topic:
            self._remove(topic)

    def on_tick(self, stamp_ns: int) -> None:
        """Begin to send the samples that are due. Call this before any sample of the tick is published."""
        self.now_ns = stamp_ns
        for topic, gate in self.by_topic.items():
            if not gate.forget_old_faults(stamp_ns):
                self._remove(topic)
            elif gate.has_due(stamp_ns):
                self._sender = self._sender or Worker("delayed samples", self._fail)
                self._sender.post_once(gate.release)
                self._sending = self._sender.submit(lambda: None)

    def await_released(self) -> None:
        """Return when the delayed samples that are due have been sent."""
        if (sending := self._sending) is not None:
            self._sending = None
            concurrent.futures.wait([sending], _RELEASE_WAIT_S)

    def close(self) -> None:
        if self._sender is not None:
            self._sender.close()
