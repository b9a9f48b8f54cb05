"""Decides when the drone takes off, when the planner gets a goal, and which commands are flown. No ROS."""

import math
from typing import NamedTuple, Protocol

from carla_air_ros import frames
from carla_air_ros.client import Waypoint
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.tools.planner_adapter.position_command import PositionCommand

FLIGHT_Z_M = 1.0  # EGO-Planner puts every goal at this height of its frame
LOWEST_Z_M = 0.3  # its map begins at 0
MAX_ERROR_M, REJOIN_M = 1.5, 0.5
BODY_RADIUS_M = 0.45
ROOM_M, LONGEST_RETREAT_M = 1.0, 3.0  # EGO-Planner cannot start from within its margin around an obstacle
SETTLING_S = 0.5  # for the planner to fill its map, or to notice that its trajectory has ended
SILENCE_S, LONGEST_CLIMB_S = 1.0, 30.0
STUCK_S, MOST_RETRIES = 10.0, 3
_HOVER_M, _HOVER_M_S, _HOP_M, _SLACK_M = 0.15, 0.2, 0.5, 0.05


class Cockpit(Protocol):
    """What a pilot looks and acts through. Positions are in the planner's frame."""

    def gap_m(self, way: list[Vector]) -> float: ...

    def fly(self, waypoints: list[Waypoint]) -> None: ...

    def send_goal(self, goal: Pose) -> None: ...

    def report(self, sentence: str) -> None: ...


class Situation(NamedTuple):
    """The state at one tick. `hindrance` says why the planner cannot plan, if so."""

    now_s: float
    motion: Motion
    is_landed: bool = False
    hindrance: str = ""


