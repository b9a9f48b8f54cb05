"""The velocity that takes a drone to a goal or along a trajectory. All in `map`; no ROS, no simulator."""

import bisect
import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Vector

# AirSim's velocity follows a command with about this lag, which the gains allow for.
LAG_S = 0.3
_POSITION_GAIN, _DAMPING = 1.5, 0.3
_BRAKING_M_S2 = 2.5


class Setpoint(NamedTuple):
    """`yaw` is a rate in rad/s, or else a heading."""

    velocity: Vector = frames.ZERO
    yaw: float = 0.0
    yaw_is_rate: bool = True


class Waypoint(NamedTuple):
    at_s: float
    position: Vector
    yaw_rad: float
    velocity: Vector | None = None


def _between(a: Vector, b: Vector, share: float) -> Vector:
    return frames.add(a, frames.add(b, a, -1.0), share)


class Trajectory:
    """Before its first waypoint's time and after its last, it stands still there. One waypoint is a goal."""

    def __init__(self, waypoints: list[Waypoint], correction_m_s: float) -> None:
        self.waypoints, self._correction_m_s = waypoints, correction_m_s
        self._times_s = [waypoint.at_s for waypoint in waypoints]

    def _at(self, time_s: float) -> tuple[Vector, Vector, float]:
        """Position, velocity and heading."""
        index = bisect.bisect_right(self._times_s, time_s)
        if index in (0, len(self.waypoints)):
            end = self.waypoints[-1 if index else 0]
            return end.position, frames.ZERO, end.yaw_rad
        a, b = self.waypoints[index - 1 : index + 1]
        span_s, chord = b.at_s - a.at_s, frames.add(b.position, a.position, -1.0)
        share, velocity = (time_s - a.at_s) / span_s, frames.add(frames.ZERO, chord, 1 / span_s)
        position = _between(a.position, b.position, share)
        if a.velocity is not None and b.velocity is not None:  # a cubic that has both ends' velocities
            leaving, arriving = (frames.add(v, velocity, -1.0) for v in (a.velocity, b.velocity))
            rest = 1 - share
            position = frames.add(position, leaving, span_s * share * rest * rest)
            position = frames.add(position, arriving, -span_s * share * share * rest)
            velocity = frames.add(velocity, leaving, rest * (1 - 3 * share))
            velocity = frames.add(velocity, arriving, share * (3 * share - 2))
        return position, velocity, a.yaw_rad + share * math.remainder(b.yaw_rad - a.yaw_rad, math.tau)

    def setpoint(self, time_s: float, now: Motion) -> Setpoint:
        position, velocity, _ = self._at(time_s)
        _, velocity_ahead, yaw_ahead = self._at(time_s + LAG_S)
        error = frames.add(position, now.pose.position, -1.0)
        distance_m = math.hypot(*error)
        closing = min(_POSITION_GAIN * distance_m, math.sqrt(2 * _BRAKING_M_S2 * distance_m))
        correction = frames.add(frames.ZERO, error, closing / (distance_m or 1.0))
        correction = frames.add(correction, frames.add(velocity, now.velocity, -1.0), _DAMPING)
        share = self._correction_m_s / max(math.hypot(*correction), self._correction_m_s)
        return Setpoint(frames.add(velocity_ahead, correction, share), yaw_ahead, yaw_is_rate=False)
