"""The ground node's CPU time, latency and highest tick rate, beside the floor."""

import math
from dataclasses import replace

import loads
import measure
from table import show

RIGS = {  # and the most CPU time that each may take, in floors
    "default rig": (loads.default_rig(), 1.5),
    "8 cameras at 720p": (loads.eight_cameras(), 1.15),
    "default rig, 200 moving cars": (loads.default_rig(cars=200), 2.0),
    "default rig, clock and TF": (loads.default_rig(topics=loads.CLOCK_AND_TF), 0.5),
    "8 cameras, clock and TF": (loads.eight_cameras(topics=loads.CLOCK_AND_TF), 0.5),
}


def lossless_rate(load, seconds, floor=""):
    """Unpaced, and then slower until the reader gets every message."""
    result = measure.run(load, seconds, math.inf, floor)
    while result.lost > 0 and result.ticks_per_s > 2:
        result = measure.run(load, seconds, 0.8 * result.ticks_per_s, floor)
    return result.ticks_per_s


def run(options):
    """Gives each rig's CPU time, that of its floor, and its target."""
    bars = {}
    heads = ("rig", "CPU ms per tick", "through rclpy", "through rcl", "ratio to the floor", "target", "lost")
    show(*heads, "delay ms, median", "99th", "peak MB", "most ticks/s", "the floor's", heading=True)
    for name, (load, target) in list(RIGS.items())[: 1 if options.brief else None]:
        bare = replace(load, topics=loads.EVERYTHING)
        own, *floors = measure.in_turn(options, (load, ""), *((bare, way) for way in measure.WAYS))
        costs = [floor.cpu_ms for floor in floors]
        bars[name], rates = (own.cpu_ms, min(costs), target * min(costs)), ("-", "-")
        if not options.brief:
            seconds = options.seconds / 2
            floor_rate = max(lossless_rate(bare, seconds, way) for way in measure.WAYS)
            rates = lossless_rate(load, seconds), floor_rate
        figures = own.cpu_ms, *costs, own.cpu_ms / min(costs), str(target), f"{own.lost:.1%}"
        show(name, *figures, own.delay_ms(50), own.delay_ms(99), round(own.peak_mb), *rates)
    return bars
