"""A few seconds of messages, reduced to what the checks need."""

import collections
import functools
import math
import struct
from typing import Any, NamedTuple

import numpy as np
from rclpy.serialization import deserialize_message

from carla_air_ros.ros.fields import find_type
from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.poses import PoseHistory, Tree, in_time_order

RAW_MESSAGES_KEPT = 4  # images or clouds of a topic in a window


class Series(NamedTuple):
    """The stamps and numbers of one topic's messages.

    `rows` begin with the stamp and the clock at receipt; `_numbers` gives the rest.
    """

    type_name: str
    frame: str
    child_frame: str
    rows: list[tuple[float, ...]]

    @property
    def table(self) -> np.ndarray:
        """The stamp and the numbers, in time order."""
        return np.delete(in_time_order(self.rows), 1, axis=1)

    @property
    def stamps_s(self) -> np.ndarray:
        """In the order of receipt."""
        return np.array([row[0] for row in self.rows])


def seconds(time: Any) -> float:
    return time.sec + time.nanosec / 1e9


def _xyz(*vectors: Any) -> tuple[float, ...]:
    return tuple(getattr(v, axis) for v in vectors for axis in ("xyzw" if hasattr(v, "w") else "xyz"))


def _numbers(type_name: str, m: Any) -> tuple[float, ...]:
    if type_name == topics.ODOMETRY:
        return _xyz(
            m.pose.pose.position, m.pose.pose.orientation, m.twist.twist.linear, m.twist.twist.angular
        )
    if type_name == topics.IMU:
        variance, has_attitude = m.linear_acceleration_covariance[::4].sum(), m.orientation_covariance[0] >= 0
        return (*_xyz(m.linear_acceleration, m.orientation), variance, has_attitude)
    if type_name == topics.FIX:
        return (m.latitude, m.longitude, m.altitude, m.position_covariance[::4].sum(), m.status.status)
    return (seconds(m.time_ref),)


def _header(raw: bytes) -> tuple[float, str]:
    """Read in place, which spares a large message its copy."""
    whole, nanoseconds, length = struct.unpack_from("<iII" if raw[1] & 1 else ">iII", raw, 4)
    if not 0 < length <= len(raw) - 16:
        raise ValueError("no header")
    return whole + nanoseconds / 1e9, raw[16 : 15 + length].decode()


def decoded(type_name: str, raw: bytes) -> Any:
    return deserialize_message(raw, find_type(type_name))


class Window:
    """The messages of a few seconds, reduced to what the checks need."""

    def __init__(self) -> None:
        self.size = 0
        self.clock_s: list[float] = []
        self.series: dict[str, Series] = {}
        self.moving: dict[tuple[str, str], list[tuple[float, ...]]] = collections.defaultdict(list)
        self.fixed: dict[str, PoseHistory] = {}
        self.raw_messages: dict[str, collections.deque[Any]] = {}

    def add_transforms(self, topic: str, message: Any) -> None:
        for item in message.transforms:
            row = (seconds(item.header.stamp), *_xyz(item.transform.translation, item.transform.rotation))
            if topics.is_static(topic):
                self.fixed[item.child_frame_id] = PoseHistory(item.header.frame_id, [row], is_fixed=True)
            else:
                self.moving[item.header.frame_id, item.child_frame_id].append(row)
        self.size += len(message.transforms)

    def add_stamped(self, topic: str, type_name: str, raw: bytes, clock_s: float) -> None:
        (stamp_s, frame), child_frame = _header(raw), ""
        numbers: tuple[float, ...] = ()
        if type_name in (topics.ODOMETRY, topics.IMU, topics.FIX, topics.TIME_REFERENCE):
            message = decoded(type_name, raw)
            numbers, child_frame = _numbers(type_name, message), getattr(message, "child_frame_id", "")
        elif type_name in (topics.IMAGE, topics.CLOUD, topics.CAMERA_INFO):
            self.raw_messages.setdefault(topic, collections.deque(maxlen=RAW_MESSAGES_KEPT)).append(raw)
        # A topic whose frame changes is two series, so that both frames are examined.
        if topic in self.series and self.series[topic][1:3] != (frame, child_frame):
            topic = f"{topic} (in {frame})"
        series = self.series.setdefault(topic, Series(type_name, frame, child_frame, []))
        series.rows.append((stamp_s, clock_s, *numbers))
        self.size += 1


class WindowView:
    """A window together with its neighbours, which supply the poses and ticks on either side of it."""

    def __init__(self, window: Window, around: list[Window], fixed: dict[str, PoseHistory]) -> None:
        self.window, self.fixed = window, fixed
        self.is_first, self.is_last = around[0] is window, around[-1] is window
        self.origin: tuple[float, float, float] | None = None
        self.slowed_after_s = math.inf
        self.undecodable: set[str] = set()
        self.clock_s = np.unique([time_s for part in around for time_s in part.clock_s])
        self.moving: dict[tuple[str, str], list[tuple[float, ...]]] = collections.defaultdict(list)
        self.around: dict[str, Series] = {}
        for part in around:
            for frame_pair, rows in part.moving.items():
                self.moving[frame_pair] += rows
            for topic, series in part.series.items():
                self.around.setdefault(topic, series._replace(rows=[])).rows.extend(series.rows)
        self.tree = Tree(
            {**fixed, **{child: PoseHistory(p, rows) for (p, child), rows in self.moving.items()}}
        )
        self._messages: dict[str, list[Any]] = {}

    def of_type(self, *type_names: str) -> dict[str, Series]:
        return {topic: s for topic, s in sorted(self.window.series.items()) if s.type_name in type_names}

    def messages(self, topic: str) -> list[Any]:
        """The last few of a topic of images, clouds or calibrations."""
        if topic not in self._messages:
            type_name = self.window.series[topic].type_name
            try:
                self._messages[topic] = [
                    decoded(type_name, raw) for raw in self.window.raw_messages.get(topic, ())
                ]
            except RuntimeError:
                self._messages[topic] = []
                self.undecodable.add(topic)
        return self._messages[topic]

    @functools.cached_property
    def odometries_in_root(self) -> dict[str, Series]:
        """By its child frame, each odometry that is given in a root."""
        odometries = (
            s for _, s in sorted(self.around.items(), reverse=True) if s.type_name == topics.ODOMETRY
        )
        return {s.child_frame: s for s in odometries if s.frame not in self.tree.histories}

    @functools.cached_property
    def world(self) -> Tree:
        """The tree with each vehicle where its odometry has it, whatever a localizer makes of it."""
        return Tree(
            {
                **self.tree.histories,
                **{child: PoseHistory(s.frame, s.table) for child, s in self.odometries_in_root.items()},
            }
        )

    def vehicle_of(self, frame: str) -> str | None:
        """The frame above this one that has odometry, or else the highest that moves."""
        chain, histories = self.world.chain(frame)[:-1], self.world.histories
        moving = [f for f in chain if f in self.odometries_in_root] or [
            f for f in chain[::-1] if not histories[f].is_fixed
        ]
        return moving[0] if moving else None
