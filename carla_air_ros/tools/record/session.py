"""One recording: the warm-up, the ticks, and what came of them."""

import contextlib
import importlib.metadata
import math
import os
import platform
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from carla_air_ros.client.node import TIMEOUT_S
from carla_air_ros.client.sensors import Equipment
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.resources import config_file
from carla_air_ros.tools.record.aligner import CLOCK_DEPTH, Aligner
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.progress import Progress
from carla_air_ros.tools.record.reader import FORMAT, VERSION
from carla_air_ros.tools.record.streams import CLOCK, Row, describe, discover

# A stream that is silent for both of these is not waited for. AirSim's GPS takes 1.2 s to begin.
WARM_UP_SIMULATED_S, WARM_UP_WALL_S = 3.0, 10.0
# The longest period of a stream that the start waits for, and the longest delay that the end does.
PATIENCE_S = 1.0
POLL_S, WINDING_UP_S = 0.25, 5.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Director:
    """Something that acts on the world during a recording, or adds to it."""

    is_done = False

    def prepare(self, session: "Session") -> dict[str, Any]:
        """Once every stream has been heard. Gives further attributes of the file."""
        return {}

    def on_row(self, row: Row, session: "Session") -> None:
        """Before the row is written. What it sends acts on the next tick."""

    def summary(self) -> list[str]:
        return []


@dataclass
class Tally:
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


