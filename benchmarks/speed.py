"""What the bridge costs, beside the floor: `scripts/isolated scripts/env python benchmarks/speed.py`."""

import argparse
import importlib
import os
import platform
import statistics
from pathlib import Path

import carla
import loads
import measure
import psutil
from matplotlib.figure import Figure
from table import show

PARTS = (
    *("rigs", "whole", "fleet", "steps", "parked", "demo", "first_picture"),
    *("aerial", "scaling", "stalled", "memory"),
)


def plot(rigs, curves, file):
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    grid = figure.add_gridspec(2, max(len(curves), 1), height_ratios=(3, 2))
    axes = figure.add_subplot(grid[0, :], ylabel="CPU ms per tick, at 20 ticks/s")
    for number, (label, colour) in enumerate((("bridge", "C0"), ("floor", "0.7"))):
        places = [index + 0.3 * number for index in range(len(rigs))]
        bars = axes.bar(places, [values[number] for values in rigs.values()], 0.3, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f")
    places = range(len(rigs))
    axes.hlines(
        [v[2] for v in rigs.values()],
        [p - 0.15 for p in places],
        [p + 0.15 for p in places],
        "C3",
        label="target",
    )
    axes.set_xticks([place + 0.15 for place in places], list(rigs))
    axes.legend()
    for column, (name, (amounts, costs)) in enumerate(curves.items()):
        axes = figure.add_subplot(grid[1, column], xlabel=name, ylabel="CPU ms per tick")
        axes.plot(amounts, costs, "o-")
        axes.set(xlim=0, ylim=0)
    figure.savefig(file, dpi=80)


def attach(pids, port, seconds, rounds):
    """A bridge that someone else started, against a sandbox on this machine."""
    world = carla.Client("127.0.0.1", port, 1).get_world()
    results = [measure.watch(world, pids, loads.EVERYTHING, seconds) for _ in range(rounds)]
    show("CPU ms per tick", "ticks/s", "lost", "delay ms, median", "99th", "peak MB", heading=True)
    figures = [
        (r.cpu_ms, r.ticks_per_s, 100 * r.lost, r.delay_ms(50), r.delay_ms(99), r.peak_mb) for r in results
    ]
    cpu_ms, rate, lost, *others = (float(statistics.median(column)) for column in zip(*figures, strict=True))
    show(cpu_ms, rate, f"{lost:.1f}%", *others)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--seconds", type=float, default=4.0, help="of each run (4)")
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of each rig, of which the median counts (3)"
    )
    parser.add_argument(
        "--brief", action="store_true", help="the shortest run of each part, to see that it works"
    )
    parser.add_argument("--plot", type=Path, default=Path("speed.png"), metavar="FILE.png")
    parser.add_argument(
        "--attach", type=int, nargs="+", metavar="PID", help="measure this running bridge instead"
    )
    parser.add_argument(
        "--beside",
        metavar="PROGRAM",
        help="measure another bridge on the same rigs; it is started as `PROGRAM CARLA_PORT RIG.json`",
    )
    parser.add_argument("--carla-port", type=int, default=2000, help="of the sandbox, with --attach")
    options = parser.parse_args()
    print(f"{psutil.cpu_count()} cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}")
    if options.attach:
        return attach(options.attach, options.carla_port, options.seconds, options.rounds)
    if options.brief:
        options.seconds, options.rounds = 1.0, 1
    found = {part: importlib.import_module(f"speed_parts.{part}").run(options) for part in options.only}
    if found.get("rigs") or found.get("scaling"):
        plot(found.get("rigs", {}), found.get("scaling", {}), options.plot)


if __name__ == "__main__":
    main()
