"""One camera's images of one tick, in the form that labelling needs."""

from typing import NamedTuple

import numpy as np

from carla_air_ros.labels.geometry import spans


class Runs(NamedTuple):
    """Stretches of equal pixels in the rows of an instance image.

    An image has some thousand runs, so work on its runs takes a small part of the time of work on its pixels.
    """

    starts: np.ndarray  # the first pixel, counted through the whole image
    lengths: np.ndarray
    tags: np.ndarray  # CARLA's class
    ids: np.ndarray  # the low 16 bits of the actor's id, or of Unreal's own number

    def take(self, rows: np.ndarray) -> "Runs":
        return Runs(self.starts[rows], self.lengths[rows], self.tags[rows], self.ids[rows])


def runs_of(instance_bgra: np.ndarray, is_wanted_tag: np.ndarray) -> Runs:
    """An image's runs of some classes, in order. Red is the class, green the id's low byte, blue its high."""
    data = np.ascontiguousarray(instance_bgra).reshape(-1)
    words = data.view("<u4")
    is_edge = np.empty(len(words) + 1, bool)
    np.not_equal(words[1:], words[:-1], out=is_edge[1:-1])
    is_edge[:: instance_bgra.shape[1]] = True
    edges = np.flatnonzero(is_edge)
    wanted = np.flatnonzero(is_wanted_tag.take(data[2::4][edges[:-1]]))
    starts = edges[wanted]
    codes = words[starts].byteswap().astype(np.intp)
    return Runs(starts, edges[wanted + 1] - starts, codes >> 8 & 0xFF, codes >> 16)


class Mask(NamedTuple):
    """An image of uint16 values, as its runs that are not 0, in order."""

    starts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]

    def at(self, pixels: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.starts, pixels, side="right") - 1
        return self.values[places] * ((places >= 0) & (pixels < (self.starts + self.lengths)[places]))

    def with_background(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and the lengths of runs that cover the whole image. None of them is empty."""
        edges, values = (
            np.empty(2 * len(self.starts) + 2, np.intp),
            np.zeros(2 * len(self.starts) + 1, np.uint16),
        )
        edges[0], edges[-1] = 0, self.shape[0] * self.shape[1]
        edges[1:-1:2], edges[2:-1:2], values[1::2] = self.starts, self.starts + self.lengths, self.values
        lengths = edges[1:] - edges[:-1]
        return values[lengths > 0], lengths[lengths > 0]

    def pixels(self) -> np.ndarray:
        return np.repeat(*self.with_background()).reshape(self.shape)


class DepthView:
    """A depth image and its pinhole. Pixel (u, v) looks through (u + 0.5, v + 0.5)."""

    _FAR_M = 1e4  # in the place of the sky's infinity, which would make NaN of a product with 0
    _STEP_M = 0.1

    def __init__(self, depth_m: np.ndarray, k: np.ndarray) -> None:
        self.height, self.width = depth_m.shape
        self.k, self._depth_m = k, depth_m.reshape(-1)

    def depth_m(self, pixels: np.ndarray) -> np.ndarray:
        return np.fmin(self._depth_m[pixels], self._FAR_M)

    def slopes(self, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Metres to the right and down, for each metre of depth."""
        (fx, _, cx), (_, fy, cy), _ = self.k.tolist()
        return (columns + (0.5 - cx)) / fx, (rows + (0.5 - cy)) / fy

    def points(self, runs: Runs) -> np.ndarray:
        """What the middle pixel of each run shows, as points [3, n] in the optical frame."""
        pixels = runs.starts + runs.lengths // 2
        rows, columns = np.divmod(pixels, self.width)
        (right, down), depth_m = self.slopes(columns, rows), self.depth_m(pixels)
        return np.array([right * depth_m, down * depth_m, depth_m])

    def split_at_steps(self, runs: Runs) -> Runs:
        """The same pixels, in runs that end also where the depth jumps."""
        pixels, firsts = spans(runs.starts, runs.lengths), np.cumsum(runs.lengths) - runs.lengths
        is_first = np.abs(np.diff(self.depth_m(pixels), prepend=np.float32(0))) > self._STEP_M
        is_first[firsts] = True
        places = np.flatnonzero(is_first)
        parts = runs.take(np.searchsorted(firsts, places, side="right") - 1)
        return parts._replace(starts=pixels[places], lengths=np.diff(places, append=len(pixels)))