class Session:
    """If it may and can, it pauses the world and makes each tick itself."""

    aligner: Aligner

    def __init__(self, simulation: Simulation, may_step: bool) -> None:
        self.simulation, self._graph = simulation, simulation.graph
        self.is_stepping = may_step and simulation.can_step
        self.tally = Tally()
        self._stopped_at = math.inf
        self._stamp_ns = 0
        if self.is_stepping:
            simulation.pause()
        self.equipment = Equipment(simulation)

    def subscribe(self, sensors: str | None) -> None:
        """`sensors` is a pattern of the sensors' topics, or None for all."""
        for name in ("objects", "markers", "traffic_lights"):
            self.equipment.require(None, f"sensor.pseudo.{name}", name)
        objects = describe(self._graph)["objects"]
        for car in (name for name, entry in objects.items() if "autopilot" in entry):
            self.equipment.require(car, "sensor.pseudo.odom", "odometry")
        self.streams = discover(self._graph, objects, sensors)
        self.aligner = self.simulation.undo.enter_context(
            contextlib.closing(Aligner(self._graph, self.streams, self.is_stepping))
        )
        self.tally.streams = sum(stream.name.startswith("sensors/") for stream in self.streams)
        self._graph.checks.append(self._check)

    def _check(self) -> None:
        if time.monotonic() > self._stopped_at + WINDING_UP_S:
            self._stopped_at = math.inf
            raise KeyboardInterrupt
        if not self._graph.node.count_publishers(CLOCK):
            raise BridgeError("the bridge has gone")

    @contextlib.contextmanager
    def _stopping_between_ticks(self) -> Iterator[None]:
        """An exception at any line of a writer would leave half a row."""

        def stop(*_: object) -> None:
            if not self.tally.was_interrupted:
                self.tally.was_interrupted, self._stopped_at = True, time.monotonic()

        handlers = {number: signal.signal(number, stop) for number in _SIGNALS}
        try:
            with contextlib.suppress(KeyboardInterrupt):
                yield
        finally:
            self._stopped_at = math.inf
            for number, handler in handlers.items():
                signal.signal(number, stop if self.tally.was_interrupted else handler)

    def _next_row(self, is_recorded: bool, longest_s: float = POLL_S) -> Row | None:
        if self.is_stepping and not self.aligner.is_behind:
            self.simulation.step()
        if (row := self.aligner.next_row(longest_s, is_recorded)) is not None:
            if row.stamp_ns < self._stamp_ns:
                raise BridgeError("the clock went back: the simulator has begun a new episode")
            self._stamp_ns = row.stamp_ns
        return row

    def skip(self) -> Row:
        """Let a tick pass before the recording begins."""
        hint_at = time.monotonic() + WINDING_UP_S
        while (row := self._next_row(is_recorded=False)) is None:
            if time.monotonic() > hint_at:
                hint_at = math.inf
                print("record: waiting for the world to tick", file=sys.stderr, flush=True)
        return row

    def catch_up(self, ticks: int) -> None:
        """Let the ticks that are waiting pass, and then some more."""
        for _ in range(CLOCK_DEPTH + 1):
            if self.aligner.is_behind:
                self.skip()
        for _ in range(ticks):
            self.skip()

    def _warm_up(self) -> None:
        """The bridge runs a sensor only once it has discovered a reader."""
        first_ns, start = self.skip().stamp_ns, time.monotonic()
        while silent := self.aligner.unheard(PATIENCE_S):
            simulated_s = (self.skip().stamp_ns - first_ns) / 1e9
            if simulated_s > WARM_UP_SIMULATED_S and time.monotonic() > start + WARM_UP_WALL_S:
                return print(f"record: starting without a word from {', '.join(silent)}", file=sys.stderr)

    def _attributes(self) -> dict[str, Any]:
        description = describe(self._graph)
        return {
            **{"format": FORMAT, "format_version": VERSION, "was_stepped": self.is_stepping},
            **{"map": description["map"], "weather": description["weather"], "rig": description["objects"]},
            "seed": self.simulation.parameter("seed"),
            "versions": _versions(description["server"]),
        }

    def record(
        self, output: Output, ticks: int | None, directors: list[Director], attributes: dict[str, Any]
    ) -> None:
        """Until that many ticks are written, a director is done, or a signal comes."""
        self._warm_up()
        for director in directors:
            attributes = {**attributes, **director.prepare(self)}
        attributes = {**self._attributes(), **attributes}
        self.catch_up(0)
        start = time.monotonic()
        try:
            with self._stopping_between_ticks(), output.open(self.streams, attributes):
                try:
                    self._record(output, ticks, directors)
                except (BridgeError, KeyboardInterrupt):
                    self._list_last_gaps(output)
                    raise
                self._list_last_gaps(output)
        finally:
            self.tally.wall_s = time.monotonic() - start

    def _record(self, output: Output, ticks: int | None, directors: list[Director]) -> None:
        tally = self.tally
        with contextlib.closing(Progress(ticks)) as progress:
            while not (tally.ticks == ticks or tally.was_interrupted or any(d.is_done for d in directors)):
                if (row := self._next_row(True, TIMEOUT_S if self.is_stepping else POLL_S)) is not None:
                    try:
                        for director in directors if row.frame is not None else ():
                            director.on_row(row, self)
                    finally:  # the aligner counts on it
                        self._write(output, row)
                progress.show(tally.ticks, sum(tally.gaps.values()), output.size_bytes)
        end_ns = self._stamp_ns + PATIENCE_S * 1e9
        while tally.ticks and self.aligner.expects_late_samples and self._stamp_ns < end_ns:
            if (row := self._next_row(False, PATIENCE_S)) is None:
                break
            self._write(output, row)

    def _list_last_gaps(self, output: Output) -> None:
        if self.tally.ticks:
            self._write(output, Row(None, self._stamp_ns, gaps=self.aligner.last_gaps()))

    def _write(self, output: Output, row: Row) -> None:
        tally, start, cpu_start = self.tally, time.perf_counter(), time.thread_time()
        output.write(row)
        spent_s = time.perf_counter() - start
        tally.writing_s += spent_s
        tally.writing_cpu_s += time.thread_time() - cpu_start
        tally.slowest_write_s = max(tally.slowest_write_s, spent_s)
        tally.ticks += row.frame is not None
        for gap in row.gaps:
            tally.gaps[gap.stream] = tally.gaps.get(gap.stream, 0) + gap.last_frame - gap.first_frame + 1
