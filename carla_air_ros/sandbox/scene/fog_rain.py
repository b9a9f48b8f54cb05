"""Fog, rain and a soiled lens, drawn over a finished picture."""

import numpy as np
from numba import njit

from ..pose import Array

_PIXELS_PER_STREAK = 250  # in the hardest rain
_MAX_SPOTS = 60
_DROP_BGR, _DUST_BGR = (230, 224, 220), (96, 140, 176)


@njit(cache=True, nogil=True, error_model="numpy")
def fog(pixels: Array, nearness: Array, bgr: Array, haze_per_m: float, start_m: float) -> None:
    """`nearness` is 1 / depth. The sky has the fog's colour already."""
    for n in range(len(nearness)):
        if nearness[n] > 0:
            thickness = haze_per_m * max(1 / nearness[n] - start_m, 0.0)
            share = 1 - 1 / (1 + thickness * (1 + thickness / 2))  # near enough to 1 - exp(-thickness)
            for channel in range(3):
                pixels[n, channel] = pixels[n, channel] + share * (bgr[channel] - pixels[n, channel])


def rain(picture: Array, bgr: Array, strength: float, tick_id: int) -> None:
    height, width, _ = picture.shape
    length = max(height // 40, 2)
    count = int(strength * height * width / _PIXELS_PER_STREAK * 6 / length)
    tops, lefts = np.random.default_rng(tick_id).integers(0, (height, width), (count, 2)).T[..., None]
    along = np.arange(length)
    rows, columns = (tops + along) % height, (lefts + along // 4) % width
    picture[rows, columns, :3] = 0.6 * picture[rows, columns, :3] + 0.4 * bgr


def soil_lens(picture: Array, rain_share: float, dust_share: float) -> None:
    """Spots that stay in their places."""
    height, width, _ = picture.shape
    side = max(height // 24, 1)
    for seed, (share, bgr) in enumerate(((rain_share, _DROP_BGR), (dust_share, _DUST_BGR))):
        if count := round(min(share, 1) * _MAX_SPOTS):
            for top, left in np.random.default_rng(seed).integers(0, (height, width), (count, 2)):
                spot = picture[top : top + side, left : left + side, :3]
                spot[:] = 0.6 * spot + 0.4 * np.array(bgr)
