"""What the checks of `export` share. They read the recordings themselves, and use none of its code."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # a verifier's environment lacks the package
from carla_air_ros.tools.record import Dataset

# The recorder counts a point up to 5 cm outside a box, but not in the lowest 6 cm, where the road is.
MARGIN_M, CLEARANCE_M = 0.05, 0.06


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("recordings", type=Path, help="the folder of the recordings, which have format 2")
    result.add_argument("export", type=Path, help="the folder of their export")
    return result


class Recordings:
    """The recordings of an export, by the names that their episodes have in it."""

    def __init__(self, options):
        episodes = json.loads((options.export / "export.json").read_text())["episodes"]
        self._paths = {episode["name"]: options.recordings / episode["file"] for episode in episodes}
        self._name = self.dataset = None

    def tick(self, episode, frame):
        if episode != self._name:
            self._name, self._frame = episode, None
            with Dataset(self._paths[episode]) as whole:
                streams = [name for name in whole.streams if name.startswith("scene/labels_")]
            self.dataset = Dataset(self._paths[episode], streams)
        if frame != self._frame:
            self._frame, self._tick = frame, self.dataset[self.dataset.frames.tolist().index(frame)]
        return self._tick


def points_inside(points_in_box, halves):
    """How many points [3, n], in a box's own axes, the recorder's rule gives to that box."""
    is_near = (np.abs(points_in_box) <= np.reshape(halves, (3, 1)) + MARGIN_M).all(axis=0)
    return int((is_near & (points_in_box[2] >= CLEARANCE_M - halves[2])).sum())


def overhang_px(corners_px, box_px):
    """How far a visible box sticks out of the bounds of some projected corners [2, 8]."""
    return max(0.0, *(corners_px.min(axis=1) - box_px[:2]), *(box_px[2:] - corners_px.max(axis=1)))


def report_points(pairs):
    """Print and judge (stated, counted) for each box. A point on a face may fall on either side of it."""
    stated, counted = np.reshape(pairs, (-1, 2)).T
    error = np.abs(stated - counted).sum()
    print(f"| boxes with the stated number of points | {(stated == counted).sum()} of {len(stated)} |")
    print(f"| points stated, and the sum of the differences | {stated.sum()}, {error} |")
    return stated.sum() > 0 and error <= 0.005 * stated.sum()


def report_cover(overhangs_px):
    """Print and judge whether projected boxes cover the visible ones. A box's edge is a whole pixel."""
    covered = sum(overhang <= 1 for overhang in overhangs_px)
    print(f"| visible boxes within 1 px of the projected box | {covered} of {len(overhangs_px)} |")
    print(f"| largest overhang | {max(overhangs_px, default=0):.1f} px |")
    return covered >= 0.99 * len(overhangs_px) > 0
