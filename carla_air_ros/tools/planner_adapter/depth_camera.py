"""Pairs each image of a drone's depth camera with the camera's pose at the image's stamp."""

import collections
from collections.abc import Iterator
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image

from carla_air_ros import frames
from carla_air_ros.client import ClientNode, image_array, required_type, stamp_ns
from carla_air_ros.client.transforms import MESSAGES_KEPT
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.frame_lookup import TF_MESSAGE, edge_of, pose_in_root
from carla_air_ros.tools.planner_adapter.columns import DepthView

_TICKS_KEPT, _IMAGES_KEPT = 200, 4
_SAME_PX = 0.5
Intrinsics = tuple[float, float, float, float]


def sensor_qos(depth: int) -> QoSProfile:
    """It matches the bridge's publishers whether they are reliable or not."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)


class DepthCamera:
    """The subscriptions to one depth camera. The drone's own pose comes from its odometry, not from TF."""

    def __init__(self, node: ClientNode, topic: str, expected: Intrinsics | None) -> None:
        self.topic, self._expected = topic, expected
        self._images: collections.deque[Image] = collections.deque(maxlen=_IMAGES_KEPT)
        node.subscribe(
            topic, "sensor_msgs/msg/Image", lambda image: self._images.append(image), sensor_qos(2)
        )
        # CARLA's cameras have it beside the image, and AirSim's below.
        info_topic = f"{topic.removesuffix('/image')}/camera_info"
        self._infos = node.queue(info_topic, "sensor_msgs/msg/CameraInfo", sensor_qos(1))
        latched = QoSProfile(depth=MESSAGES_KEPT, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._static_tf = node.queue("tf_static", TF_MESSAGE, latched)
        self._tf = node.queue("tf", TF_MESSAGE, MESSAGES_KEPT)
        self._intrinsics: Intrinsics | None = None
        self._body_frame = ""
        self._body_poses: dict[int, Pose] = {}
        # By child frame: its parent, and its poses by stamp. A static frame has the one stamp None.
        self._edges: dict[str, tuple[str, dict[int | None, Pose]]] = {}

    def on_odometry(self, odometry: Any, pose: Pose) -> None:
        """`pose` is the odometry's, in the frame in which the views are wanted."""
        self._body_frame = odometry.child_frame_id
        _keep(self._body_poses, stamp_ns(odometry), pose)

    @property
    def has_images(self) -> bool:
        return bool(self._images)

    def take_views(self) -> Iterator[tuple[Image, DepthView]]:
        """The images whose pose is known by now. An image that a newer one overtakes is dropped."""
        self._take_transforms()
        for raw in self._infos.take():
            self._on_info(deserialize_message(raw, CameraInfo))
        for image in list(self._images):
            if image.encoding != "32FC1":
                raise ConfigError(f"{self.topic} is no depth image: its encoding is {image.encoding}")
            if self._intrinsics and (pose := self._pose_of(image)):
                while self._images.popleft() is not image:
                    pass
                yield image, DepthView(image_array(image), self._intrinsics, pose)

    def _on_info(self, info: CameraInfo) -> None:
        fx, _, cx, _, fy, cy, *_ = map(float, info.k)
        if not (fx > 0 and fy > 0) or any(info.d) or info.distortion_model != "plumb_bob":
            raise ConfigError(f"{self.topic} is not from a pinhole camera")
        self._intrinsics = (fx, fy, cx - 0.5, cy - 0.5)  # the bridge puts the first pixel's centre at 0.5
        pairs = zip(self._intrinsics, self._expected or self._intrinsics, strict=True)
        if any(abs(real - expected) > _SAME_PX for real, expected in pairs):
            real, expected = (
                " ".join(f"{x:.1f}" for x in xs or ()) for xs in (self._intrinsics, self._expected)
            )
            raise ConfigError(
                f"the planner was given fx fy cx cy = {expected}, but {self.topic} has {real}. Give the "
                "simulator and the launch file the same settings.json."
            )

    def _take_transforms(self) -> None:
        for queue in (self._static_tf, self._tf):
            for raw in queue.take():
                for item in deserialize_message(raw, required_type(TF_MESSAGE)).transforms:
                    _, poses = self._edges.get(item.child_frame_id, ("", {}))
                    parent, pose = edge_of(item)
                    self._edges[item.child_frame_id] = (parent, poses)
                    _keep(poses, stamp_ns(item) if queue is self._tf else None, pose)

    def _pose_of(self, image: Image) -> Pose | None:
        time_ns = stamp_ns(image)

        def parent_of(frame: str) -> tuple[str, Pose] | None:
            parent, poses = self._edges.get(frame, ("", {}))
            pose = poses.get(time_ns) or poses.get(None)
            return (parent, pose) if pose and frame != self._body_frame else None

        root, in_body = pose_in_root(image.header.frame_id, parent_of)
        body = self._body_poses.get(time_ns)
        return frames.compose(body, in_body) if body and root == self._body_frame else None


def _keep(poses: dict[Any, Pose], time_ns: int | None, pose: Pose) -> None:
    poses[time_ns] = pose
    if len(poses) > _TICKS_KEPT:
        del poses[next(iter(poses))]
