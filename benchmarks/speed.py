"""What the bridge costs, beside the floor: `scripts/isolated scripts/env python benchmarks/speed.py`."""

import argparse
import dataclasses
import math
import os
import platform
import statistics
from pathlib import Path

import carla
import loads
import measure
import psutil
from matplotlib.figure import Figure

PAPER = loads.cameras(6, "depth", "semantic_segmentation")
RIGS = {  # and the most CPU time that each may take, in floors
    "default rig": (loads.default_rig(), 2.5),
    "8 cameras at 720p": (PAPER, 1.3),
    "default rig, 200 more cars": (loads.default_rig(cars=200), 3.5),
    "default rig, clock and TF": (loads.default_rig(topics=loads.CLOCK_AND_TF), 0.5),
    "8 cameras, clock and TF": (dataclasses.replace(PAPER, topics=loads.CLOCK_AND_TF), 0.5),
}
SCALES = {
    "cameras at 720p": ((1, 2, 4, 8, 16), loads.cameras),
    "cars": ((10, 50, 200, 500), lambda count: loads.default_rig(cars=count)),
    "drones": ((1, 2, 5, 10), loads.drones),
    "times the lidar's points": ((1, 3, 10), loads.lidar),
}


def show(*cells, heading=False):
    texts = [
        f"{cell:.{2 if abs(cell) < 3 else 1}f}" if isinstance(cell, float) else str(cell) for cell in cells
    ]
    print("\n" * heading + f"| {' | '.join(texts)} |" + f"\n{'|---' * len(cells)}|" * heading, flush=True)


