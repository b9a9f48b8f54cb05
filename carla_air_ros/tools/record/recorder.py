"""One recording: the warm-up, the ticks, and what came of them."""

import contextlib
import importlib.metadata
import math
import os
import platform
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from carla_air_ros.client import DISCOVERY_S, TIMEOUT_S, Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.resources import config_file
from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.tools.record.aligner import CLOCK_DEPTH, Aligner
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.progress import ProgressLine
from carla_air_ros.tools.record.reader import FORMAT, VERSION
from carla_air_ros.tools.record.rows import WHOLE_TICK, Row
from carla_air_ros.tools.record.streams import LIGHTS, MARKERS, OBJECTS, discover

# A stream that is silent for both of these is not waited for. AirSim's GPS takes 1.2 s to begin.
WARM_UP_SIMULATED_S, WARM_UP_WALL_S = 3.0, 10.0
# The longest period of a stream that the start waits for, and the longest delay that the end does.
LONGEST_PERIOD_S = 1.0
POLL_S, STOP_TIMEOUT_S = 0.25, 5.0
ASK_PERIOD_S = 2.0
_WAITING = "record: waiting for the world to tick"
_LABEL_TOPICS = (OBJECTS, MARKERS, f"{LIGHTS}/status")


class RecordingHook:
    """Something that acts on the world during a recording, or adds to it."""

    is_done = False

    def prepare(self, recorder: "Recorder") -> dict[str, Any]:
        """Called once every stream has sent a message. Returns further attributes of the file."""
        return {}

    def on_row(self, row: Row, recorder: "Recorder") -> None:
        """Called before the row is written. A command that is sent here acts on the next tick."""

    def summary(self) -> list[str]:
        return []


@dataclass
class Statistics:
    """The counts and times of one recording."""

    ticks: int = 0
    streams: int = 0
    gaps: dict[str, int] = field(default_factory=dict)  # ticks, by stream
    writing_s: float = 0.0
    writing_cpu_s: float = 0.0
    slowest_write_s: float = 0.0
    wall_s: float = 0.0
    was_interrupted: bool = False


def _versions(server: str) -> dict[str, str]:
    versions = {"server": server, "python": platform.python_version(), "ros": os.getenv("ROS_DISTRO", "")}
    manifest = ElementTree.parse(config_file("").parent / "package.xml")  # a checkout has no other metadata
    versions["carla_air_ros"] = manifest.findtext("version", "")
    return versions | {name: importlib.metadata.version(name) for name in ("h5py", "mcap")}


