"""Fog and rain, drawn over a finished picture."""

import numpy as np
from numba import njit

from ..pose import Array

_PIXELS_A_STREAK = 250  # in the hardest rain


@njit(cache=True, nogil=True, error_model="numpy")
def fog(pixels: Array, nearness: Array, bgr: Array, haze_per_m: float, start_m: float) -> None:
    """`nearness` is 1 / depth. The sky has the fog's colour already."""
    for n in range(len(nearness)):
        if nearness[n] > 0:
            thickness = haze_per_m * max(1 / nearness[n] - start_m, 0.0)
            share = 1 - 1 / (1 + thickness * (1 + thickness / 2))  # near enough to 1 - exp(-thickness)
            for channel in range(3):
                pixels[n, channel] = pixels[n, channel] + share * (bgr[channel] - pixels[n, channel])


def rain(picture: Array, bgr: Array, strength: float, frame_number: int) -> None:
    height, width, _ = picture.shape
    length = max(height // 40, 2)
    count = int(strength * height * width / _PIXELS_A_STREAK * 6 / length)
    tops, lefts = np.random.default_rng(frame_number).integers(0, (height, width), (count, 2)).T[..., None]
    along = np.arange(length)
    rows, columns = (tops + along) % height, (lefts + along // 4) % width
    picture[rows, columns, :3] = 0.6 * picture[rows, columns, :3] + 0.4 * bgr
