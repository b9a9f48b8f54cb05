"""An image's labels as `vision_msgs`, and its mask."""

import functools
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.labels.schema import Category
from carla_air_ros.messages.motion import header
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp, build

_SLOTS = ("header.stamp", "results.hypothesis.score", "results.pose.pose", "bbox")
_APPROXIMATE_SCORE = 0.5


@functools.lru_cache(maxsize=1024)
def _detection(type_name: str, frame_id: str, object_id: int, category: int) -> Element:
    results = [{"hypothesis": {"class_id": Category(category).name.lower()}}]
    fields = {"header": {"frame_id": frame_id}, "id": str(object_id), "results": results}
    return Element(build(f"vision_msgs/{type_name}", fields), _SLOTS)


def _boxes_2d(bounds_px: np.ndarray) -> np.ndarray:
    """The centre, the angle and the size of each box."""
    low, high = bounds_px[:, :2].astype(float), bounds_px[:, 2:]
    return np.hstack([(low + high) / 2, np.zeros((len(low), 1)), high - low])


def _poses_in(optical_in_map: Pose, objects: np.ndarray) -> np.ndarray:
    columns: Any = (tuple(objects[name].T) for name in ("centre", "orientation"))
    position, orientation = frames.relative(optical_in_map, Pose(*columns))
    return np.array((*position, *orientation)).T


class LabelPublishers:
    """The publishers of one camera's labels. The three arrays list the same objects in the same order.

    `vision_msgs` has no field for a label's quality, so each array puts one measure of it in the score.
    """

    def __init__(self, group: EndpointGroup, frame: str, width: int, height: int) -> None:
        self._header = header(group, frame)
        self._visible = group.create_publisher("detections", "vision_msgs/msg/Detection2DArray")
        self._projected = group.create_publisher("detections_projected", "vision_msgs/msg/Detection2DArray")
        self._in_space = group.create_publisher("detections_3d", "vision_msgs/msg/Detection3DArray")
        self._mask = group.create_publisher("mask", "sensor_msgs/msg/Image")
        image = {"width": width, "height": height, "step": 2 * width, "encoding": "mono16"}
        self._mask.with_template({**self._header, **image}, ("header.stamp",), "data")
        self.all = (self._visible, self._projected, self._in_space, self._mask)

    def publish(
        self, stamp: Stamp, objects: np.ndarray, optical_in_map: Pose, labels: np.ndarray, mask: np.ndarray
    ) -> None:
        """Publish the results of `label_image` for these objects."""
        objects = objects[np.isin(objects["id"], labels["id"])]
        poses, frame_id = _poses_in(optical_in_map, objects), self._header["header"]["frame_id"]
        exactness = np.where(labels["is_approximate"], _APPROXIMATE_SCORE, 1.0)
        for publisher, type_name, scores, boxes in (
            (self._visible, "Detection2D", labels["visible_share"], _boxes_2d(labels["visible_box_px"])),
            (self._projected, "Detection2D", 1 - labels["truncation"], _boxes_2d(labels["projected_box_px"])),
            (self._in_space, "Detection3D", exactness, np.hstack([poses, objects["size"]])),
        ):
            if publisher.has_subscribers:
                elements = [
                    _detection(type_name, frame_id, *key) for key in labels[["id", "category"]].tolist()
                ]
                rows = Rows(build(f"vision_msgs/{type_name}Array", self._header), ("header.stamp",), elements)
                publisher.publish_message(rows.pack(stamp, (stamp, scores[:, None], poses, boxes)))
        if self._mask.has_subscribers:
            self._mask.publish_blob(*stamp, blob=mask)
