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


def count_points(stated, insides):
    """For each box: the stated points, those in no other box, and all. A shared point is stated once."""
    is_alone = np.sum(insides, axis=0) == 1
    return [(n, (inside & is_alone).sum(), inside.sum()) for n, inside in zip(stated, insides, strict=True)]


def overhang_px(corners_px, box_px):
    """How far a visible box sticks out of the bounds of some projected corners [2, 8]."""
    return max(0.0, *(corners_px.min(axis=1) - box_px[:2]), *(box_px[2:] - corners_px.max(axis=1)))


def report_points(counts):
    """Print and judge the rows of `count_points`. Rounding may move a point across a face."""
    stated, least, most = np.reshape(counts, (-1, 3)).T
    errors = np.abs(stated - np.clip(stated, least, most))
    print(f"| boxes with the stated number of points | {(errors == 0).sum()} of {len(stated)} |")
    print(f"| points stated, and points that differ | {stated.sum()}, {errors.sum()} |")
    return stated.sum() > 0 and errors.sum() <= 0.001 * stated.sum()


def report_cover(overhangs_px):
    """Print and judge whether projected boxes cover the visible ones. A box's edge is a whole pixel."""
    covered = sum(overhang <= 1 for overhang in overhangs_px)
    print(f"| visible boxes within 1 px of the projected box | {covered} of {len(overhangs_px)} |")
    print(f"| largest overhang | {max(overhangs_px, default=0):.1f} px |")
    return covered >= 0.99 * len(overhangs_px) > 0
