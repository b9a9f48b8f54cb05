"""Shows the cameras and point clouds that the user has chosen."""

import re
from typing import Any

import numpy as np
from sensor_msgs.msg import Image, PointCloud2

from carla_air_ros import frames
from carla_air_ros.client import stamp_ns
from carla_air_ros.client.node import AERIAL_NODE
from carla_air_ros.ros.fields import decode_message
from carla_air_ros.tools.view.context import ViewContext
from carla_air_ros.tools.view.inbox import NONE, Choice
from carla_air_ros.tools.view.samples import cloud_points, height_colours, picture_rgb
from carla_air_ros.tools.view.stage import node_name, place

IMAGE, CLOUD = "sensor_msgs/msg/Image", "sensor_msgs/msg/PointCloud2"
SLOTS = 2  # of each kind
PANEL_WIDTH_PX, MARGIN_PX, POINT_SIZE_M, JPEG_QUALITY = 320, 16, 0.04, 80
# What is shown until the user chooses: the first topic that matches the first pattern that has a match.
_FIRST_CAMERA = (r"carla/.*rgb_front/image", r"carla/.*rgb.*", rf"{AERIAL_NODE}/.*/Scene", r"carla/.*")
_FIRST_CLOUD = (r"carla/.*/lidar", rf"(carla|{AERIAL_NODE})/.*lidar.*")


def _by_short_name(topics: list[str]) -> dict[str, str]:
    """The topics by names that fit the panel, such as `ego_vehicle/rgb_front`."""
    names = [re.sub(rf"^(carla|{AERIAL_NODE})/|/image$", "", topic) for topic in topics]
    return {n if names.count(n) == 1 else f"/{topic}": topic for n, topic in zip(names, topics, strict=True)}


class _Slot:
    """A drop-down list of the topics of one type, and the scene node or picture of the chosen topic."""

    def __init__(self, context: ViewContext, label: str, type_name: str, preferred: tuple[str, ...]) -> None:
        self._context, self._type_name, self._preferred = context, type_name, preferred
        self.label, self.choice = label, Choice(context.server.gui, context.inbox, label)
        self.topic: str | None = None
        self.shown: Any = None
        self._topics: dict[str, str] = {}
        self._default: str | None = None

    def find_topics(self) -> None:
        # The events of an event camera are pixels, not points in space.
        topics = [t for t in self._context.topics_of(self._type_name) if not t.endswith("/events")]
        self._topics = _by_short_name(topics)
        matches = (n for p in self._preferred for n, topic in self._topics.items() if re.fullmatch(p, topic))
        self._default = next(matches, None)

    def follow_choice(self) -> None:
        topic = self._topics.get(self.choice.offer([NONE, *self._topics], self._default))
        if topic != self.topic and self.shown is not None:
            self.shown.remove()
            self.shown = None
        self.topic = topic


class Sensors:
    """The choice of sensors, the panel with their pictures, and their clouds in the scene."""

    def __init__(self, context: ViewContext) -> None:
        self._context, gui = context, context.server.gui
        with gui.add_folder("Sensors"):
            self._slots = {
                type_name: [
                    _Slot(context, f"{label} {number + 1}", type_name, () if number else preferred)
                    for number in range(SLOTS)
                ]
                for label, type_name, preferred in (
                    ("Camera", IMAGE, _FIRST_CAMERA),
                    ("Cloud", CLOUD, _FIRST_CLOUD),
                )
            }
        self._panel = gui.add_panel(visible=False)
        self._pictures = self._panel.add_tab("Cameras")
        self._panel.float(x=MARGIN_PX, y=MARGIN_PX, width=PANEL_WIDTH_PX)

    def find_topics(self) -> None:
        for slot in (*self._slots[IMAGE], *self._slots[CLOUD]):
            slot.find_topics()

    def update(self, is_due: bool) -> None:
        """Keep the chosen topics subscribed, and show their newest samples if `is_due`."""
        subscriptions = self._context.subscriptions
        for type_name, kind, show in (
            (IMAGE, Image, self._show_image),
            (CLOUD, PointCloud2, self._show_cloud),
        ):
            slots = self._slots[type_name]
            for slot in slots:
                slot.follow_choice()
            for topic in {slot.topic for slot in slots if slot.topic is not None}:
                if not is_due:
                    subscriptions.keep(topic, type_name)
                elif (data := subscriptions.newest(topic, type_name)) is not None:
                    with self._context.status.reading(topic):
                        show(next(slot for slot in slots if slot.topic == topic), decode_message(kind, data))
        self._panel.visible = any(slot.shown is not None for slot in self._slots[IMAGE])

    def _show_image(self, slot: _Slot, image: Image) -> None:
        pixels = picture_rgb(image)
        if slot.shown is not None:
            slot.shown.image = pixels
            return
        with self._pictures:
            slot.shown = self._context.server.gui.add_image(
                pixels,
                label=slot.choice.value,
                format="jpeg",
                jpeg_quality=JPEG_QUALITY,
                order=self._slots[IMAGE].index(slot),
            )

    def _show_cloud(self, slot: _Slot, cloud: PointCloud2) -> None:
        context, frame = self._context, cloud.header.frame_id
        if (pose_in_map := context.tree.pose(frame, stamp_ns(cloud))) is None:
            if context.tree.is_filled:
                missing = f"TF does not connect its frame '{frame}' to '{context.tree.fixed_frame}'"
                context.status.warn(slot.label, f"The view cannot show {slot.topic}: {missing}.", life_s=1.0)
            return
        points = cloud_points(cloud)
        up_x, up_y, up_z = frames.unrotate(pose_in_map.orientation, (0.0, 0.0, 1.0))
        colours = height_colours(points[:, 0] * up_x + points[:, 1] * up_y + points[:, 2] * up_z)
        if slot.shown is None:
            slot.shown = context.server.scene.add_point_cloud(
                node_name("clouds", slot.label),
                np.zeros((0, 3)),
                np.zeros((0, 3), np.uint8),
                point_size=POINT_SIZE_M,
                point_shading="flat",
                precision="float32",
            )
        slot.shown.points, slot.shown.colors = points, colours
        place(slot.shown, pose_in_map)
