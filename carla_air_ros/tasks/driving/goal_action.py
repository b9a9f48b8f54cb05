"""The action `go_to_pose` of the car that `drive` drives."""

import itertools
import math
from concurrent.futures import Future

from carla_air_ros import frames
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Pose
from carla_air_ros.messages.commands import failure
from carla_air_ros.ros.action import ActionEndpoint, ActionGoal, deliver_results
from carla_air_ros.ros.fields import BadInput, Fields, check_numbers, pose_of
from carla_air_ros.ros.frame_lookup import FrameLookup
from carla_air_ros.tasks.driving.drive_loop import STANDSTILL_M_S, DriveLoop
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.planner import NoRoute
from carla_air_ros.tasks.driving.route_publisher import GOAL_TOPIC
from carla_air_ros.tools.lanes.route import GOAL_RADIUS_M

ACTION_TYPE = "carla_air_msgs/action/GoToPose"
MOST_GOAL_OFF_LANE_M = 3.0  # from a lane's centre line. The car stays in its lane.
# Longer than a wait behind other cars at a red light.
STALLED_S, PROGRESS_M = 60.0, 1.0


class GoalAction:
    """The server of a car's `go_to_pose`. Its callbacks run while the drive loop waits for a tick."""

    def __init__(self, loop: DriveLoop, ego: EgoVehicle, action_type: object) -> None:
        self._loop, self._ego, self._node = loop, ego, ego.simulation.node
        self._map_frame = ego.simulation.map_frame
        self._goal: ActionGoal | None = None
        self._target = (0.0, 0.0)
        self._numbers, self._newest_number = itertools.count(1), 0  # goals by arrival; the last that began
        self._last = self._progress = loop.observation  # of the last tick, and of the last progress
        name = f"carla/{ego.name}/go_to_pose"
        self._endpoint = ActionEndpoint(self._node.node, name, action_type, self._on_goal, self._failure)

    def _stamped_pose(self) -> Fields:
        now = self._loop.observation
        pose = Pose(tuple(now.position), frames.quaternion_from_rpy(0.0, 0.0, now.yaw_rad))
        return {"header": self._ego.header(now), "pose": pose}

    def _failure(self, error: Exception) -> Fields:
        return {**failure(error), "final_pose": self._stamped_pose()}

    def _on_goal(self, goal: ActionGoal) -> None:
        frame = goal.request.pose.header.frame_id or self._map_frame
        number, lookup = next(self._numbers), FrameLookup(self._node.node, frame, self._map_frame)
        lookup.pose.add_done_callback(lambda found: self._begin(goal, number, found))

    def on_topic_goal(self) -> None:
        self._newest_number = next(self._numbers)
        self._give_up(f"a goal on {GOAL_TOPIC} replaced this goal")

    def _begin(self, goal: ActionGoal, number: int, frame: Future[Pose]) -> None:
        """A goal that has no route leaves the present drive alone."""
        try:
            check_numbers(goal.request)
            if goal.is_cancel_requested or not goal.is_open:
                raise BadInput("the goal was canceled")
            if number < self._newest_number:
                raise BadInput("a newer goal came while this goal's frame was looked up")
            x, y, _ = frames.compose(frame.result(), pose_of(goal.request.pose.pose)).position
            route = self._loop.plan(x, y)
            if (off_m := math.dist(route.points[-1, :2], (x, y))) > MOST_GOAL_OFF_LANE_M:
                raise NoRoute(
                    f"the goal at ({x:.1f}, {y:.1f}) is {off_m:.1f} m from the centre of the nearest "
                    f"lane; the limit is {MOST_GOAL_OFF_LANE_M:g} m"
                )
        except (BadInput, NoRoute) as error:
            goal.fail(self._failure(error))
            return
        self._give_up("a newer goal replaced this goal")
        self._newest_number = number
        self._loop.begin(route)
        self._goal, self._target = goal, tuple(route.points[-1, :2])
        self._last = self._progress = self._loop.observation
        goal.on_cancel = lambda: self._give_up("the goal was canceled") if self._goal is goal else None

    def _give_up(self, reason: str) -> None:
        """Fail the present goal, if there is one, and let the car brake."""
        if (goal := self._goal) is not None:
            self._goal = None
            self._loop.withdraw()
            goal.fail(self._failure(BadInput(reason)))

    def on_tick(self) -> None:
        """Judge the goal. Call this when the loop has advanced, before it answers the tick."""
        if (goal := self._goal) is None:
            return
        last, now = self._last, self._loop.observation
        self._last = now
        try:
            self._ego.require_driven(last, now)
        except BridgeError as error:
            return self._give_up(str(error))
        if math.dist(now.position, self._progress.position) > PROGRESS_M:
            self._progress = now
        left_m = self._loop.left_m
        if left_m is None and abs(now.speed_m_s) < STANDSTILL_M_S:
            if (past_m := math.dist(now.position[:2], self._target)) > 2 * GOAL_RADIUS_M:
                return self._give_up(f"the car has passed the goal, and stands {past_m:.1f} m from it")
            self._goal = None
            goal.succeed({"success": True, "final_pose": self._stamped_pose()})
        elif now.stamp_ns - self._progress.stamp_ns > STALLED_S * 1e9:
            self._give_up(f"the car has not moved for {STALLED_S:g} s, because {self._loop.standstill_cause}")
        else:
            goal.publish_feedback({"current_pose": self._stamped_pose(), "distance_remaining": left_m or 0.0})

    def close(self, reason: str) -> None:
        deliver_results([self._endpoint], reason, self._node.spin_once)
        self._endpoint.destroy()
