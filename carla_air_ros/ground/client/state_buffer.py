"""A stream of external states, and the state that it gives for each tick. No ROS, no simulator."""

import bisect
import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose, Vector

# A stamp this near a tick's is that tick's: CARLA's step is a float32, so nobody can foretell the nanosecond.
SAME_TICK_NS = 100_000


class State(NamedTuple):
    """One sample of a model outside CARLA. The pose is in `map`, and both velocities are in the body."""

    stamp_ns: int
    pose: Pose
    velocity: Vector
    angular_velocity: Vector


class ExternalMotion(NamedTuple):
    """A body's motion with its angular acceleration, in `map` axes."""

    motion: Motion
    angular_acceleration: Vector

    def acceleration_at(self, position: Vector) -> Vector:
        """The acceleration of the body's point that is at this position in `map`."""
        arm, rate = frames.subtract(position, self.motion.pose.position), self.motion.angular_velocity
        swing = frames.cross(self.angular_acceleration, arm)
        return frames.add(
            frames.add(self.motion.acceleration, swing), frames.cross(rate, frames.cross(rate, arm))
        )


def extrapolate(state: State, seconds: float) -> Pose:
    """Where an unchanging twist takes the body: along a helix."""
    shift, turn_rad = (
        frames.scale(state.velocity, seconds),
        frames.scale(state.angular_velocity, seconds),
    )
    if (angle := math.hypot(*turn_rad)) < 1e-9:
        return frames.compose(state.pose, Pose(shift))
    axis = frames.scale(turn_rad, 1 / angle)
    across = frames.cross(axis, shift)
    shift = frames.add(shift, across, (1 - math.cos(angle)) / angle)
    shift = frames.add(shift, frames.cross(axis, across), 1 - math.sin(angle) / angle)
    turn = frames.quaternion_from_rotation_vector(turn_rad)
    return frames.compose(state.pose, Pose(shift, turn))


class _Slope:
    """A value's rate at its last sample. A plain difference would be that of half a gap earlier."""

    def __init__(self) -> None:
        self.now = self._mean = self._bend = self._gap_s = 0.0

    def add(self, rise: float, gap_s: float) -> None:
        mean = rise / gap_s
        bend = 2 * (mean - self._mean) / (gap_s + self._gap_s) if self._gap_s else 0.0
        # Only as far as two bends in a row agree, or sudden braking would overshoot.
        agreed = min(bend, self._bend, key=abs) if bend * self._bend > 0 else 0.0
        self.now, self._mean, self._bend, self._gap_s = mean + agreed * gap_s / 2, mean, bend, gap_s


class ExternalStateBuffer:
    """A queue of stamped states that gives the motion at each tick. `current` is the latest that is due."""

    def __init__(self) -> None:
        self.current: State | None = None
        self.coming: list[State] = []  # by stamp
        self._slopes = [_Slope() for _ in range(6)]  # of the twist

    def add(self, state: State) -> None:
        bisect.insort(self.coming, state, key=lambda other: other.stamp_ns)

    def forget_past(self) -> None:
        self.current, self._slopes = None, [_Slope() for _ in range(6)]

    def reaches(self, tick_ns: int) -> bool:
        return bool(self.coming) and self.coming[-1].stamp_ns >= tick_ns - SAME_TICK_NS

    def advance(self, tick_ns: int) -> ExternalMotion | None:
        """The motion at this tick, or None if the feed has not begun by then."""
        due = bisect.bisect(self.coming, tick_ns + SAME_TICK_NS, key=lambda state: state.stamp_ns)
        if due:
            self._take(self.coming[due - 1])
            del self.coming[:due]
        if (state := self.current) is None:
            return None
        age_ns = tick_ns - state.stamp_ns
        pose = extrapolate(state, age_ns / 1e9) if age_ns > SAME_TICK_NS else state.pose
        x, y, z, roll, pitch, yaw = (slope.now for slope in self._slopes)
        acceleration = frames.add((x, y, z), frames.cross(state.angular_velocity, state.velocity))
        rates = (
            frames.rotate(pose.orientation, v) for v in (state.velocity, state.angular_velocity, acceleration)
        )
        return ExternalMotion(Motion(pose, *rates), frames.rotate(pose.orientation, (roll, pitch, yaw)))

    def _take(self, state: State) -> None:
        last = self.current or state
        if (gap_ns := state.stamp_ns - last.stamp_ns) > SAME_TICK_NS:
            twists = zip(
                (*last.velocity, *last.angular_velocity),
                (*state.velocity, *state.angular_velocity),
                strict=True,
            )
            for slope, (before, after) in zip(self._slopes, twists, strict=True):
                slope.add(after - before, gap_ns / 1e9)
        if gap_ns >= -SAME_TICK_NS:  # else it was overtaken
            self.current = state
