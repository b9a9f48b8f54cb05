"""Reads every topic of a bridge, to count its messages and keep the latest."""

import collections
import re
import time
from typing import Any, TypeVar

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rich.table import Table

from carla_air_ros.client import ClientNode, raw_stamp_ns
from carla_air_ros.client.node import MessageQueue
from carla_air_ros.ros.fields import find_type

WINDOW_S, LEAST_SPAN_S = 3.0, 0.3
IMAGES_KEPT, OTHERS_KEPT = 10, 100  # between two calls of `collect`
_IMAGE_QOS = QoSProfile(depth=IMAGES_KEPT, reliability=ReliabilityPolicy.BEST_EFFORT)
_WATCHED = re.compile(
    r"/(clock|tf|(carla|airsim_node)/(?!_|scene/|labels$).*(?<!/compressed)(?<!/camera_info))"
)
T = TypeVar("T")
Marks = collections.deque[tuple[float, T]]  # values of the last few seconds, each with its wall time


def _mark(marks: Marks[T], value: T) -> None:
    now = time.monotonic()
    marks.append((now, value))
    while len(marks) > 2 and marks[1][0] < now - WINDOW_S:
        marks.popleft()


class Monitor:
    """Subscribes to the bridge's streams as they appear, and keeps each one's count and last message.

    Only the clock has a callback. rclpy's executor goes through all subscriptions for each message, so the
    other messages wait in queues until `collect`.
    """

    def __init__(self, client_node: ClientNode) -> None:
        self._client_node, self._node = client_node, client_node.node
        self.types: dict[str, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self._latest: dict[str, bytes] = {}
        self._queues: dict[str, MessageQueue] = {}
        self._first_clock_ns, self._clock_heard_at = 0, time.monotonic()
        self._clocks: Marks[int] = collections.deque()
        self._past_counts: Marks[collections.Counter[str]] = collections.deque()

    @property
    def simulated_s(self) -> float:
        """The simulation time for which all topics have been read."""
        return (self._clocks[-1][1] - self._first_clock_ns) / 1e9 if self._first_clock_ns else 0.0

    @property
    def clock_silence_s(self) -> float:
        """The wall time since the last clock message, or since the start."""
        return time.monotonic() - self._clock_heard_at

    def discover(self, is_clock_enough: bool = False) -> None:
        for topic, (type_name, *_) in self._node.get_topic_names_and_types():
            if is_clock_enough and topic != "/clock":
                continue
            if topic in self.types or not _WATCHED.fullmatch(topic) or find_type(type_name) is None:
                continue
            for source in self._node.get_publishers_info_by_topic(topic)[:1]:
                is_stream = source.qos_profile.durability != DurabilityPolicy.TRANSIENT_LOCAL
                if is_stream and source.node_name != self._node.get_name():
                    self._subscribe(topic, type_name)

    def _subscribe(self, topic: str, type_name: str) -> None:
        self.types[topic], self._first_clock_ns = type_name, 0
        if topic == "/clock":
            self._client_node.subscribe(topic, type_name, self._on_clock, OTHERS_KEPT, raw=True)
        else:
            qos = _IMAGE_QOS if type_name.endswith("Image") else OTHERS_KEPT
            self._queues[topic] = self._client_node.queue(topic, type_name, qos)

    def _on_clock(self, raw: bytes) -> None:
        self._first_clock_ns = self._first_clock_ns or raw_stamp_ns(raw)
        self._clock_heard_at = time.monotonic()
        _mark(self._clocks, raw_stamp_ns(raw))
        self.counts["/clock"] += 1

    def collect(self) -> None:
        """Take the messages that have arrived. Call this about ten times per second."""
        for topic, queue in self._queues.items():
            if messages := queue.take():
                self._latest[topic] = messages[-1]
                self.counts[topic] += len(messages)

    def find(self, pattern: str, type_name: str) -> str | None:
        """The first topic of a type whose name matches, of those that have had a message."""
        matches = (t for t in sorted(self._latest) if re.fullmatch(pattern, t))
        return next((topic for topic in matches if self.types[topic].endswith(f"/{type_name}")), None)

    def latest(self, topic: str | None) -> Any:
        if topic is None or topic not in self._latest:
            return None
        return deserialize_message(self._latest[topic], find_type(self.types[topic]))

    def progress(self) -> str:
        """The simulation's time, and its speed over the last few seconds."""
        if not self._clocks:
            return "Simulated time: unknown until the first tick."
        (first_at, first_ns), (last_at, last_ns) = self._clocks[0], self._clocks[-1]
        line = f"Simulated time: {last_ns / 1e9:.0f} s."
        if self.clock_silence_s > WINDOW_S:
            return f"{line} The simulation stands still."
        if last_at - first_at < LEAST_SPAN_S:
            return line
        return f"{line} Speed: {(last_ns - first_ns) / 1e9 / (last_at - first_at):.2f} times real time."

    def table(self) -> Table:
        """Each topic's rate over the last few seconds."""
        _mark(self._past_counts, self.counts.copy())
        (then_at, then), (now_at, now) = self._past_counts[0], self._past_counts[-1]
        span_s = max(now_at - then_at, 1e-3)
        table = Table(caption=self.progress(), box=None, header_style="bold", padding=(0, 1, 0, 0))
        cells = [(topic, f"{(now[topic] - then[topic]) / span_s:.0f}") for topic in sorted(self.types)]
        half = (len(cells) + 1) // 2
        for _ in range(2):
            table.add_column("topic", overflow="fold")
            table.add_column("Hz", justify="right", style="cyan", min_width=3)
        for left, right in zip(cells[:half], [*cells[half:], ("", "")], strict=False):
            table.add_row(*left, *right)
        return table
