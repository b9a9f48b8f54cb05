"""One recording: the warm-up, the ticks, and what came of them."""

import contextlib
import math
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from carla_air_ros.client import DISCOVERY_S, TIMEOUT_S, Simulation
from carla_air_ros.errors import BridgeError
from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.tools.record.aligner import CLOCK_DEPTH, Aligner
from carla_air_ros.tools.record.attributes import attributes_of
from carla_air_ros.tools.record.label_sources import label_sources
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.progress import ProgressLine
from carla_air_ros.tools.record.rows import WHOLE_TICK, Row
from carla_air_ros.tools.record.statistics import Statistics
from carla_air_ros.tools.record.streams import LIGHTS, LONGEST_DELAY_NS, MARKERS, OBJECTS, discover
from carla_air_ros.tools.record.thinning import Thinner, best_start
from carla_air_ros.tools.record.views import source_topics

# A stream that is silent for both of these is not waited for. AirSim's GPS takes 1.2 s to begin.
WARM_UP_SIMULATED_S, WARM_UP_WALL_S = 3.0, 10.0
# The longest period of a stream that the start waits for, and the longest delay that the end does.
LONGEST_PERIOD_S = LONGEST_DELAY_NS / 1e9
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
        """Called at every tick, kept or not, before it is written. A command acts on the next tick."""

    def summary(self) -> list[str]:
        return []


class Recorder:
    """Runs one recording. If it may and can, it holds the world and makes each tick itself."""

    aligner: Aligner

    def __init__(self, simulation: Simulation, may_step: bool, every: int = 1) -> None:
        self.simulation, self._node, self.every = simulation, simulation.node, every
        self._resources = contextlib.ExitStack()
        self.is_stepping = may_step and simulation.can_step
        self.statistics = Statistics()
        self._stopped_at = math.inf
        self._stamp_ns, self._asked_at = 0, 0.0
        if self.is_stepping:
            simulation.hold()
        simulation.protect_spawned()

    def labels_by_default(self, output: Output) -> bool:
        """The cameras for labels would slow a world that does not wait, and would swell a bag."""
        return self.is_stepping and not output.is_bag

    def subscribe(self, sensors: str | None, labels: bool = False) -> None:
        """Find and subscribe to the streams. `sensors` is a pattern of sensor topics, or None for all."""
        for name in ("objects", "markers", "traffic_lights"):
            self.simulation.world.require_sensor(f"sensor.pseudo.{name}", name)
        objects = self.simulation.describe()["objects"]
        for car in (name for name, entry in objects.items() if "autopilot" in entry):
            self.simulation.car(car, sensors=()).require_sensor("sensor.pseudo.odom", "odometry")
        self._views = label_sources(self.simulation, sensors, self.is_stepping) if labels else None
        self.streams = discover(self.simulation, sensors, source_topics(self._views))
        self.simulation.exit_stack.callback(self._resources.close)
        self.aligner = Aligner(self._node, self.streams, self.is_stepping)
        self._resources.callback(self.aligner.close)
        self.statistics.streams = sum(stream.name.startswith("sensors/") for stream in self.streams)
        self._node.checks.append(self._check)
        self._resources.callback(self._node.checks.remove, self._check)

    def close(self) -> None:
        """End the subscriptions now, for a further recording. What was spawned lasts with the connection."""
        self._resources.close()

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

    def defects(self, output: Output, needs_labels: bool) -> list[str]:
        """What makes the finished recording a failed one: a lost sensor, or recorded ticks without boxes.

        With `needs_labels`, so does a sample without its labels. Otherwise that is only a gap.
        """
        gaps, ticks = self.statistics.gaps, self.statistics.ticks
        sensors = [s.topic for s in self.streams if s.name.startswith("sensors/")]
        silent = [topic for topic in self.aligner.silent_topics(LONGEST_PERIOD_S) if topic in sensors]
        if output.is_bag:  # its labels are the topics themselves, whose gaps include the lost ticks
            names = [OBJECTS, MARKERS, *(s.name for s in self.streams if s.is_context and s.kind == "Image")]
            lacking = {name: gaps.get(name, 0) - gaps.get(WHOLE_TICK, 0) for name in names}
        else:
            needed = "scene/" if needs_labels else "scene/boxes_"
            lacking = {name: count for name, count in gaps.items() if name.startswith(needed)}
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

    def _meet_slow_sensors(self, step_s: float) -> None:
        """Begin at a tick of the slow cameras and lidars. Only kept ticks have the 3D boxes for them."""
        slow = (
            s
            for s in self.streams
            if s.has_group and s.kind in ("Image", "PointCloud2") and s.is_slow(step_s)
        )
        latest = {stream: self.aligner.latest_raw(stream.topic) for stream in slow}
        ages_s = {s: (self._stamp_ns - ns) / 1e9 + step_s for s, (ns, raw) in latest.items() if raw}
        skipped, missed = best_start(self.every, step_s, ages_s)
        self.catch_up(skipped)
        if missed:
            print(
                f"record: {', '.join(s.name for s in missed)} will sample only between the kept ticks, so "
                "`export` cannot write them as nuScenes or OPV2V. Let these sensors sample at every tick",
                file=sys.stderr,
            )

    def record(
        self, output: Output, ticks: int | None, hooks: list[RecordingHook], attributes: dict[str, Any]
    ) -> None:
        """Record until that many ticks are written, a hook is done, or a signal comes."""
        self._warm_up()
        for hook in hooks:
            attributes = {**attributes, **hook.prepare(self)}
        own = {"was_stepped": self.is_stepping, "every": self.every}
        attributes = {**attributes_of(self.simulation, self.streams), **own, **attributes}
        if self._views is not None:
            attributes["label_sources"] = [view._asdict() for view in self._views]
        self.catch_up(0)
        step_s = self.simulation.step_s or self.aligner.step_ns / 1e9
        if self.every > 1:
            self._meet_slow_sensors(step_s)
        self._thinner = Thinner(self.every, self.streams, step_s, source_topics(self._views))
        start = time.monotonic()
        try:
            with self._stopping_between_ticks(), output.open(self.streams, attributes, self.statistics.times):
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
                    row.is_kept = self._thinner.keeps(row.tick_id)
                    try:
                        for hook in hooks if row.tick_id is not None else ():
                            hook.on_row(row, self)
                    finally:  # the aligner counts on it
                        self._write(output, self._thinner.thin(row))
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
            self._write(output, self._thinner.thin(row))

    def _list_last_gaps(self, output: Output) -> None:
        if self.statistics.ticks:
            self._write(output, self._thinner.last_row(self._stamp_ns, self.aligner.last_gaps()))

    def _write(self, output: Output, row: Row) -> None:
        statistics = self.statistics
        with statistics.times.writing:
            output.write(row)
        statistics.ticks += row.tick_id is not None
        for gap in row.gaps:
            ticks = (gap.last_frame - gap.first_frame) // self.every + 1
            statistics.gaps[gap.stream] = statistics.gaps.get(gap.stream, 0) + ticks
