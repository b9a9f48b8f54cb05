"""The velocity that takes a drone down onto a moving pad. All in `map`; no ROS, no simulator.

It knows the pad's pose and velocities, and nothing of the car's route.
"""

import enum
import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Vector

START_ABOVE_M, START_ASIDE_M = 12.0, 6.0
GO_AROUND_HEIGHT_M = 3.0
LAG_S = 0.88  # of AirSim's horizontal velocity behind its command
_TILTING_S, _STOPPING_S, _DRAG_PER_M = 0.15, 0.3, 0.006
_POSITION_GAIN, _VELOCITY_GAIN, _BRAKING_M_S2, _CLOSING_M_S = 1.3, 3.6, 1.2, 3.0
_CLIMB_M_S, _DESCENT_M_S, _TOUCHDOWN_M_S = 3.0, 2.0, 0.45
_SMOOTHING_S, _MOST_M_S2 = 0.05, 5.0


class Phase(enum.Enum):
    """A phase of the landing."""

    TAKE_OFF = "take-off"
    APPROACH = "approach"
    DESCENT = "descent"
    GO_AROUND = "go-around"
    LANDED = "landed"


def _funnel_m(height_m: float) -> float:
    """The drone sinks only while it is this close to the pad's axis."""
    return 0.06 + 0.15 * max(height_m - 0.3, 0.0)


def _lost_m(height_m: float) -> float:
    return 0.4 + 0.3 * max(height_m, 0.0)


class Guidance:
    """The landing's state machine and control law.

    The take-off ends above the pad and to its left, once the pad has `least_speed_m_s`.
    """

    def __init__(self, step_s: float, least_speed_m_s: float) -> None:
        self._step_s, self._least_speed_m_s = step_s, least_speed_m_s
        self._aim_velocity: np.ndarray | None = None
        self._aim_acceleration = np.zeros(2)
        self.phase, self.go_arounds = Phase.TAKE_OFF, 0

    def velocity(self, pad: Motion, drone: Motion) -> Vector:
        """The velocity to command for the coming step."""
        height_m = drone.pose.position[2] - pad.pose.position[2]
        # It climbs over the road first, and goes aside only above the trees.
        is_aside = self.phase is Phase.TAKE_OFF and height_m > 0.6 * START_ABOVE_M
        arm = frames.rotate(pad.pose.orientation, (0.0, START_ASIDE_M * is_aside, 0.0))
        # The drone stops at the moment of contact, and the car drives on for the rest of that tick.
        aim = frames.add(frames.add(pad.pose.position, arm), pad.velocity, self._step_s / 2 * (not is_aside))
        error = np.subtract(aim, drone.pose.position)[:2]
        aim_velocity = np.array(frames.add(pad.velocity, frames.cross(pad.angular_velocity, arm))[:2])
        own_velocity = np.array(drone.velocity[:2])
        # Where it will be by the time that a command to stop sinking shows.
        miss_m = max(math.hypot(*error), math.hypot(*(error + _STOPPING_S * (aim_velocity - own_velocity))))
        self._advance(height_m, miss_m, math.hypot(*pad.velocity))
        east, north = self._sideways(error, aim_velocity, own_velocity, pad.angular_velocity[2]).tolist()
        return east, north, pad.velocity[2] + self._climb(height_m, miss_m)

    def _advance(self, height_m: float, miss_m: float, speed_m_s: float) -> None:
        if self.phase is Phase.TAKE_OFF:
            if abs(height_m - START_ABOVE_M) < 0.1 and miss_m < 0.1 and speed_m_s >= self._least_speed_m_s:
                self.phase, self._aim_velocity = Phase.APPROACH, None
        elif self.phase is Phase.APPROACH:
            if miss_m < _funnel_m(height_m):
                self.phase = Phase.DESCENT
        elif self.phase is Phase.DESCENT:
            if miss_m > _lost_m(height_m) or height_m < -0.3:
                self.phase, self.go_arounds = Phase.GO_AROUND, self.go_arounds + 1
        elif self.phase is Phase.GO_AROUND and height_m > GO_AROUND_HEIGHT_M:
            self.phase = Phase.APPROACH

    def _sideways(
        self, error: np.ndarray, aim_velocity: np.ndarray, own_velocity: np.ndarray, yaw_rate: float
    ) -> np.ndarray:
        """The horizontal velocity to command.

        The lag turns a command's excess over the velocity into an acceleration, so it asks for one.
        """
        if self._aim_velocity is not None:
            measured = (aim_velocity - self._aim_velocity) / self._step_s
            share = self._step_s / (self._step_s + _SMOOTHING_S)
            self._aim_acceleration += share * (measured.clip(-8.0, 8.0) - self._aim_acceleration)
        self._aim_velocity = aim_velocity
        gentleness = min(1.0, math.sqrt(0.05 / self._step_s))  # long steps would make the loop swing
        distance_m = math.hypot(*error)
        closing = min(_POSITION_GAIN * distance_m, math.sqrt(2 * _BRAKING_M_S2 * distance_m), _CLOSING_M_S)
        wanted = aim_velocity + error * closing / (distance_m or 1.0)
        # In a bend, the pad's acceleration will have turned by the time that the drone has tilted.
        (x, y), turn_rad = self._aim_acceleration, yaw_rate * (_TILTING_S + _SMOOTHING_S + self._step_s)
        ahead = (
            np.array((x - turn_rad * y, y + turn_rad * x))
            + _DRAG_PER_M * math.hypot(*own_velocity) * own_velocity
        )
        acceleration = ahead + gentleness * _VELOCITY_GAIN * (wanted - own_velocity)
        return own_velocity + LAG_S * acceleration * _MOST_M_S2 / max(math.hypot(*acceleration), _MOST_M_S2)

    def _climb(self, height_m: float, miss_m: float) -> float:
        if self.phase is Phase.TAKE_OFF:
            return min(1.2 * (START_ABOVE_M - height_m), _CLIMB_M_S)
        if self.phase is Phase.GO_AROUND:
            return _CLIMB_M_S
        if self.phase is Phase.DESCENT and miss_m < _funnel_m(height_m):
            return -min(max(0.8 * height_m, _TOUCHDOWN_M_S), _DESCENT_M_S)
        return 0.0
