"""What a recording has counted and timed, and the lines in which `record` says so."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from carla_air_ros.tools.record.rows import WHOLE_TICK


class Stopwatch:
    """Adds up the wall time and the thread's CPU time of its `with` blocks, which must not nest."""

    def __init__(self) -> None:
        self.wall_s = self.cpu_s = self.longest_s = 0.0

    def __enter__(self) -> None:
        self._start_s, self._cpu_start_s = time.perf_counter(), time.thread_time()

    def __exit__(self, *_: object) -> None:
        spent_s = time.perf_counter() - self._start_s
        self.wall_s, self.longest_s = self.wall_s + spent_s, max(self.longest_s, spent_s)
        self.cpu_s += time.thread_time() - self._cpu_start_s


@dataclass
class Times:
    """The time of writing. Labelling and compression are parts of it."""

    writing: Stopwatch = field(default_factory=Stopwatch)
    labelling: Stopwatch = field(default_factory=Stopwatch)
    compression: Stopwatch = field(default_factory=Stopwatch)


@dataclass
class Statistics:
    """The counts and times of one recording."""

    ticks: int = 0
    streams: int = 0
    gaps: dict[str, int] = field(default_factory=dict)  # ticks, by stream
    times: Times = field(default_factory=Times)
    wall_s: float = 0.0
    was_interrupted: bool = False

    def summary(self, path: Path, size_bytes: int) -> list[str]:
        gaps = ", ".join(f"{ticks:,} of {name}" for name, ticks in self.gaps.items() if name != WHOLE_TICK)
        lost = f"{self.gaps[WHOLE_TICK]:,} whole ticks" if WHOLE_TICK in self.gaps else ""
        writing, labelling, compression = self.times.writing, self.times.labelling, self.times.compression

        def mean(wall_s: float, cpu_s: float, what: str = "") -> str:
            return f"{1e3 * wall_s / self.ticks:.1f} ms{what} ({1e3 * cpu_s / self.ticks:.1f} ms of CPU)"

        rest_s = writing.wall_s - labelling.wall_s - compression.wall_s
        rest_cpu_s = writing.cpu_s - labelling.cpu_s - compression.cpu_s
        return [
            f"{path}: {self.ticks:,} ticks of {self.streams} sensor streams, "
            f"{size_bytes / 1e6:,.0f} MB, at {self.ticks / self.wall_s:.1f} ticks per second",
            f"writing a record took {mean(writing.wall_s, writing.cpu_s, ' on average')}, "
            f"and {1e3 * writing.longest_s:.0f} ms at most",
            f"missing, and listed as gaps: {', '.join(filter(None, [lost, gaps]))}"
            if self.gaps
            else "none missing",
            f"of the writing, labels took {mean(labelling.wall_s, labelling.cpu_s)}, "
            f"compression {mean(compression.wall_s, compression.cpu_s)}, "
            f"and the rest {mean(rest_s, rest_cpu_s)}"
            + (f"; so labels added {labelling.wall_s / rest_s:.0%}" if labelling.wall_s else ""),
        ]
