"""One of CARLA's ticks, as the aerial side knows it."""

import functools
from dataclasses import dataclass

from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import Stamp, stamp_of


@dataclass(frozen=True)
class AirTick:
    """One tick: its time on both clocks, and where all bodies were."""

    id: int
    stamp_ns: int
    air_ns: int  # AirSim's time
    poses: dict[str, Pose]  # of all drones and ground bodies, in `map`
    outdated: frozenset[str] = frozenset()  # the drones whose poses here are those of an earlier tick

    @functools.cached_property
    def stamp(self) -> Stamp:
        return stamp_of(self.stamp_ns)
