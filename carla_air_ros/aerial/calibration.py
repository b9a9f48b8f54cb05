"""Finds the default drone's NED origin in `map`, without moving anything."""

import math
import statistics

from carla_air_ros import frames
from carla_air_ros.frames import Vector

AGREEING_SAMPLES = 5
AGREEMENT_M = 0.005
MOST_SAMPLES = 60


class Calibration:
    """Both simulators report the same visible pawn, so the difference of their positions is the origin.

    Where another client ticks, the pawn may move between the two readings, so several must agree.
    """

    def __init__(self) -> None:
        self._samples: list[Vector] = []
        self.origin_in_map: Vector | None = None
        self.is_settled = False

    def add(self, actor_in_map: Vector, pawn_ned: Vector, is_exact: bool) -> None:
        sample = frames.subtract(actor_in_map, frames.map_from_ned_vector(pawn_ned))
        self._samples.append(sample)
        agreeing = [other for other in self._samples if math.dist(sample, other) < AGREEMENT_M]
        if len(agreeing) >= AGREEING_SAMPLES:
            self._samples, self.is_settled = agreeing, True
        self.is_settled |= len(self._samples) >= MOST_SAMPLES
        if self.is_settled or is_exact:
            x, y, z = map(statistics.median, zip(*self._samples, strict=True))
            self.origin_in_map = (x, y, z)
