"""Finds the default drone's NED origin in `map`, without moving anything."""

import math
import statistics

from carla_air_ros import frames
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.frames import Pose, Vector

AGREEING_SAMPLES = 5
AGREEMENT_M = 0.005
MAX_SAMPLES = 60
TICKS_UNTIL_NO_ACTOR = 20


class Calibration:
    """The estimate of the NED origin, from the drone's position in both simulators.

    Both report the same visible pawn, so the difference of their positions is the origin. If another client
    ticks, the pawn may move between the two readings, so several samples must agree.
    """

    def __init__(self) -> None:
        self._samples: list[Vector] = []
        self._ticks_without_actor = 0
        self.origin_in_map: Vector | None = None
        self.is_settled = False

    @property
    def lacks_actor(self) -> bool:
        """Whether CARLA has lacked the drone's actor for too long to expect one."""
        return not self._samples and self._ticks_without_actor >= TICKS_UNTIL_NO_ACTOR

    @property
    def can_place_drones(self) -> bool:
        """Whether there is an estimate, or CARLA has lacked the drone's actor for too long to expect one."""
        return self.origin_in_map is not None or self._ticks_without_actor >= TICKS_UNTIL_NO_ACTOR

    def measure(self, rpc: AirSimConnection, actor_in_map: Pose | None, is_exact: bool) -> None:
        """Take one tick's sample. `is_exact` says that no tick can pass between the two readings."""
        if actor_in_map is None:
            self._ticks_without_actor += 1
        elif pawn_ned := rpc.result_or_none(rpc.send("simGetVehiclePose", "")):
            self.add(actor_in_map.position, pawn_ned.position, is_exact)

    def add(self, actor_in_map: Vector, pawn_ned: Vector, is_exact: bool) -> None:
        sample = frames.subtract(actor_in_map, frames.map_from_ned_vector(pawn_ned))
        self._samples.append(sample)
        agreeing = [other for other in self._samples if math.dist(sample, other) < AGREEMENT_M]
        if len(agreeing) >= AGREEING_SAMPLES:
            self._samples, self.is_settled = agreeing, True
        self.is_settled |= len(self._samples) >= MAX_SAMPLES
        if self.is_settled or is_exact:
            x, y, z = map(statistics.median, zip(*self._samples, strict=True))
            self.origin_in_map = (x, y, z)
