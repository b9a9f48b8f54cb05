"""Feeds messages to the facts a stretch at a time, so that memory does not grow with the length of a bag."""

import math
import struct
from typing import Protocol

from carla_air_ros.ros.fields import find_type
from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.cameras import Calibrations, DepthAgainstLidar
from carla_air_ros.tools.check.clocks import Clock, Rates, Skew
from carla_air_ros.tools.check.frame_tree import FrameTree
from carla_air_ros.tools.check.motion import Gnss, Gravity, Twist
from carla_air_ros.tools.check.poses import Track
from carla_air_ros.tools.check.qos import judge_qos
from carla_air_ros.tools.check.verdicts import FAIL, PASS, SKIP, Verdict, counted, listed
from carla_air_ros.tools.check.window import Stretch, View, decoded, seconds

STRETCH_S, MOST_IN_STRETCH = 5.0, 30_000


class Fact(Protocol):
    def examine(self, view: View) -> None: ...

    def verdicts(self) -> list[Verdict]: ...


class Examination:
    """A source sets `topics`, and calls `take` with each message in the order of receipt."""

    def __init__(self) -> None:
        self.facts: list[Fact] = [FrameTree(), Clock(), Skew(), Rates(), Gravity(), Twist(), Gnss()]
        self.facts += [Calibrations(), DepthAgainstLidar()]
        self.topics: dict[str, topics.Topic] = {}
        self.is_live = False
        self.expected: set[str] = set()
        self.heard: set[str] = set()
        self.clock_s = math.nan
        self.burdened_after_s = math.inf  # from then on, the check's own reading slows the simulator
        self._count = 0
        self._undecodable: set[str] = set()
        self._origin: tuple[float, float, float] | None = None
        self._fixed: dict[str, Track] = {}
        self._stretches = [Stretch()]  # the last is being filled; those before the last two are examined

    def wants(self, topic: str) -> bool:
        type_name = self.topics[topic].type_name
        return type_name in topics.EXAMINED and find_type(type_name) is not None

    def take(self, topic: str, raw: bytes) -> None:
        type_name = self.topics[topic].type_name
        self.heard.add(topic)
        self._count += 1
        try:
            message = (
                decoded(type_name, raw) if type_name in (topics.CLOCK, topics.TF, topics.ORIGIN) else None
            )
            if message is None:
                self._stretches[-1].add_stamped(topic, type_name, raw, self.clock_s)
        except (RuntimeError, ValueError, IndexError, struct.error):
            self._undecodable.add(topic)
            return
        if message is None:
            pass
        elif type_name == topics.CLOCK:
            self._tick(seconds(message.clock))
        elif type_name == topics.TF:
            self._stretches[-1].add_transforms(topic, message)
        else:
            self._origin = (message.latitude, message.longitude, message.altitude)
        if self._stretches[-1].size >= MOST_IN_STRETCH:
            self._turn()

    def _tick(self, clock_s: float) -> None:
        ticks_s = self._stretches[-1].clock_s
        if (
            ticks_s and clock_s < ticks_s[0] - STRETCH_S
        ):  # a new episode, whose stamps must not mix with these
            self._drain()
        elif ticks_s and clock_s >= ticks_s[0] + STRETCH_S:
            self._turn()
        self._stretches[-1].clock_s.append(clock_s)
        self._stretches[-1].size += 1
        self.clock_s = clock_s

    def _examine(self, stretch: Stretch) -> None:
        for part in self._stretches:
            self._fixed.update(part.fixed)
        view = View(stretch, self._stretches, self._fixed)
        view.origin, view.burdened_after_s = self._origin, self.burdened_after_s
        for fact in self.facts:
            fact.examine(view)
        self._undecodable |= view.undecodable
        stretch.whole.clear()

    def _turn(self) -> None:
        if len(self._stretches) > 1:
            self._examine(self._stretches[-2])
        self._stretches = [*self._stretches[-2:], Stretch()]

    def _drain(self) -> None:
        self._turn()
        self._stretches.pop()
        self._examine(self._stretches[-1])
        self._stretches = [Stretch()]

    def _of_messages(self) -> list[Verdict]:
        verdicts = []
        if self._undecodable:
            text = f"{listed(self._undecodable)}: some messages are not of the topic's type"
            verdicts.append(Verdict(FAIL, "messages", text, "Record again, with the same message packages."))
        elif self._count:
            verdicts.append(
                Verdict(PASS, "messages", f"{self._count} on {counted(len(self.heard), 'topic')}")
            )
        else:
            remedy = (
                "Start the bridge and let it play. Use its ROS_DOMAIN_ID, RMW and --namespace here."
                if self.is_live
                else "Record a running bridge with `ros2 bag record -s mcap -a`, and check --namespace."
            )
            return [Verdict(FAIL, "messages", "there are none to examine", remedy)]
        if silent := self.expected - self.heard:
            verdicts.append(Verdict(SKIP, "messages", f"none came on {listed(silent)}"))
        types = {topic.type_name for topic in self.topics.values()} & topics.EXAMINED
        if unknown := [name for name in types if find_type(name) is None]:
            text = (
                f"cannot read {listed(unknown)}; `python -m carla_air_ros interfaces` builds what is missing"
            )
            verdicts.append(Verdict(SKIP, "messages", text))
        return verdicts

    def finish(self) -> list[Verdict]:
        self._drain()
        verdicts = [verdict for fact in self.facts for verdict in fact.verdicts()] if self._count else []
        return [*self._of_messages(), *verdicts, *judge_qos(self.topics, self.is_live)]
