"""A drone's way to a clicked place: straight up if something is in the way, and then level."""

import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import Waypoint
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.tools.overhangs import UNSURVEYED_HEIGHT_M, Overhangs

MAX_DISTANCE_M = 10_000.0
TAKE_OFF_M = 3.0
_CLIMB_M_S, _ACCELERATION_M_S2, _SETTLING_S = 2.0, 1.5, 1.0


def cruise_z_m(obstacles: Overhangs, start: Vector, goal_xy: tuple[float, float], is_flying: bool) -> float:
    """The drone's present height in `map` if the way is clear there, or else the lowest safe one above."""
    least_m = start[2] + (0.0 if is_flying else TAKE_OFF_M)
    if not obstacles.is_surveyed:
        return max(least_m, obstacles.highest_lane_z_m + UNSURVEYED_HEIGHT_M)
    way = np.linspace(start[:2], goal_xy, 2 + int(math.dist(start[:2], goal_xy)))
    return obstacles.clear_z_m(way, least_m)


def _leg(start: Vector, end: Vector, top_speed_m_s: float) -> list[tuple[float, Vector, Vector]]:
    """The time, position and velocity at the end of each phase of a straight flight from rest to rest."""
    length_m = math.dist(start, end)
    if length_m < 0.05:
        return []
    direction = frames.scale(frames.subtract(end, start), 1 / length_m)
    # A third of the length is always left for the constant speed, so that the times differ.
    speed_m_s = min(top_speed_m_s, math.sqrt(2 * _ACCELERATION_M_S2 * length_m / 3))
    ramp_s, velocity = speed_m_s / _ACCELERATION_M_S2, frames.scale(direction, speed_m_s)
    ramp_m, braking_at_s = speed_m_s * ramp_s / 2, length_m / speed_m_s
    return [
        (ramp_s, frames.add(start, direction, ramp_m), velocity),
        (braking_at_s, frames.add(end, direction, -ramp_m), velocity),
        (braking_at_s + ramp_s, end, frames.ZERO),
    ]


def plan_flight(start: Pose, goal: Vector, goal_yaw_rad: float | None, speed_m_s: float) -> list[Waypoint]:
    """The waypoints of a climb to the goal's height and of a level flight, with the nose ahead."""
    top = (*start.position[:2], goal[2])
    level = _leg(top, goal, speed_m_s)
    yaw_rad = math.atan2(goal[1] - top[1], goal[0] - top[0]) if level else frames.yaw_of(start.orientation)
    heading = frames.quaternion_from_rpy(0.0, 0.0, yaw_rad)
    waypoints = [Waypoint(0.0, start, frames.ZERO)]
    for phases, end in ((_leg(start.position, top, _CLIMB_M_S), top), (level, goal)):
        began_s = waypoints[-1].time_s
        waypoints += [
            Waypoint(began_s + at_s, Pose(place, heading), velocity) for at_s, place, velocity in phases
        ]
        waypoints.append(Waypoint(waypoints[-1].time_s + _SETTLING_S, Pose(end, heading), frames.ZERO))
    if goal_yaw_rad is not None:
        waypoints[-1] = waypoints[-1]._replace(
            pose=Pose(goal, frames.quaternion_from_rpy(0.0, 0.0, goal_yaw_rad))
        )
    return waypoints