class Recorder:
    """Runs one recording. If it may and can, it holds the world and makes each tick itself."""

    aligner: Aligner

    def __init__(self, simulation: Simulation, may_step: bool) -> None:
        self.simulation, self._node = simulation, simulation.node
        self.is_stepping = may_step and simulation.can_step
        self.statistics = Statistics()
        self._stopped_at = math.inf
        self._stamp_ns, self._asked_at = 0, 0.0
        if self.is_stepping:
            simulation.hold()
        simulation.protect_spawned()

    def subscribe(self, sensors: str | None) -> None:
        """Find and subscribe to the streams. `sensors` is a pattern of sensor topics, or None for all."""
        for name in ("objects", "markers", "traffic_lights"):
            self.simulation.world.require_sensor(f"sensor.pseudo.{name}", name)
        objects = self.simulation.describe()["objects"]
        for car in (name for name, entry in objects.items() if "autopilot" in entry):
            self.simulation.car(car, sensors=()).require_sensor("sensor.pseudo.odom", "odometry")
        self.streams = discover(self._node, objects, self.simulation.drone_names(), sensors)
        self.aligner = self.simulation.exit_stack.enter_context(
            contextlib.closing(Aligner(self._node, self.streams, self.is_stepping))
        )
        self.statistics.streams = sum(stream.name.startswith("sensors/") for stream in self.streams)
        self._node.checks.append(self._check)

    def _check(self) -> None:
        if time.monotonic() > self._stopped_at + STOP_TIMEOUT_S:
            self._stopped_at = math.inf
            raise KeyboardInterrupt
        self._node.require_bridge()

    def _require_own_sensors(self) -> None:
        """Raise if the bridge has restarted, or has given this client up. Any question reveals that."""
        self._asked_at = time.monotonic()
        self.simulation.protect_spawned()

    def _removed(self, topics: Iterable[str]) -> str:
        """A sentence about those of the topics that nothing publishes any more, or nothing."""
        node = self._node.node
        if not (gone := [t for t in topics if not node.count_publishers(node.resolve_topic_name(t))]):
            return ""
        # A bridge that is ending removes its sensors first.
        self._node.spin_until(lambda: self._node.require_bridge(), DISCOVERY_S)
        self._require_own_sensors()
        return f"the sensor of {', '.join(gone)} was removed during the recording"

    def defects(self, output: Output) -> list[str]:
        """What makes the finished recording a failed one: a lost sensor, or recorded ticks without labels."""
        gaps, ticks = self.statistics.gaps, self.statistics.ticks
        sensors = [s.topic for s in self.streams if s.name.startswith("sensors/")]
        silent = [topic for topic in self.aligner.silent_topics(LONGEST_PERIOD_S) if topic in sensors]
        if output.is_bag:  # its labels are the topics themselves, whose gaps include the lost ticks
            lacking = {name: gaps.get(name, 0) - gaps.get(WHOLE_TICK, 0) for name in (OBJECTS, MARKERS)}
        else:
            lacking = {name: count for name, count in gaps.items() if name.startswith("scene/")}
        found = [
            self._removed([*_LABEL_TOPICS, *sensors]),
            f"no message ever came on {', '.join(silent)}" if silent else "",
            *(f"{n:,} of its {ticks:,} ticks lack {name}" for name, n in lacking.items() if n > 0),
        ]
        return [text for text in found if text]

    @contextlib.contextmanager
    def _stopping_between_ticks(self) -> Iterator[None]:
        """Let a signal stop the recording only between ticks. An exception would leave half a row."""

        def stop(*_: object) -> None:
            if not self.statistics.was_interrupted:
                self.statistics.was_interrupted, self._stopped_at = True, time.monotonic()

        handlers = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
        try:
            with contextlib.suppress(KeyboardInterrupt):
                yield
        finally:
            self._stopped_at = math.inf
            for number, handler in handlers.items():
                signal.signal(number, stop if self.statistics.was_interrupted else handler)

    def _next_row(self, is_recorded: bool, longest_s: float = POLL_S) -> Row | None:
        if self.is_stepping and self.aligner.is_behind:
            self.simulation.hold()  # it raises if the waiting tick is another client's
        elif self.is_stepping:
            self.simulation.step()
        if (row := self.aligner.next_row(longest_s, is_recorded)) is not None:
            if row.stamp_ns < self._stamp_ns:
                raise BridgeError(
                    "the clock jumped back, as it does when the simulator restarts or loads a map"
                )
            self._stamp_ns = row.stamp_ns
        return row

    def skip(self) -> Row:
        """Let a tick pass before the recording begins."""
        hint_at = time.monotonic() + STOP_TIMEOUT_S
        while (row := self._next_row(is_recorded=False)) is None:
            if time.monotonic() > hint_at:
                hint_at = math.inf
                print(_WAITING, file=sys.stderr, flush=True)
        return row

    def catch_up(self, ticks: int) -> None:
        """Let the ticks that are waiting pass, and then some more."""
        for _ in range(CLOCK_DEPTH + 1):
            if self.aligner.is_behind:
                self.skip()
        for _ in range(ticks):
            self.skip()

    def _warm_up(self) -> None:
        """Wait for every stream, since the bridge runs a sensor only once it has discovered a reader."""
        first_ns, start = self.skip().stamp_ns, time.monotonic()
        while silent := self.aligner.silent_topics(LONGEST_PERIOD_S):
            simulated_s = (self.skip().stamp_ns - first_ns) / 1e9
            if simulated_s > WARM_UP_SIMULATED_S and time.monotonic() > start + WARM_UP_WALL_S:
                return print(
                    f"record: starting without any message from {', '.join(silent)}", file=sys.stderr
                )

    def _attributes(self) -> dict[str, Any]:
        description = self.simulation.describe()
        return {
            **{"format": FORMAT, "format_version": VERSION, "was_stepped": self.is_stepping},
            **{"map": description["map"], "weather": description["weather"], "rig": description["objects"]},
            "seed": self.simulation.parameter("seed"),
            "versions": _versions(description["server"]),
        }

    def record(
        self, output: Output, ticks: int | None, hooks: list[RecordingHook], attributes: dict[str, Any]
    ) -> None:
        """Record until that many ticks are written, a hook is done, or a signal comes."""
        self._warm_up()
        for hook in hooks:
            attributes = {**attributes, **hook.prepare(self)}
        attributes = {**self._attributes(), **attributes}
        self.catch_up(0)
        start = time.monotonic()
        try:
            with self._stopping_between_ticks(), output.open(self.streams, attributes):
                try:
                    self._record(output, ticks, hooks)
                except (BridgeError, KeyboardInterrupt):
                    self._list_last_gaps(output)
                    raise
                self._list_last_gaps(output)
        finally:
            self.statistics.wall_s = time.monotonic() - start

    def _record(self, output: Output, ticks: int | None, hooks: list[RecordingHook]) -> None:
        statistics, hint_at = self.statistics, math.inf
        with contextlib.closing(ProgressLine(ticks)) as progress:
            while not (
                statistics.ticks == ticks or statistics.was_interrupted or any(h.is_done for h in hooks)
            ):
                if (row := self._next_row(True, TIMEOUT_S if self.is_stepping else POLL_S)) is not None:
                    try:
                        for hook in hooks if row.tick_id is not None else ():
                            hook.on_row(row, self)
                    finally:  # the aligner counts on it
                        self._write(output, row)
                    if removed := self._removed(_LABEL_TOPICS):
                        raise BridgeError(f"{removed}, so further ticks would lack their labels")
                    if time.monotonic() > self._asked_at + ASK_PERIOD_S and not self.is_stepping:
                        self._require_own_sensors()
                    hint_at = time.monotonic() + STOP_TIMEOUT_S
                elif time.monotonic() > hint_at:
                    hint_at = math.inf
                    print(_WAITING, file=sys.stderr, flush=True)
                progress.show(statistics.ticks, sum(statistics.gaps.values()), output.size_bytes)
        end_ns = self._stamp_ns + LONGEST_PERIOD_S * 1e9
        while statistics.ticks and self.aligner.expects_late_samples and self._stamp_ns < end_ns:
            if (row := self._next_row(False, LONGEST_PERIOD_S)) is None:
                break
            self._write(output, row)

    def _list_last_gaps(self, output: Output) -> None:
        if self.statistics.ticks:
            self._write(output, Row(None, self._stamp_ns, gaps=self.aligner.last_gaps()))

    def _write(self, output: Output, row: Row) -> None:
        statistics, start, cpu_start = self.statistics, time.perf_counter(), time.thread_time()
        output.write(row)
        spent_s = time.perf_counter() - start
        statistics.writing_s += spent_s
        statistics.writing_cpu_s += time.thread_time() - cpu_start
        statistics.slowest_write_s = max(statistics.slowest_write_s, spent_s)
        statistics.ticks += row.tick_id is not None
        for gap in row.gaps:
            statistics.gaps[gap.stream] = (
                statistics.gaps.get(gap.stream, 0) + gap.last_frame - gap.first_frame + 1
            )
