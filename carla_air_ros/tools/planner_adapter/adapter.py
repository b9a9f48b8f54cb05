"""The node between one drone of the bridge and a planner. It acts once per tick, at the drone's odometry."""

import argparse
import math
from typing import Any

from rclpy.serialization import deserialize_message

from carla_air_ros import frames
from carla_air_ros.client import LATCHED, ClientNode, Waypoint, motion_of, stamp_ns
from carla_air_ros.client.interrupts import deferred_interrupts
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ros.fields import BadInput, check_numbers, pose_of, stamp_of
from carla_air_ros.ros.frame_lookup import TF_MESSAGE
from carla_air_ros.tools.planner_adapter.depth_camera import DepthCamera, sensor_qos
from carla_air_ros.tools.planner_adapter.pilot import FLIGHT_Z_M, Pilot, Situation
from carla_air_ros.tools.planner_adapter.planner_inputs import POSE, PlannerInputs
from carla_air_ros.tools.planner_adapter.position_command import PositionCommand, command_type, read_command

DEPTH_TIMEOUT_S = 1.0
_STILL_M_S, _STILL_S = 0.3, 1.0
_TEXT, _TRAJECTORY = "std_msgs/msg/String", "trajectory_msgs/msg/MultiDOFJointTrajectory"


class PlannerAdapter:
    """One drone's adapter. The planner's frame has the axes of `map`, and lies at the drone's start."""

    def __init__(
        self, node: ClientNode, drone_prefix: str, depth_topic: str, options: argparse.Namespace
    ) -> None:
        self._node, self._options = node, options
        self._inputs = PlannerInputs(node, options.prefix, options.frame, not options.raw_depth)
        self._camera = DepthCamera(node, depth_topic, options.intrinsics)
        self._pilot = Pilot(self, options.take_off)
        self._origin_in_map: Vector | None = None
        self._odometry: Any = None
        self._early_goal: Any = None
        self._seen_ns, self._still_since_s = -math.inf, math.inf
        self._last_refusal = ""
        self._trajectory_topic, self._status_topic = f"{drone_prefix}/trajectory", f"{options.prefix}/status"
        node.publisher(self._trajectory_topic, _TRAJECTORY)
        node.publisher(self._status_topic, _TEXT, LATCHED)
        self._command_type = command_type(options.command_type)
        self._commands = node.queue(f"{options.prefix}/position_cmd", options.command_type, sensor_qos(1))
        self._flight_state = node.follow(f"{drone_prefix}/flight_state", _TEXT, LATCHED)
        node.subscribe(f"{drone_prefix}/odometry", "nav_msgs/msg/Odometry", self._on_odometry, sensor_qos(5))
        node.subscribe(f"{options.prefix}/goal_pose", POSE, self._on_goal)

    def run(self) -> None:
        self._node.spin_until(self._pass_images_on, math.inf, 1.0)

    def report(self, sentence: str) -> None:
        print(sentence, flush=True)
        self._node.publish(self._status_topic, _TEXT, {"data": sentence})

    def send_goal(self, goal: Pose) -> None:
        self._inputs.publish_goal(self._odometry.header.stamp, goal)
        self.report(f"The planner has the goal {_text(goal.position)} in {self._options.frame}.")

    def gap_m(self, way: list[Vector]) -> float:
        return math.inf if self._options.no_guard else self._inputs.columns.gap_m(way)

    def fly(self, waypoints: list[Waypoint]) -> None:
        """A trajectory, since the bridge's controller for those makes up for SimpleFlight's lag."""
        points = [
            {
                "transforms": [self._shifted(pose, 1)],
                "velocities": [{"linear": velocity}],
                "time_from_start": stamp_of(round(time_s * 1e9)),
            }
            for time_s, pose, velocity in waypoints
        ]
        header = {"stamp": stamp_of(stamp_ns(self._odometry)), "frame_id": self._odometry.header.frame_id}
        self._node.publish(self._trajectory_topic, _TRAJECTORY, {"header": header, "points": points})

    def _shifted(self, pose: Pose, sign: int) -> Pose:
        """From the planner's frame to `map` with the sign 1, and back with -1."""
        assert self._origin_in_map is not None
        return pose._replace(position=frames.add(pose.position, self._origin_in_map, sign))

    def _place_frame(self, odometry: Any, is_landed: bool) -> None:
        """The planner's map is centred on its origin, and its flight height is fixed."""
        options, map_frame = self._options, odometry.header.frame_id
        lift_m = (options.height if is_landed else 0.0) - FLIGHT_Z_M
        x, y, z = options.origin or frames.add(pose_of(odometry.pose.pose).position, (0.0, 0.0, lift_m))
        origin = self._origin_in_map = (x, y, z)
        edge = {"header": {"frame_id": map_frame}, "child_frame_id": options.frame, "transform": Pose(origin)}
        self._node.publish("tf_static", TF_MESSAGE, {"transforms": [edge]}, LATCHED)
        self.report(f"The frame {options.frame} is at {_text(origin)} in {map_frame}.")
        if self._early_goal is not None:
            self._on_goal(self._early_goal)

    def _on_odometry(self, odometry: Any) -> None:
        self._odometry = odometry
        state = self._flight_state[0].data if self._flight_state else "falling"
        motion, now_s = motion_of(odometry), stamp_ns(odometry) / 1e9
        if self._origin_in_map is None:
            # A drone that bounces after its fall counts as flying, so wait until it hovers.
            is_still = state != "falling" and math.hypot(*motion.velocity) < _STILL_M_S
            self._still_since_s = min(self._still_since_s, now_s) if is_still else math.inf
            if state != "landed" and now_s < self._still_since_s + _STILL_S:
                return
            self._place_frame(odometry, state != "flying")
        motion = motion._replace(pose=self._shifted(motion.pose, -1))
        self._camera.on_odometry(odometry, motion.pose)
        now = Situation(now_s, motion, state != "flying", self._hindrance())
        if self._inputs.has_new_planner():
            self._pilot.on_new_planner(now_s)
        self._pilot.on_tick(now, self._take_command())
        if not self._pilot.is_climbing:  # a planner with a list of waypoints starts at its first odometry
            self._inputs.publish_odometry(odometry, motion)

    def _hindrance(self) -> str:
        if not self._inputs.is_read("odom_world"):
            return f"no planner reads {self._options.prefix}/odom_world"
        if abs(stamp_ns(self._odometry) - self._seen_ns) > DEPTH_TIMEOUT_S * 1e9:
            if self._camera.has_images:
                return f"TF does not put the camera of {self._camera.topic} on the drone"
            return f"no image arrives on {self._camera.topic}"
        return ""

    def _pass_images_on(self) -> None:
        with deferred_interrupts():  # rclpy's decoder turns a KeyboardInterrupt into another error
            for image, view in self._camera.take_views():
                self._seen_ns = stamp_ns(image)
                self._inputs.publish_view(image, view)

    def _take_command(self) -> PositionCommand | None:
        for raw in self._commands.take():
            try:
                return read_command(deserialize_message(raw, self._command_type))
            except BadInput as error:
                if str(error) != self._last_refusal:
                    self._last_refusal = str(error)
                    self.report(f"A command of the planner is ignored: {error}.")
        return None

    def _on_goal(self, message: Any) -> None:
        if self._origin_in_map is None:
            self._early_goal = message
            return
        try:
            self._pilot.on_goal(self._goal_of(message))
        except BadInput as error:
            self.report(f"A goal is ignored: {error}.")

    def _goal_of(self, message: Any) -> Pose:
        check_numbers(message.pose)
        goal, own_frame, map_frame = (
            pose_of(message.pose),
            self._options.frame,
            self._odometry.header.frame_id,
        )
        if message.header.frame_id in ("", map_frame):
            goal = self._shifted(goal, -1)
        elif message.header.frame_id != own_frame:
            raise BadInput(f"its frame is '{message.header.frame_id}', and not {map_frame} or {own_frame}")
        if max(map(abs, goal.position[:2])) >= self._options.map_size / 2:
            raise BadInput(
                f"it is at {_text(goal.position)} in {own_frame}, outside the planner's map, which is "
                f"{self._options.map_size:g} m wide"
            )
        return goal


def _text(position: Vector) -> str:
    return "({:.2f}, {:.2f}, {:.2f})".format(*position)