class Benchmark:
    """The parts of the benchmark. Each prints a table, and some keep figures for the plot."""

    def __init__(self, seconds, rounds, is_brief):
        self.seconds, self.rounds, self.is_brief = seconds, rounds, is_brief
        self.bars, self.curves = {}, {}

    def in_turn(self, *runs):
        """Each is a load and options. They take turns, so that a busy spell spoils none of them alone.

        Gives the run of median cost, with the loss of the worst.
        """
        rounds = [
            [measure.run(load, self.seconds, **options) for load, options in runs] for _ in range(self.rounds)
        ]
        return [
            dataclasses.replace(
                sorted(results, key=lambda r: r.cpu_ms)[len(results) // 2], lost=max(r.lost for r in results)
            )
            for results in zip(*rounds, strict=True)
        ]

    def lossless_rate(self, load, **options):
        """Unpaced, and then slower until the reader gets every message."""
        result = measure.run(load, self.seconds / 2, math.inf, **options)
        while result.lost > 0 and result.ticks_per_s > 2:
            result = measure.run(load, self.seconds / 2, 0.8 * result.ticks_per_s, **options)
        return result.ticks_per_s

    def rigs(self):
        heads = ("rig", "CPU ms per tick", "floor", "ratio", "target", "ratio to rcl's floor", "lost")
        delays = ("delay ms, median", "99th", "of images, median")
        show(*heads, *delays, "peak MB", "most ticks/s", "floor", heading=True)
        for name, (load, target) in list(RIGS.items())[: 1 if self.is_brief else None]:
            bare = dataclasses.replace(load, topics=loads.EVERYTHING)
            own, floor, rcl = self.in_turn((load, {}), (bare, {"floor": "rclpy"}), (bare, {"floor": "rcl"}))
            self.bars[name] = own.cpu_ms, floor.cpu_ms, target * floor.cpu_ms
            figures = (
                own.cpu_ms,
                floor.cpu_ms,
                own.cpu_ms / floor.cpu_ms,
                str(target),
                own.cpu_ms / rcl.cpu_ms,
            )
            delays = own.delay_ms(50), own.delay_ms(99), own.delay_ms(50, "/image")
            rates = "-", "-"
            if not self.is_brief:
                rates = round(self.lossless_rate(load)), round(self.lossless_rate(bare, floor="rclpy"))
            show(name, *figures, f"{own.lost:.1%}", *delays, round(own.peak_mb), *rates)

    def aerial(self):
        def read(image_type, topics, **changes):
            return loads.drones(1, image_type, topics=topics, **changes)

        idle, colour, depth, floor, rcl = self.in_turn(
            (read(0, "/clock"), {}),
            (read(0, "/clock|.*Scene"), {}),
            (read(1, "/clock|.*DepthPlanar"), {}),
            (read(0, ".*Scene"), {"floor": "rclpy"}),
            (read(0, ".*Scene"), {"floor": "rcl"}),
        )
        show("a drone's image at 720p", "CPU ms per image", "times the floor", heading=True)
        costs = {}
        for name, result, idle_ms in (
            ("floor", floor, 0),
            ("rcl's floor", rcl, 0),
            ("colour", colour, idle.cpu_ms),
            ("depth", depth, idle.cpu_ms),
        ):
            images_hz = next(rate for topic, rate in result.rates_hz.items() if "front_center" in topic)
            costs[name] = (result.cpu_ms - idle_ms) * result.ticks_per_s / images_hz
            show(name, costs[name], costs[name] / costs["floor"])
        show(
            "images delayed by",
            "images Hz",
            "odometry Hz",
            "IMU Hz",
            "lowest share of commanded speed",
            heading=True,
        )
        for delay_s in (0, 0.5):
            options = ("--repeat-frames", "--image-delay", delay_s)
            result = measure.run(
                read(0, loads.EVERYTHING, sandbox_options=options, commander="drone"), self.seconds
            )
            rates = (
                result.rates_hz[f"/airsim_node/SimpleFlight/{t}"]
                for t in ("front_center/Scene", "odometry", "imu/imu")
            )
            show(f"{delay_s} s", *rates, result.commands)

    def whole(self):
        """The default rig and the default drone, with everything read."""
        heads = ("nodes", "frames", "ticks/s", "CPU ms per tick: bridge", "sandbox", "reader")
        show(*heads, "odometry ms, median", "99th", "drone images Hz", "IMU Hz", "peak MB", heading=True)
        for nodes, verb in (("together", "bridge"), ("apart", "carla_node airsim_node")):
            for frames, options in (("repeated", ("--repeat-frames",)), ("rendered", ())):
                (r,) = self.in_turn((loads.default_rig(verb=verb, sandbox_options=options), {}))
                delays = (r.delay_ms(percentile, "ego_vehicle/odometry") for percentile in (50, 99))
                rates = (
                    r.rates_hz[f"/airsim_node/SimpleFlight/{topic}"]
                    for topic in ("front_center/Scene", "imu/imu")
                )
                show(
                    nodes,
                    frames,
                    r.ticks_per_s,
                    r.cpu_ms,
                    r.sandbox_cpu_ms,
                    r.reader_cpu_ms,
                    *delays,
                    *rates,
                    round(r.peak_mb),
                )
        result = measure.run(loads.default_rig(verb="bridge", commander="car"), 6 * self.seconds)
        print(f"\nCommands that acted on the next tick: {result.commands:.1%}. ", end="")
        print(f"Memory grew by {result.growth_mb:.1f} MB in {6 * self.seconds:g} s.")

    def stalled(self):
        """A reliable subscriber to everything is suspended, and another reads the clock and TF."""
        show("rig with a stalled subscriber", "ticks/s", "peak MB", heading=True)
        for name, load in (("default rig", loads.default_rig(verb="bridge")), ("8 cameras at 720p", PAPER)):
            load = dataclasses.replace(load, topics=loads.CLOCK_AND_TF, stalled_topics=loads.EVERYTHING)
            result = measure.run(load, 3 * self.seconds)
            show(name, result.ticks_per_s, round(result.peak_mb))

    def scaling(self):
        show("load", "amounts", "CPU ms per tick", "ticks/s", "most lost", heading=True)
        for name, (amounts, load_of) in SCALES.items():
            results = [measure.run(load_of(amount), self.seconds) for amount in amounts]
            self.curves[name] = amounts, [result.cpu_ms for result in results]
            columns = amounts, (f"{r.cpu_ms:.1f}" for r in results), (f"{r.ticks_per_s:.0f}" for r in results)
            show(
                name,
                *(", ".join(map(str, column)) for column in columns),
                f"{max(r.lost for r in results):.0%}",
            )

    def plot(self, file):
        figure = Figure(figsize=(12, 6.5), layout="constrained")
        grid = figure.add_gridspec(2, len(SCALES), height_ratios=(3, 2))
        axes = figure.add_subplot(grid[0, :], ylabel="CPU ms per tick, at 20 ticks/s")
        for number, (label, colour) in enumerate((("bridge", "C0"), ("floor", "0.7"))):
            places = [index + 0.3 * number for index in range(len(self.bars))]
            bars = axes.bar(
                places, [values[number] for values in self.bars.values()], 0.3, label=label, color=colour
            )
            axes.bar_label(bars, fmt="%.1f")
        places = range(len(self.bars))
        axes.hlines(
            [v[2] for v in self.bars.values()],
            [p - 0.15 for p in places],
            [p + 0.15 for p in places],
            "C3",
            label="target",
        )
        axes.set_xticks([place + 0.15 for place in places], list(self.bars))
        axes.legend()
        for column, (name, (amounts, costs)) in enumerate(self.curves.items()):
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
    parts = ("rigs", "aerial", "whole", "stalled", "scaling")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--seconds", type=float, default=4.0, help="of each run (4)")
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs of each rig, of which the median counts (3)"
    )
    parser.add_argument(
        "--brief", action="store_true", help="one short run of the first rig, to see that it works"
    )
    parser.add_argument("--plot", type=Path, default=Path("speed.png"), metavar="FILE.png")
    parser.add_argument(
        "--attach", type=int, nargs="+", metavar="PID", help="measure this running bridge instead"
    )
    parser.add_argument("--carla-port", type=int, default=2000, help="of the sandbox, with --attach")
    options = parser.parse_args()
    print(f"{psutil.cpu_count()} cores, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}")
    if options.attach:
        return attach(options.attach, options.carla_port, options.seconds, options.rounds)
    benchmark = (
        Benchmark(1.0, 1, True) if options.brief else Benchmark(options.seconds, options.rounds, False)
    )
    for part in parts[:1] if options.brief else options.only:
        getattr(benchmark, part)()
    if benchmark.bars or benchmark.curves:
        benchmark.plot(options.plot)


if __name__ == "__main__":
    main()
