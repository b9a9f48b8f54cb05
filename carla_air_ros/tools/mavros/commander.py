"""PX4's rules for arming and for the flight modes. Positions are in the local frame; no ROS calls."""

import enum
import math
import time
from collections.abc import Callable

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Vector
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.tools.mavros.setpoints import Attitude, Setpoint, Target

# PX4's COM_OF_LOSS_T, COM_DISARM_LAND and COM_DISARM_PRFLT
SETPOINT_LOSS_S, DISARM_AFTER_LANDING_S, DISARM_BEFORE_FLIGHT_S = 1.0, 2.0, 10.0
# PX4's MIS_TAKEOFF_ALT, MPC_LAND_SPEED and RTL_RETURN_ALT
TAKEOFF_M, LANDING_M_S, RETURN_M = 2.5, 0.7, 30.0
_ARRIVED_M, _LIFT_OFF_M, _IDLE_THRUST, _BRAKING_M_S2 = 0.3, 0.1, 0.3, 3.0


class Mode(enum.Enum):
    """PX4's flight modes, by MAVROS's names. There are no sticks, so the manual ones hold the position."""

    OFFBOARD = "OFFBOARD"
    LOITER = "AUTO.LOITER"
    TAKEOFF = "AUTO.TAKEOFF"
    LAND = "AUTO.LAND"
    RETURN = "AUTO.RTL"
    POSITION = "POSCTL"
    ALTITUDE = "ALTCTL"
    STABILIZED = "STABILIZED"
    MANUAL = "MANUAL"

    @property
    def is_guided(self) -> bool:
        return self is Mode.OFFBOARD or self.value.startswith("AUTO.")


class Commander:
    """The armed state and the flight mode of one drone, and the setpoint that follows from them.

    A refused request raises `BadInput`. `report` gets a sentence for each change that nobody has asked for.
    """

    def __init__(
        self,
        now_s: float,
        motion: Motion,
        is_landed: bool,
        report: Callable[[str], None],
        wall_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.mode, self.is_armed, self.home = Mode.LOITER, False, motion.pose.position
        self._now_s, self.motion, self.is_landed = now_s, motion, is_landed
        self._report, self._wall_clock = report, wall_clock
        self._offboard: Setpoint = Target()
        self._heard_at_s = self._heard_at_wall_s = -math.inf
        self._takeoff_m = TAKEOFF_M
        self._route: list[Vector] = []  # of every mode but OFFBOARD; the last point stays
        self._has_flown, self._idle_since_s = False, now_s

    @property
    def _has_setpoints(self) -> bool:
        """A stream is lost only by both clocks, since its sender may follow either of them."""
        age_s = min(self._now_s - self._heard_at_s, self._wall_clock() - self._heard_at_wall_s)
        return age_s <= SETPOINT_LOSS_S

    def receive(self, setpoint: Setpoint) -> None:
        self._offboard, self._heard_at_s, self._heard_at_wall_s = setpoint, self._now_s, self._wall_clock()

    def arm(self) -> None:
        if self.is_armed:
            return
        self.is_armed, self._has_flown, self._idle_since_s = True, False, self._now_s
        self.home = self.motion.pose.position
        self._enter(Mode.LOITER if self.mode in (Mode.LAND, Mode.RETURN) else self.mode)

    def disarm(self) -> None:
        if self.is_armed and not self.is_landed:
            raise BadInput("the drone has not landed")
        self.is_armed = False

    def set_mode(self, mode: Mode) -> None:
        if mode is Mode.OFFBOARD and not self._has_setpoints:
            raise BadInput("no setpoints arrive. Publish them at more than 2 Hz before you ask for OFFBOARD")
        if mode is not self.mode:  # scripts repeat their requests
            self._takeoff_m = TAKEOFF_M
            self._enter(mode)

    def take_off(self, above_home_m: float) -> None:
        """Climb once the drone is armed. NaN, or too low a height, means the default height."""
        self._takeoff_m = above_home_m if above_home_m > TAKEOFF_M else TAKEOFF_M
        self._enter(Mode.TAKEOFF)

    def on_teleport(self, motion: Motion) -> None:
        """Without this, the drone would fly back to where it was before a reset."""
        if self.is_armed and self.mode is not Mode.OFFBOARD:
            self.motion = motion
            self._enter(Mode.LOITER)
            self._report("The drone was reset or teleported, so it holds its new position in AUTO.LOITER.")

    def _enter(self, mode: Mode) -> None:
        velocity, (home_x, home_y, home_z) = self.motion.velocity, self.home
        x, y, z = frames.add(self.motion.pose.position, velocity, math.hypot(*velocity) / (2 * _BRAKING_M_S2))
        if velocity[2] < 0:  # the place where it would come to rest may be under the ground
            z = self.motion.pose.position[2]
        self.mode, self._route = mode, [(x, y, z)]
        if mode is Mode.TAKEOFF:
            self._route = [(x, y, max(z, home_z + self._takeoff_m))]
        elif mode is Mode.RETURN and not self.is_landed:
            z = max(z, home_z + min(math.hypot(x - home_x, y - home_y), RETURN_M))
            self._route = [(x, y, z), (home_x, home_y, z), (home_x, home_y, z)]

    def on_tick(self, now_s: float, motion: Motion, is_landed: bool) -> None:
        self._now_s, self.motion, self.is_landed = now_s, motion, is_landed
        if self.mode is Mode.OFFBOARD and not self._has_setpoints:
            self._enter(Mode.LOITER)
            self._report(f"No setpoint has arrived for {SETPOINT_LOSS_S:g} s, so OFFBOARD has ended.")
        if not self.is_armed:
            return
        if math.dist(motion.pose.position, self._route[0]) < _ARRIVED_M:
            if len(self._route) > 1:
                del self._route[0]
            elif self.mode is Mode.TAKEOFF:
                self.mode = Mode.LOITER
        self._has_flown |= not is_landed
        longest_s = DISARM_AFTER_LANDING_S if self._has_flown else DISARM_BEFORE_FLIGHT_S
        if not is_landed or self.setpoint is not None:
            self._idle_since_s = now_s
        elif now_s - self._idle_since_s > longest_s:
            self.is_armed = False
            self._report(f"The drone has stood on the ground for {longest_s:g} s, so it is disarmed.")

    @property
    def is_landing(self) -> bool:
        return self.mode is Mode.LAND or (self.mode is Mode.RETURN and len(self._route) == 1)

    @property
    def setpoint(self) -> Setpoint | None:
        """What to fly. None while the drone is disarmed, or stands and is not asked to climb."""
        if not self.is_armed:
            return None
        if self.mode is Mode.OFFBOARD:
            return self._offboard if not self.is_landed or self._climbs(self._offboard) else None
        if self.is_landed and self.mode is not Mode.TAKEOFF:
            return None
        if self.is_landing:
            return Target((*self._route[0][:2], math.nan), (0.0, 0.0, -LANDING_M_S))
        return Target(self._route[0])

    def _climbs(self, setpoint: Setpoint) -> bool:
        if isinstance(setpoint, Attitude):
            return setpoint.thrust > _IDLE_THRUST
        above_m = setpoint.position[2] - self.motion.pose.position[2]
        return above_m > _LIFT_OFF_M or setpoint.velocity[2] > 0 or setpoint.acceleration[2] > 0