class Pilot:
    """Stands between a planner and the drone.

    The planner plays its trajectory by the wall clock, and never looks whether the drone follows. After a
    pause its command is somewhere else, and the straight way there may lead through a wall.
    """

    def __init__(self, cockpit: Cockpit, takes_off_at_once: bool = False) -> None:
        self._cockpit, self._must_climb = cockpit, takes_off_at_once
        self._climb_to: Vector | None = None
        self._roomy_at: Vector | None = None  # the last place of the flight that had `ROOM_M`
        self._goal: Pose | None = None  # until the drone has been sent there
        self._is_goal_sent = self._is_following = self._has_reported_wait = False
        self._last: PositionCommand | None = None
        self._retry_at_s, self._retries = math.inf, 0  # after a stop before an obstacle
        self._climb_began_s = self._heard_s = self._changed_s = self._hindered_s = math.inf

    @property
    def is_climbing(self) -> bool:
        return self._must_climb or self._climb_to is not None

    def on_goal(self, goal: Pose) -> None:
        """A goal below the planner's map, as rviz2's tool gives, is raised to the flight height."""
        x, y, z = goal.position
        self._goal = goal._replace(position=(x, y, z if z >= LOWEST_Z_M else FLIGHT_Z_M))
        self._is_goal_sent = self._has_reported_wait = False
        self._retry_at_s, self._retries = math.inf, 0

    def on_new_planner(self, now_s: float) -> None:
        """A planner that was restarted has lost its goal and its map."""
        self._is_goal_sent, self._hindered_s = False, now_s

    def on_tick(self, now: Situation, command: PositionCommand | None) -> None:
        """`command` is the newest one since the last tick."""
        self._climb(now)
        if now.hindrance or self.is_climbing or now.now_s < self._hindered_s:
            self._hindered_s = now.now_s
        if command is not None:
            self._on_command(now, command)
        elif self._is_following and self._is_moving and now.now_s > self._heard_s + SILENCE_S:
            self._stop_following("the planner's commands have stopped")
        if self._goal is not None and not self._is_goal_sent and not self.is_climbing:
            self._send_goal(now, self._goal)
        elif self._goal is not None and now.now_s >= self._retry_at_s and not now.is_landed:
            self._retry(now)

    def _retry(self, now: Situation) -> None:
        """EGO-Planner can search for ever where it has stopped. A new goal makes it begin anew."""
        self._retry_at_s, self._retries = now.now_s + STUCK_S, self._retries + 1
        if self._retries > MOST_RETRIES:
            self._goal = None
            self._cockpit.report("The planner finds no way to the goal. Give another goal.")
        else:
            self._is_goal_sent = False
            self._cockpit.report(f"The planner has found no way for {STUCK_S:g} s, and gets the goal again.")

    @property
    def _is_moving(self) -> bool:
        return self._last is not None and not self._last.is_at_rest

    def _climb(self, now: Situation) -> None:
        (x, y, z), heading = now.motion.pose.position, frames.yaw_of(now.motion.pose.orientation)
        is_goal_due = self._goal is not None and not self._is_goal_sent
        if self._climb_to is None and (self._must_climb or is_goal_due) and (now.is_landed or z < LOWEST_Z_M):
            self._climb_to, self._is_following = (x, y, max(FLIGHT_Z_M, z + _HOP_M)), False
            self._climb_began_s = now.now_s
            self._cockpit.report("The drone takes off.")
        self._must_climb = False
        if self._climb_to is not None and now.now_s > self._climb_began_s + LONGEST_CLIMB_S:
            self._climb_to = self._goal = None
            self._cockpit.report(
                f"The take-off has failed: the drone does not hover after {LONGEST_CLIMB_S:g} s."
            )
        if self._climb_to is not None:
            self._cockpit.fly(PositionCommand(self._climb_to).waypoints(heading))
            if abs(z - self._climb_to[2]) < _HOVER_M and math.hypot(*now.motion.velocity) < _HOVER_M_S:
                self._climb_to = None

    def _send_goal(self, now: Situation, goal: Pose) -> None:
        """EGO-Planner aborts at a goal that comes before its odometry, and plans blindly without a map."""
        if now.now_s >= self._hindered_s + SETTLING_S:
            self._is_goal_sent, self._changed_s = True, now.now_s
            self._cockpit.send_goal(goal)
        elif now.hindrance and not self._has_reported_wait:
            self._has_reported_wait = True
            self._cockpit.report(f"The goal waits, because {now.hindrance}.")

    def _stop_following(self, reason: str) -> None:
        """The last trajectory ends in a stop, so nothing needs to be sent."""
        if self._is_following:
            self._is_following = False
            self._cockpit.report(f"The drone stops, because {reason}.")

    def _on_command(self, now: Situation, command: PositionCommand) -> None:
        is_repeat = self._last is not None and command.repeats(self._last)
        self._heard_s = now.now_s
        # A planner repeats its last command for ever, which must not undo a landing or the user's commands.
        if not is_repeat:
            self._last, self._changed_s = command, now.now_s
            self._follow(now, command)
        if not (self._goal and self._is_goal_sent and command.is_at_rest):
            return
        if math.dist(command.position[:2], self._goal.position[:2]) > REJOIN_M:
            return
        if self._is_following or now.is_landed:
            self._goal = None
        elif now.now_s >= self._changed_s + SETTLING_S:
            self._is_goal_sent = False
            self._cockpit.report("The planner has arrived without the drone, and gets the goal again.")

    def _follow(self, now: Situation, command: PositionCommand) -> None:
        here, heading_rad = now.motion.pose.position, frames.yaw_of(now.motion.pose.orientation)
        error_m, waypoints = math.dist(command.position, here), command.waypoints(heading_rad)
        if now.is_landed or self.is_climbing:
            self._stop_following("it is not in the air")
        elif now.hindrance:
            self._stop_following(now.hindrance)
        elif error_m > (MAX_ERROR_M if self._is_following else REJOIN_M):
            self._stop_following(f"the planner's command is {error_m:.1f} m away from it")
        elif self._is_blocked(here, [point.pose.position for point in waypoints]):
            # While EGO-Planner finds no new way, it goes on along the old one.
            back = self._roomy_at if self._is_following else None
            if (
                back
                and math.dist(here, back) < LONGEST_RETREAT_M
                and not self._is_blocked(here, [here, back])
            ):
                self._cockpit.fly(PositionCommand(back).waypoints(heading_rad))
            self._retry_at_s = min(self._retry_at_s, now.now_s + STUCK_S)
            self._stop_following("the planner's command leads into an obstacle or under an overhang")
        else:
            self._is_following = True
            if not command.is_at_rest:  # a planner that is stuck commands the drone to stay
                self._retry_at_s = math.inf
            self._cockpit.fly(waypoints)
            if self._cockpit.gap_m([frames.add(here, (0.0, 0.0, -ROOM_M))]) > ROOM_M:
                self._roomy_at = here

    def _is_blocked(self, here: Vector, way: list[Vector]) -> bool:
        """A drone that is too near to something may still move away from it."""
        gap_m = self._cockpit.gap_m(way)
        return gap_m < BODY_RADIUS_M and gap_m < self._cockpit.gap_m([here]) - _SLACK_M
