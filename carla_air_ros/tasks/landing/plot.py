"""`--plot`: both tracks from above, and the drone's height and error over time."""

from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure

from carla_air_ros.tasks.landing.flight import Outcome


def save(outcome: Outcome, title: str, file: BinaryIO) -> None:
    samples, start, touchdown = outcome.samples, outcome.start or outcome.samples[0], outcome.touchdown
    times_s = np.array([sample.stamp_ns - start.stamp_ns for sample in samples]) / 1e9
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    figure.suptitle(title)
    panes = figure.subplot_mosaic([["track", "height"], ["track", "error"]])
    track, height, error = panes["track"], panes["height"], panes["error"]

    track.plot(*np.transpose([s.pad.pose.position[:2] for s in samples]), "0.75", lw=6, label="pad")
    track.plot(*np.transpose([s.drone.pose.position[:2] for s in samples]), label="drone")
    track.set(xlabel="x, east (m)", ylabel="y, north (m)")
    track.set_aspect("equal", adjustable="datalim")
    height.plot(times_s, [sample.in_pad.position[2] for sample in samples])
    height.set(ylabel="above the pad (m)")
    error.plot(times_s, [sample.error_m for sample in samples])
    error.set_yscale("symlog", linthresh=0.1)
    error.set(xlabel="time since the approach began (s)", ylabel="off the pad's axis (m)", ylim=(0, None))
    error.yaxis.set_major_formatter("{x:g}")
    for mark, style, label in ((outcome.start, "C2o", "approach begins"), (touchdown, "C3X", "touchdown")):
        if mark is not None:
            time_s = (mark.stamp_ns - start.stamp_ns) / 1e9
            track.plot(*mark.drone.pose.position[:2], style, label=label)
            height.plot(time_s, mark.in_pad.position[2], style)
            error.plot(time_s, mark.error_m, style)
    track.legend()
    for pane in panes.values():
        pane.grid(alpha=0.3)
    figure.savefig(file, format="png", dpi=90)
