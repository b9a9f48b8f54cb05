"""A car's gearbox, and what CARLA's server makes of the pedals because of it."""

from typing import NamedTuple

_LATENCY_S = 2.0  # PhysX's automatic does nothing for this long after it was made


class Pedals(NamedTuple):
    """The fields of CARLA's `VehicleControl`."""

    throttle: float = 0.0
    steer: float = 0.0
    brake: float = 0.0
    hand_brake: bool = False
    reverse: bool = False
    manual_gear_shift: bool = False
    gear: int = 0
    timestamp: float = 0.0


class Gearbox:
    """A car's gearbox, which begins in neutral.

    All forward gears give the same force, and the automatic never shifts between them.
    """

    def __init__(self) -> None:
        self.gear = 0
        self._age_s = 0.0

    def shift(self, pedals: Pedals, was_reverse: bool, dt: float) -> None:
        """A change of `reverse` wins over a manual gear."""
        if pedals.reverse != was_reverse:
            self.gear = -1 if pedals.reverse else 1
        elif pedals.manual_gear_shift:
            self.gear = max(pedals.gear, -1)
        else:
            self._age_s += dt
            if self.gear == 0 and pedals.throttle > 0 and self._age_s > _LATENCY_S:
                self.gear = 1
