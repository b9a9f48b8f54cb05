"""Where a carried drone must be at the coming tick."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Motion, Pose

FASTEST_M_S = 70.0  # a vehicle that moved faster was teleported


def carried_motion(vehicle: str, pose_in_vehicle: Pose, before: AirTick, last: AirTick) -> Motion | None:
    """The drone's motion in `map`, if the vehicle moves as in the last tick. None if the vehicle is gone."""
    if vehicle not in last.poses:
        return None
    old, now = (
        frames.compose(tick.poses.get(vehicle, last.poses[vehicle]), pose_in_vehicle)
        for tick in (before, last)
    )
    step_s = (last.stamp_ns - before.stamp_ns) / 1e9
    if math.dist(old.position, now.position) >= FASTEST_M_S * step_s:
        return Motion(now)
    ahead = frames.compose(now, frames.relative(old, now))
    velocity = frames.scale(frames.subtract(ahead.position, now.position), 1 / step_s)
    turn_rad = math.remainder(frames.yaw_of(now.orientation) - frames.yaw_of(old.orientation), math.tau)
    return Motion(ahead, velocity, (0.0, 0.0, turn_rad / step_s))
