"""The topics that a planner reads. All are reliable, because EGO-Planner's subscriptions are."""

import array
from typing import Any

import numpy as np
from sensor_msgs.msg import PointField

from carla_air_ros.client import ClientNode
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tools.planner_adapter.columns import Columns, DepthView

POSE = "geometry_msgs/msg/PoseStamped"
RANGE_M, CEILING_M = 8.0, 5.0  # of the columns that the planner is shown
_TYPES = {
    "odom_world": "nav_msgs/msg/Odometry",
    "camera_pose": POSE,
    "depth": "sensor_msgs/msg/Image",
    "cloud": "sensor_msgs/msg/PointCloud2",
    "goal_in_world": POSE,
}
_XYZ = [
    {"name": name, "offset": 4 * i, "datatype": PointField.FLOAT32, "count": 1}
    for i, name in enumerate("xyz")
]
_FAR_MM = 65535


def millimetres(depth_m: np.ndarray) -> np.ndarray:
    """The sky is far, and not 0: EGO-Planner clears the pixel to the left of a 0, which erases thin poles."""
    return np.rint(np.clip(np.nan_to_num(depth_m * 1000.0, posinf=_FAR_MM), 0, _FAR_MM)).astype("<u2")


class PlannerInputs:
    """The publishers of the planner's odometry, camera pose, depth, cloud and goal."""

    def __init__(self, node: ClientNode, prefix: str, frame: str, fills_overhangs: bool) -> None:
        self._node, self._prefix, self._frame, self._fills_overhangs = node, prefix, frame, fills_overhangs
        self._publishers = {name: node.publisher(f"{prefix}/{name}", kind) for name, kind in _TYPES.items()}
        self.columns = Columns()
        self._goal_readers = 0

    def is_read(self, name: str) -> bool:
        return self._publishers[name].get_subscription_count() > 0

    def has_new_planner(self) -> bool:
        """Whether the goals have gained a reader since the last call. DDS counts a dead one for a while."""
        before, self._goal_readers = (
            self._goal_readers,
            self._publishers["goal_in_world"].get_subscription_count(),
        )
        return self._goal_readers > before

    def _publish(self, name: str, stamp: Any, **fields: Any) -> None:
        header = {"stamp": (stamp.sec, stamp.nanosec), "frame_id": self._frame}
        self._node.publish(f"{self._prefix}/{name}", _TYPES[name], {"header": header, **fields})

    def publish_odometry(self, odometry: Any, motion: Motion) -> None:
        """Against the rule of `Odometry`, the twist is in the header's frame, as these planners read it."""
        twist = {"linear": motion.velocity, "angular": motion.angular_velocity}
        fields = {"pose": {"pose": motion.pose}, "twist": {"twist": twist}}
        self._publish("odom_world", odometry.header.stamp, child_frame_id=self._frame, **fields)

    def publish_goal(self, stamp: Any, goal: Pose) -> None:
        self._publish("goal_in_world", stamp, pose=goal)

    def publish_view(self, image: Any, view: DepthView) -> None:
        self.columns.add(view)
        if self.is_read("cloud"):
            self._publish_cloud(image.header.stamp, view.pose)
        # Once EGO-Planner has had an image, it takes one from below its map as the loss of the camera.
        if view.pose.position[2] <= 0:
            return
        # The planner's synchronizer passes a pair on at once only if the stamps are equal.
        self._publish("camera_pose", image.header.stamp, pose=view.pose)
        if self.is_read("depth"):
            depth_m = self.columns.depth_m(view, RANGE_M) if self._fills_overhangs else view.depth_m
            image.encoding, image.step = "16UC1", 2 * image.width
            image.data = array.array("B", millimetres(depth_m).tobytes())
            self._publishers["depth"].publish(image)

    def _publish_cloud(self, stamp: Any, camera: Pose) -> None:
        """EGO-Planner replaces its map by each cloud, but skips an empty one. So one point is underground."""
        underground = (*camera.position[:2], -CEILING_M)
        points = np.vstack([self.columns.cloud(camera.position, RANGE_M, CEILING_M), underground])
        data = array.array("B", points.astype("<f4").tobytes())
        layout = {"height": 1, "width": len(points), "point_step": 12, "row_step": len(data), "fields": _XYZ}
        self._publish("cloud", stamp, **layout, data=data, is_dense=True)
