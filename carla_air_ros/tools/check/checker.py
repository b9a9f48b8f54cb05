"""Feeds messages to the checks a window at a time, so that memory does not grow with the length of a bag."""

import math
import struct
from typing import Protocol

from carla_air_ros.ros.fields import find_type
from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.cameras import CameraInfoCheck, DepthCheck
from carla_air_ros.tools.check.clocks import ClockCheck, RateCheck, SkewCheck
from carla_air_ros.tools.check.frame_tree import TfCheck
from carla_air_ros.tools.check.motion import GnssCheck, GravityCheck, TwistCheck
from carla_air_ros.tools.check.poses import PoseHistory
from carla_air_ros.tools.check.qos import check_qos
from carla_air_ros.tools.check.results import FAIL, PASS, SKIP, Result, counted, listed
from carla_air_ros.tools.check.window import Window, WindowView, decoded, seconds

WINDOW_S, MOST_IN_WINDOW = 5.0, 30_000


class Check(Protocol):
    """One property of the data. It examines each window in turn, and then gives its results."""

    def examine(self, view: WindowView) -> None: ...

    def results(self) -> list[Result]: ...


class Checker:
    """Sorts messages into windows of time, and runs every check on each window.

    A source sets `topics`, and calls `add_message` with each message in the order of receipt.
    """

    def __init__(self) -> None:
        self.checks: list[Check] = [
            TfCheck(),
            ClockCheck(),
            SkewCheck(),
            RateCheck(),
            GravityCheck(),
            TwistCheck(),
            GnssCheck(),
        ]
        self.checks += [CameraInfoCheck(), DepthCheck()]
        self.topics: dict[str, topics.Topic] = {}
        self.is_live = False
        self.expected: set[str] = set()
        self.received: set[str] = set()
        self.clock_s = math.nan
        self.slowed_after_s = math.inf  # from then on, the check's own reading slows the simulator
        self._count = 0
        self._undecodable: set[str] = set()
        self._origin: tuple[float, float, float] | None = None
        self._fixed: dict[str, PoseHistory] = {}
        self._windows = [Window()]  # the last is being filled; those before the last two are examined

    def wants(self, topic: str) -> bool:
        type_name = self.topics[topic].type_name
        return type_name in topics.EXAMINED and find_type(type_name) is not None

    def add_message(self, topic: str, raw: bytes) -> None:
        type_name = self.topics[topic].type_name
        self.received.add(topic)
        self._count += 1
        try:
            message = (
                decoded(type_name, raw) if type_name in (topics.CLOCK, topics.TF, topics.ORIGIN) else None
            )
            if message is None:
                self._windows[-1].add_stamped(topic, type_name, raw, self.clock_s)
        except (RuntimeError, ValueError, IndexError, struct.error):
            self._undecodable.add(topic)
            return
        if message is None:
            pass
        elif type_name == topics.CLOCK:
            self._tick(seconds(message.clock))
        elif type_name == topics.TF:
            self._windows[-1].add_transforms(topic, message)
        else:
            self._origin = (message.latitude, message.longitude, message.altitude)
        if self._windows[-1].size >= MOST_IN_WINDOW:
            self._start_next_window()

    def _tick(self, clock_s: float) -> None:
        ticks_s = self._windows[-1].clock_s
        if ticks_s and clock_s < ticks_s[0] - WINDOW_S:  # a new episode, whose stamps must not mix with these
            self._examine_remaining_windows()
        elif ticks_s and clock_s >= ticks_s[0] + WINDOW_S:
            self._start_next_window()
        self._windows[-1].clock_s.append(clock_s)
        self._windows[-1].size += 1
        self.clock_s = clock_s

    def _examine(self, window: Window) -> None:
        for part in self._windows:
            self._fixed.update(part.fixed)
        view = WindowView(window, self._windows, self._fixed)
        view.origin, view.slowed_after_s = self._origin, self.slowed_after_s
        for check in self.checks:
            check.examine(view)
        self._undecodable |= view.undecodable
        window.raw_messages.clear()

    def _start_next_window(self) -> None:
        if len(self._windows) > 1:
            self._examine(self._windows[-2])
        self._windows = [*self._windows[-2:], Window()]

    def _examine_remaining_windows(self) -> None:
        self._start_next_window()
        self._windows.pop()
        self._examine(self._windows[-1])
        self._windows = [Window()]

    def _live_remedy(self) -> str:
        if any(topic.type_name == topics.CLOCK for topic in self.topics.values()):
            return (
                "The clock's topic exists, but is silent. Let the simulation play, and look at /diagnostics."
            )
        if any(name.endswith("/diagnostics") for name in self.topics):
            return "No node publishes the clock. If the bridge runs, /diagnostics says what it waits for."
        return "Start the bridge. If it runs, give check the same ROS_DOMAIN_ID, RMW and --namespace."

    def _of_messages(self) -> list[Result]:
        results = []
        if self._undecodable:
            text = f"{listed(self._undecodable)}: some messages are not of the topic's type"
            results.append(
                Result(FAIL, "messages", text, "Use the message packages that their publisher uses.")
            )
        elif self._count:
            results.append(
                Result(PASS, "messages", f"{self._count} on {counted(len(self.received), 'topic')}")
            )
        else:
            remedy = (
                self._live_remedy()
                if self.is_live
                else "Record a running bridge with `ros2 bag record -s mcap -a`, and check --namespace."
            )
            return [Result(FAIL, "messages", "there are none to examine", remedy)]
        if silent := self.expected - self.received:
            results.append(Result(SKIP, "messages", f"none came on {listed(silent)}"))
        types = {topic.type_name for topic in self.topics.values()} & topics.EXAMINED
        if unknown := [name for name in types if find_type(name) is None]:
            text = (
                f"cannot read {listed(unknown)}; `python -m carla_air_ros interfaces` builds what is missing"
            )
            results.append(Result(SKIP, "messages", text))
        return results

    def finish(self) -> list[Result]:
        self._examine_remaining_windows()
        results = [result for check in self.checks for result in check.results()] if self._count else []
        return [*self._of_messages(), *results, *check_qos(self.topics, self.is_live)]
