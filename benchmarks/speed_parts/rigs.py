"""The ground node's CPU time, latency and highest tick rate, beside the floor and another bridge."""

import math
import statistics
from dataclasses import replace

import loads
import measure
from table import show

RIGS = {  # and the most CPU time that each may take, in floors
    "default rig": (loads.default_rig(), 1.5),
    "8 cameras at 720p": (loads.eight_cameras(), 1.15),
    "default rig, 200 moving cars": (loads.default_rig(cars=200), 2.0),
}
SLOWER = 0.9


def lossless_rate(load, seconds, floor=""):
    """Unpaced, and then slower until the reader gets every message."""
    result = measure.run(load, seconds, math.inf, floor)
    while result.lost > 0 and result.ticks_per_s > 2:
        result = measure.run(load, seconds, min(SLOWER, 1 - result.lost) * result.ticks_per_s, floor)
    return result.ticks_per_s


def run(options):
    """Gives each rig's CPU time, that of its floor, and its target."""
    bars, others = {}, {}
    heads = ("rig", "CPU ms per tick", "through rclpy", "through rcl", "ratio to the floor", "target", "lost")
    delays = ("delay ms, median", "99th")
    show(*heads, *delays, "peak MB", "most ticks/s", "the floor's", "CPU ms for clock and TF", heading=True)
    for name, (load, target) in list(RIGS.items())[: 1 if options.brief else None]:
        own, *floors = measure.in_turn(options, (load, ""), *((load, way) for way in measure.WAYS))
        costs, further = [floor.cpu_ms for floor in floors], ("-", "-", "-")
        bars[name] = own.cpu_ms, min(costs), target * min(costs)
        if options.beside:
            others[name] = own, measure.run(replace(load, other_bridge=options.beside), 2 * options.seconds)
        if not options.brief:
            seconds, ways = options.seconds / 2, ("", measure.WAYS[costs.index(min(costs))])
            rates = [[lossless_rate(load, seconds, way) for way in ways] for _ in range(options.rounds)]
            idle = measure.run(replace(load, topics=loads.CLOCK_AND_TF), seconds)
            further = *map(statistics.median, zip(*rates, strict=True)), idle.cpu_ms
        figures = own.cpu_ms, *costs, own.cpu_ms / min(costs), str(target), f"{own.lost:.1%}"
        show(name, *figures, own.delay_ms(50), own.delay_ms(99), round(own.peak_mb), *further)
    if others:
        show("the other bridge", "CPU ms per tick", "times ours", "ticks/s", "lost", *delays, heading=True)
    for name, (own, other) in others.items():
        figures = other.cpu_ms, other.cpu_ms / own.cpu_ms, other.ticks_per_s, f"{other.lost:.1%}"
        show(name, *figures, other.delay_ms(50), other.delay_ms(99))
    return bars
