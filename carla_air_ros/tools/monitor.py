"""Reads every topic of a bridge, to count its messages and keep the latest."""

import collections
import re
import time
from typing import Any

from rclpy.qos import DurabilityPolicy, qos_profile_sensor_data
from rclpy.serialization import deserialize_message
from rich.table import Table

from carla_air_ros.client import ClientNode, raw_stamp_ns
from carla_air_ros.ros.fields import find_type, seconds_of

WINDOW_S = 3.0
_WATCHED = re.compile(
    r"/(clock|tf|(carla|airsim_node)/(?!_|scene/|labels$).*(?<!/compressed)(?<!/camera_info))"
)


class Monitor:
    """Subscribes to the bridge's streams as they appear, and keeps each one's count and last message."""

    def __init__(self, client_node: ClientNode) -> None:
        self._client_node, self._node = client_node, client_node.node
        self.types: dict[str, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self._latest: dict[str, bytes] = {}
        self._first_clock_ns, self._clock_heard_at = 0, time.monotonic()
        self._marks: collections.deque[tuple[float, float, collections.Counter[str]]] = collections.deque()

    @property
    def simulated_s(self) -> float:
        """The simulation time for which all topics have been read."""
        last = self._latest.get("/clock")
        return (raw_stamp_ns(last) - self._first_clock_ns) / 1e9 if last and self._first_clock_ns else 0.0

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
        def take(raw: bytes) -> None:
            if topic == "/clock":
                self._first_clock_ns = self._first_clock_ns or raw_stamp_ns(raw)
                self._clock_heard_at = time.monotonic()
            self._latest[topic] = raw
            self.counts[topic] += 1

        self.types[topic], self._first_clock_ns = type_name, 0
        qos = qos_profile_sensor_data if type_name.endswith("Image") else 50
        self._client_node.subscribe(topic, type_name, take, qos, raw=True)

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
        clock = self.latest("/clock")
        now = (time.monotonic(), seconds_of(clock.clock) if clock else 0.0, self.counts.copy())
        if self._marks and not self._marks[0][1]:  # from before the first clock
            self._marks.clear()
        self._marks.append(now)
        while len(self._marks) > 2 and self._marks[1][0] < now[0] - WINDOW_S:
            self._marks.popleft()
        then = self._marks[0]
        span_s = max(now[0] - then[0], 1e-3)
        if clock and self.clock_silence_s > WINDOW_S:
            return f"Simulated time: {now[1]:.0f} s. The simulation stands still."
        return f"Simulated time: {now[1]:.0f} s. Speed: {(now[1] - then[1]) / span_s:.2f} times real time."

    def table(self) -> Table:
        """Each topic's rate over the last few seconds."""
        caption = self.progress()
        then, now = self._marks[0], self._marks[-1]
        span_s = max(now[0] - then[0], 1e-3)
        table = Table(caption=caption, box=None, header_style="bold", padding=(0, 1, 0, 0))
        cells = [(topic, f"{(now[2][topic] - then[2][topic]) / span_s:.0f}") for topic in sorted(self.types)]
        half = (len(cells) + 1) // 2
        for _ in range(2):
            table.add_column("topic", overflow="fold")
            table.add_column("Hz", justify="right", style="cyan", min_width=3)
        for left, right in zip(cells[:half], [*cells[half:], ("", "")], strict=False):
            table.add_row(*left, *right)
        return table
