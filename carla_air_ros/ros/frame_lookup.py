"""Finds a frame's pose in the TF tree. `tf2_ros` is not among the ROS 2 wheels."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.names import suggestion
from carla_air_ros.ros.fields import BadInput, check_numbers, find_type, quaternion_of, vector_of
from carla_air_ros.ros.publisher import latched_qos

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
LOOKUP_S = 5.0  # DDS can take 3 s to connect a new subscriber
_DEPTH, _CHECK_PERIOD_S = 100, 0.05

Edge = tuple[str, Pose]  # a frame's parent, and the frame's pose in that parent


def edge_of(stamped: Any) -> Edge:
    """The edge in a `TransformStamped`."""
    transform = stamped.transform
    return stamped.header.frame_id, Pose(vector_of(transform.translation), quaternion_of(transform.rotation))


def pose_in_root(frame: str, parent_of: Callable[[str], Edge | None]) -> Edge:
    """The root of a frame's tree, and the frame's pose in it. `parent_of` gives one edge, or None."""
    pose, visited = Pose(), set()  # another node's transform could close a loop
    while frame not in visited and (edge := parent_of(frame)) is not None:
        visited.add(frame)
        frame, pose = edge[0], frames.compose(edge[1], pose)
    return frame, pose


class FrameLookup:
    """One search for a frame's newest pose in a target frame. Only the node's executor may use it.

    It reads `tf` only while it searches, since decoding every message would slow the node. `known` gives the
    poses in the target frame that need no `tf`, which is silent during a pause.
    """

    def __init__(
        self, node: Node, frame: str, target: str, known: Callable[[str], Pose | None] = lambda _: None
    ) -> None:
        self.pose: Future[Pose] = Future()  # fails with `BadInput`
        self._node, self._frame, self._target, self._known = node, frame.lstrip("/"), target, known
        self._edges: dict[str, Edge] = {}
        self._deadline = time.monotonic() + LOOKUP_S
        if (pose := self._find()) is not None:
            self.pose.set_result(pose)
        elif (message_type := find_type(TF_MESSAGE)) is None:
            self.pose.set_exception(BadInput(f"the frame '{frame}' cannot be looked up without tf2_msgs"))
        else:
            self._subscriptions = [
                node.create_subscription(message_type, topic, self._on_transforms, qos)
                for topic, qos in (("tf", _DEPTH), ("tf_static", latched_qos(_DEPTH)))
            ]
            clock = Clock(clock_type=ClockType.STEADY_TIME)
            self._timer = node.create_timer(_CHECK_PERIOD_S, self._check, clock=clock)

    def _on_transforms(self, message: Any) -> None:
        for stamped in message.transforms:
            try:
                check_numbers(stamped.transform)
            except BadInput:  # tf2 ignores such a transform too
                continue
            self._edges[stamped.child_frame_id] = edge_of(stamped)

    def _parent_of(self, frame: str) -> Edge | None:
        if frame != self._target and (pose := self._known(frame)) is not None:
            return self._target, pose
        return self._edges.get(frame)

    def _find(self) -> Pose | None:
        root, pose = pose_in_root(self._frame, self._parent_of)
        targets_root, target = pose_in_root(self._target, self._parent_of)
        return frames.relative(target, pose) if root == targets_root else None

    def _check(self) -> None:
        pose = self._find()
        if self.pose.done() or (pose is None and time.monotonic() < self._deadline):
            return
        self._node.destroy_timer(self._timer)
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        if pose is not None:
            self.pose.set_result(pose)
            return
        # A frame that is known, but not connected, is not misspelt.
        known = {*self._edges, *(parent for parent, _ in self._edges.values())}
        hint = "" if self._frame in known else suggestion(self._frame, known)
        self.pose.set_exception(
            BadInput(
                f"TF has not connected the frame '{self._frame[:200]}' to '{self._target}' within "
                f"{LOOKUP_S:g} s (during a pause, the frames that move are not published){hint}"
            )
        )
