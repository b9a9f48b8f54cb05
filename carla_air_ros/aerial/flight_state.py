"""Whether a drone stands, flies or still falls from its spawn point."""

import enum
import math

from carla_air_ros.aerial.drone_state import DroneState

STANDING_S = 0.2
_FALLING_M_S2 = 1.0
_FALLING_M_S = 6.5  # SimpleFlight descends at up to 6 m/s, and a long fall no longer accelerates
_SAME_HEIGHT_M = 0.001


class FlightState(enum.Enum):
    """The values of the topic `flight_state`."""

    FALLING = "falling"
    LANDED = "landed"
    FLYING = "flying"
    CARRIED = "carried"


class FlightStateEstimator:
    """Judges a drone's state by its motion. AirSim's own `landed_state` calls a falling drone landed.

    `state` is None while the drone has stood only briefly since its first tick.
    """

    def __init__(self, drone: DroneState) -> None:
        self._drone = drone
        self._height_m, self._stands_since_s = math.nan, math.inf
        self.state: FlightState | None = None

    def _stands(self) -> bool:
        """AirSim locks a drone that has landed. Or only the pawn is stopped, and the physics sinks on."""
        drone, height_m = self._drone, self._drone.motion.pose.position[2]
        is_level, self._height_m = abs(height_m - self._height_m) < _SAME_HEIGHT_M, height_m
        is_held_up = (
            drone.is_blocked and is_level and drone.physics.pose.position[2] < height_m - _SAME_HEIGHT_M
        )
        return is_held_up or drone.is_locked

    def _falls(self) -> bool:
        physics = self._drone.physics
        is_free = physics.acceleration[2] < -_FALLING_M_S2 or physics.velocity[2] < -_FALLING_M_S
        begins = self.state is None and is_free
        return physics.velocity[2] < 0 and (begins or self.state is FlightState.FALLING)

    def update(self, now_s: float, is_commanded: bool) -> None:
        stands = self._stands()
        self._stands_since_s = min(self._stands_since_s, now_s) if stands else math.inf
        if self._drone.carried is not None:
            self.state = FlightState.CARRIED
        elif not stands:
            self.state = FlightState.FALLING if self._falls() and not is_commanded else FlightState.FLYING
        elif now_s >= self._stands_since_s + STANDING_S - 1e-6:
            self.state = FlightState.LANDED
