"""Draws every `nav_msgs/Path` of the namespace."""

from typing import Any

import numpy as np
from rclpy.qos import QoSProfile

from carla_air_ros.client.node import AERIAL_NODE
from carla_air_ros.frames import Pose
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.readers import read_path
from carla_air_ros.tools.view.stage import node_name, place

PATH = "nav_msgs/msg/Path"
GROUND_RGB, AERIAL_RGB = (20, 184, 110), (240, 120, 20)
WIDTH_PX, LIFT_M = 5.0, 0.25  # a line at a road's own height would flicker


class Paths:
    """The display of the paths. A path goes when its last publisher does."""

    def __init__(self, context: ViewContext) -> None:
        self._context = context
        self._qos: dict[str, QoSProfile] = {}
        self._lines: dict[str, tuple[str, Any]] = {}  # by topic, each with its frame

    def find_topics(self) -> None:
        context = self._context
        self._qos = {topic: context.subscriptions.offered_qos(topic) for topic in context.topics_of(PATH)}
        for topic in self._lines.keys() - self._qos.keys():
            self._lines.pop(topic)[1].remove()

    def update(self) -> None:
        for topic, qos in self._qos.items():
            if (data := self._context.subscriptions.newest(topic, PATH, qos)) is not None:
                with self._context.status.reading(topic):
                    self._draw(topic, *read_path(data))
        for frame, line in self._lines.values():
            pose_in_map = self._context.tree.pose(frame)
            place(line, pose_in_map or Pose())
            line.visible = pose_in_map is not None

    def _draw(self, topic: str, frame: str, points: np.ndarray) -> None:
        if topic in self._lines:
            self._lines.pop(topic)[1].remove()
        if len(points) > 1:
            line = self._context.server.scene.add_line_segments(
                node_name("paths", topic),
                np.stack([points[:-1], points[1:]], axis=1) + (0.0, 0.0, LIFT_M),
                AERIAL_RGB if topic.startswith(f"{AERIAL_NODE}/") else GROUND_RGB,
                thickness=WIDTH_PX,
                thickness_units="screen",
            )
            self._lines[topic] = (frame, line)
