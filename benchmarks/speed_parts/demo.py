"""The demo's speed as a share of real time, and the CPU time of each of its processes."""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time

import carla
import psutil
import view
from table import show

from carla_air_ros import child_process

SETTLE_S = 2.0
# By a word of the command line. The demo's own process also serves the browser view.
PROCESSES = {"sandbox": "sandbox", "bridge": "bridge", "demo": "demo and view"}
OTHERS = "Traffic Manager and goals"
RUNS = {"demo": (), "demo --rates": ("--rates",)}


@contextlib.contextmanager
def running(*arguments):
    """Start the demo, as if in a terminal. Gives its process and the address of its view."""
    with tempfile.TemporaryDirectory() as folder:
        demo = child_process.start_module(
            *("carla_air_ros", "demo", f"--output={folder}/demo.png", *arguments),
            environment={"FORCE_COLOR": "1", "COLUMNS": "160", "LINES": "50"},
            ends_with_parent=True,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            urls = (found[1] for line in demo.stdout if (found := re.search(r"Open (http\S+)", line)))
            if (url := next(urls, None)) is None:
                raise SystemExit("the demo has ended without a browser view")
            threading.Thread(target=view.discard, args=(demo.stdout,), daemon=True).start()
            yield psutil.Process(demo.pid), url
        finally:
            child_process.stop(demo, 60)


def world_of(demo):
    (bridge,) = (child for child in demo.children() if "bridge" in child.cmdline())
    port = next(word.removeprefix("port:=") for word in bridge.cmdline() if word.startswith("port:="))
    return carla.Client("127.0.0.1", int(port), 1).get_world()


def cpu_seconds(demo):
    seconds = dict.fromkeys([*PROCESSES.values(), OTHERS], 0.0)
    for process in (demo, *demo.children(recursive=True)):
        name = next((PROCESSES[word] for word in process.cmdline() if word in PROCESSES), OTHERS)
        seconds[name] += sum(process.cpu_times()[:2])
    return seconds.values()


def figures(demo, world, seconds):
    """Simulated time over wall time, and then the CPU milliseconds per tick of each kind of process."""
    marks = []
    for wait_s in (seconds, 0):
        stamp = world.wait_for_tick().timestamp
        marks.append((stamp.platform_timestamp, stamp.elapsed_seconds, stamp.frame, *cpu_seconds(demo)))
        time.sleep(wait_s)
    wall_s, simulated_s, ticks, *cpu_s = (end - start for start, end in zip(*marks, strict=True))
    return simulated_s / wall_s, *(1000 * spent_s / ticks for spent_s in cpu_s)


def keep_to_one_core(demo):
    core = {min(os.sched_getaffinity(0))}
    for process in (demo, *demo.children(recursive=True)):
        for thread in process.threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, core)


def show_row(name, demo, world, options):
    time.sleep(0 if options.brief else SETTLE_S)
    rounds = [figures(demo, world, options.seconds) for _ in range(options.rounds)]
    show(name, *map(statistics.median, zip(*rounds, strict=True)))


def run(options):
    heads = ("CPU ms per tick: sandbox", "bridge", PROCESSES["demo"], OTHERS)
    show("run", "times real time", *heads, heading=True)
    for name, arguments in list(RUNS.items())[: 1 if options.brief else None]:
        with running(*arguments) as (demo, url):
            world = world_of(demo)
            show_row(name, demo, world, options)
            with view.watching(url):
                show_row(f"{name}, with a page open", demo, world, options)
                keep_to_one_core(demo)  # which stands in for a machine that is half as fast
                show_row(f"{name}, with a page open, on one core", demo, world, options)
