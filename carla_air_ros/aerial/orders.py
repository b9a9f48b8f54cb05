"""A drone's command in progress, and the rules that say whether it has succeeded. No ROS, no simulator."""

import enum
import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.aerial.guidance import AttitudeSetpoint, Setpoint, Trajectory, Waypoint
from carla_air_ros.frames import Motion

ARRIVED_M, ARRIVED_M_S, ARRIVED_RAD = 0.2, 0.15, 0.1
# A drone that has not come this much nearer to its goal within this time will not reach it.
PROGRESS_M, STALLED_S = 0.1, 5.0
_TURNING_BACK_M_S2 = 2.0


class Outcome(NamedTuple):
    """How a command has ended, with the fields of a `Trigger` response."""

    success: bool
    message: str = ""


class OrderKind(enum.Enum):
    """The kinds of command, by their names in `DroneState.command`."""

    VELOCITY = "velocity"
    ATTITUDE = "attitude"
    GOAL = "goal"
    TRAJECTORY = "trajectory"
    TAKE_OFF = "take_off"
    LAND = "land"
    CARRY = "carry"
    HOVER = "hover"


@dataclass
class Order:
    """One command in progress: what to fly, and until when. `done` says whether it succeeded."""

    kind: OrderKind
    setpoint: Callable[[], Setpoint | AttitudeSetpoint]
    until_s: float = math.inf
    then_stop: bool = False
    once_s: float | None = None  # the setpoint is sent once, without corrections and for this long
    goal: Waypoint | None = None
    check_done: Callable[[], None] | None = None  # called at each tick until the order is done
    carried: Callable[[], Motion | None] | None = None  # where to teleport the drone for the coming tick
    done: Future[Outcome] = field(default_factory=Future)
    is_sent: bool = False

    def end(self, failure: str = "") -> None:
        if not self.done.done():
            self.done.set_result(Outcome(not failure, failure))


class ArrivalJudge:
    """Judges a flight along a path by the drone's motion. A `tolerance_m` of 0 allows any way to the end."""

    def __init__(self, path: Trajectory, start_s: float, start: Motion, tolerance_m: float = 0.0) -> None:
        self._path, self._goal, self._tolerance_m = path, path.waypoints[-1], tolerance_m
        self._least_error = math.inf
        turning_back_s = 2 * math.hypot(*start.velocity) / _TURNING_BACK_M_S2
        self._deadline_s = max(start_s, self._goal.at_s) + turning_back_s + STALLED_S

    def outcome(self, now_s: float, now: Motion) -> Outcome | None:
        """None while the drone is on its way."""
        goal, (position, orientation) = self._goal, now.pose
        if self._tolerance_m and (off_m := math.dist(position, self._path.at(now_s)[0])) > self._tolerance_m:
            return Outcome(
                False,
                f"the drone is {off_m:.1f} m from where the trajectory is now, and path_tolerance is "
                f"{self._tolerance_m:g} m. The trajectory is too fast or too far, or the way is blocked",
            )
        if now_s < goal.at_s:
            return None
        distance_m = math.dist(position, goal.position)
        turn_rad = abs(math.remainder(goal.yaw_rad - frames.yaw_of(orientation), math.tau))
        if distance_m < ARRIVED_M and turn_rad < ARRIVED_RAD and math.hypot(*now.velocity) < ARRIVED_M_S:
            return Outcome(True)
        if (error := distance_m + turn_rad) < self._least_error - PROGRESS_M:  # a radian counts as a metre
            self._least_error, self._deadline_s = error, max(self._deadline_s, now_s + STALLED_S)
        if now_s <= self._deadline_s:
            return None
        x, y, z = position
        return Outcome(
            False,
            f"the drone is at ({x:.1f}, {y:.1f}, {z:.1f}) in map, {distance_m:.1f} m from its goal, and has "
            f"come no nearer for {STALLED_S:g} s. Something blocks the drone or has lifted it, or another "
            "client commands it",
        )
