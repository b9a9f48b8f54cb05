"""One drone's actions: `go_to_pose`, `follow_trajectory`, `take_off` and `land`."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Future

from rclpy.serialization import serialize_message

from carla_air_ros import frames
from carla_air_ros.aerial import trajectory_message
from carla_air_ros.aerial.commands import Locator, follow_trajectory
from carla_air_ros.aerial.flight_controller import FlightController
from carla_air_ros.aerial.orders import Outcome
from carla_air_ros.frames import Pose
from carla_air_ros.messages.commands import failure
from carla_air_ros.names import MAP
from carla_air_ros.ros.action import ActionGoal
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import BadInput, Fields, check_numbers, pose_of, stamp_of
from carla_air_ros.ros.frame_lookup import FrameLookup

FEEDBACK_PERIOD_S = 0.1
MIN_TAKEOFF_M, MAX_TAKEOFF_M = 0.3, 1000.0

Begin = Callable[[], Future[Outcome]]


class DroneActions:
    """The action servers of one drone. A goal is a command like any other, so a newer command ends it."""

    def __init__(self, group: EndpointGroup, controller: FlightController, locate: Locator) -> None:
        self._ros, self._controller, self._locate = group.ros, controller, locate
        self._map_frame = group.frame_id(MAP)
        self._flying: ActionGoal | None = None
        self._waiting: ActionGoal | None = None  # the last goal whose frame had to be looked up
        self._feedback_at_s = -math.inf
        for name, type_name, start in (
            ("go_to_pose", "GoToPose", self._go_to_pose),
            ("follow_trajectory", "FollowTrajectory", self._follow_trajectory),
            ("take_off", "TakeOff", self._take_off),
            ("land", "Land", lambda goal: self._fly(goal, controller.land)),
        ):
            group.create_action(name, f"carla_air_msgs/action/{type_name}", start, self._failure)

    def _stamped_pose(self) -> Fields:
        header = {"stamp": stamp_of(round(self._controller.now_s * 1e9)), "frame_id": self._map_frame}
        return {"header": header, "pose": self._controller.drone.latest_visible.pose}

    def _failure(self, error: Exception) -> Fields:
        return {**failure(error), "final_pose": self._stamped_pose()}

    def _go_to_pose(self, goal: ActionGoal) -> None:
        check_numbers(goal.request)
        stamped = goal.request.pose
        self._fly_in_frame(
            goal,
            stamped.header.frame_id,
            lambda frame: self._controller.go_to(
                frames.compose(frame, pose_of(stamped.pose)), is_judged=True
            ),
        )

    def _follow_trajectory(self, goal: ActionGoal) -> None:
        trajectory, tolerance_m = goal.request.trajectory, goal.request.path_tolerance
        if not 0 < len(trajectory.points) <= trajectory_message.MAX_POINTS:
            most = trajectory_message.MAX_POINTS
            raise BadInput(f"the trajectory has {len(trajectory.points)} points, and needs from 1 to {most}")
        if not tolerance_m >= 0:
            raise BadInput(f"path_tolerance is {tolerance_m}, but it must be 0 or more")
        message = trajectory_message.decode_trajectory(serialize_message(trajectory))
        self._fly_in_frame(
            goal,
            trajectory.header.frame_id,
            lambda frame: follow_trajectory(self._controller, message, frame, tolerance_m),
        )

    def _take_off(self, goal: ActionGoal) -> None:
        if not MIN_TAKEOFF_M <= (height_m := goal.request.height) <= MAX_TAKEOFF_M:
            raise BadInput(
                f"height is {height_m}, but it must be from {MIN_TAKEOFF_M} to {MAX_TAKEOFF_M:g} m"
            )
        self._fly(goal, functools.partial(self._controller.take_off, height_m))

    def _known_pose(self, frame_id: str) -> Pose | None:
        try:
            return self._locate(self._ros.frame_names.own(frame_id) or MAP)
        except BadInput:
            return None

    def _fly_in_frame(
        self, goal: ActionGoal, frame_id: str, begin: Callable[[Pose], Future[Outcome]]
    ) -> None:
        """Begin a flight as soon as the pose of its frame in `map` is known."""
        ros = self._ros
        if (frame := self._known_pose(frame_id)) is not None:
            self._fly(goal, functools.partial(begin, frame))
            return

        self._waiting, order_count = goal, self._controller.order_count

        def begin_if_newest(frame: Pose) -> Future[Outcome]:
            if self._waiting is not goal or self._controller.order_count != order_count:
                raise BadInput("a newer command or a reset came while the goal's frame was looked up")
            return begin(frame)

        def on_found(found: Future[Pose]) -> None:
            ros.start_goal(
                goal, lambda _: self._fly(goal, lambda: begin_if_newest(found.result())), self._failure
            )

        def look_up() -> None:
            FrameLookup(ros.node, frame_id, self._map_frame, self._known_pose).pose.add_done_callback(
                on_found
            )

        ros.executor.post(look_up)

    def _fly(self, goal: ActionGoal, begin: Begin) -> None:
        flight = begin()
        self._flying, self._feedback_at_s = goal, -math.inf

        def on_end(_: object) -> None:
            outcome = flight.result()
            end = goal.succeed if outcome.success else goal.fail
            end({**outcome._asdict(), "final_pose": self._stamped_pose()})

        flight.add_done_callback(on_end)
        self._ros.on_cancel(goal, functools.partial(self._controller.cancel, flight))

    def on_tick(self, now_s: float) -> None:
        goal = self._flying
        if goal is None or not goal.is_open or now_s < self._feedback_at_s - 1e-6:
            return
        self._feedback_at_s = now_s + FEEDBACK_PERIOD_S
        feedback: Fields = {"current_pose": self._stamped_pose()}
        if (distance_m := self._controller.distance_to_goal_m) is not None:
            feedback["distance_remaining"] = distance_m
        goal.publish_feedback(feedback)
