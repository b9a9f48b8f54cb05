"""A reliable subscriber to everything is suspended, and another reads the clock and TF."""

from dataclasses import replace

import loads
import measure
from table import show

RIGS = {"default rig": loads.default_rig(verb="bridge"), "8 cameras at 720p": loads.eight_cameras()}


def run(options):
    show("rig with a stalled subscriber", "ticks/s", "peak MB", heading=True)
    for name, load in list(RIGS.items())[: 1 if options.brief else None]:
        load = replace(load, topics=loads.CLOCK_AND_TF, stalled_topics=loads.EVERYTHING)
        result = measure.run(load, options.rounds * options.seconds)
        show(name, result.ticks_per_s, round(result.peak_mb))
