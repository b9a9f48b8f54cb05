"""The boxes of vehicles and walkers at a tick, in `map` and projected into an image."""

import itertools
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import ObjectDecoder, Objects, required_type
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.tools.record.rows import Sample

NEAR_M = 0.05
BOX_3D = np.dtype(
    [("id", "<u4"), ("class", "u1"), ("centre", "<f8", 3), ("orientation", "<f8", 4)]
    + [("size", "<f4", 3), ("velocity", "<f4", 3)]
)
BOX_2D = np.dtype([("id", "<u4"), ("class", "u1"), ("box_px", "<f4", 4), ("depth_m", "<f4")])
_CLASS_OF_PARKED = {
    "Bicycle": "CLASSIFICATION_BIKE",
    "Car": "CLASSIFICATION_CAR",
    "Truck": "CLASSIFICATION_TRUCK",
    "Motorcycle": "CLASSIFICATION_MOTORCYCLE",
    "Bus": "CLASSIFICATION_OTHER_VEHICLE",
    "Train": "CLASSIFICATION_OTHER_VEHICLE",
}
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]).T


def _rotated(orientations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate vectors by quaternions. Both arrays have their components on the last axis."""
    q: Any = tuple(np.moveaxis(orientations, -1, 0))
    v: Any = tuple(np.moveaxis(vectors, -1, 0))
    return np.stack(frames.rotate(q, v), axis=-1)


def corners_in_map(boxes: np.ndarray) -> np.ndarray:
    return boxes["centre"][:, None] + _rotated(
        boxes["orientation"][:, None], boxes["size"][:, None] * _CORNERS
    )


def boxes_in_image(boxes: np.ndarray, corners: np.ndarray, optical_in_map: Pose, info: Any) -> np.ndarray:
    """The bounds of each box's projection, cut to the image. What hides a box is not considered."""
    seen = (corners - optical_in_map.position) @ _rotated(np.array(optical_in_map.orientation), np.eye(3)).T
    starts, ends = seen[:, _EDGES[0]], seen[:, _EDGES[1]]
    with np.errstate(all="ignore"):
        share = (NEAR_M - starts[..., 2]) / (ends[..., 2] - starts[..., 2])
        points = np.concatenate([seen, starts + share[..., None] * (ends - starts)], axis=1)
        is_ahead = np.concatenate([seen[..., 2] >= NEAR_M, (share > 0) & (share < 1)], axis=1)[..., None]
        pixels = points[..., :2] / points[..., 2:] * info.k[[0, 4]] + info.k[[2, 5]]
    low = np.maximum(np.where(is_ahead, pixels, np.inf).min(axis=1), 0)
    high = np.minimum(np.where(is_ahead, pixels, -np.inf).max(axis=1), (info.width, info.height))
    shown = (low < high).all(axis=1)
    result = np.zeros(shown.sum(), BOX_2D)
    result["id"], result["class"] = boxes["id"][shown], boxes["class"][shown]
    result["box_px"], result["depth_m"] = np.hstack([low, high])[shown], seen[shown, :, 2].mean(axis=1)
    return result


def parked_boxes(markers: list[Any]) -> np.ndarray:
    constants = required_type("derived_object_msgs/msg/Object")
    rows = [
        (m.id, getattr(constants, _CLASS_OF_PARKED[m.ns]), *pose_of(m.pose), vector_of(m.scale), frames.ZERO)
        for m in markers
    ]
    return np.array(rows, BOX_3D)


class MovingBoxes:
    """The boxes of the vehicles and walkers, from `carla/objects` and `carla/markers`.

    rclpy takes milliseconds to decode the markers, so that is done only when an object comes or goes.
    """

    def __init__(self) -> None:
        self._decoder = ObjectDecoder()
        self._boxes = np.empty(0, BOX_3D)  # with their centres in their bodies

    def _learn(self, objects: Objects, markers: Sample) -> bool:
        """Find where each box lies on its body. Return False if a marker is missing.

        An object gives its body's origin. Only its marker tells where the box lies on that body.
        """
        poses = {marker.id: pose_of(marker.pose) for marker in markers.stream.decode(markers.raw).markers}
        if not poses.keys() >= set(objects.ids.tolist()):
            return False
        boxes = self._boxes = np.zeros(len(objects.ids), BOX_3D)
        boxes["id"], boxes["class"], boxes["size"] = objects.ids, objects.classes, objects.sizes
        for box, position, orientation in zip(boxes, objects.positions, objects.orientations, strict=True):
            body = Pose(tuple(position), tuple(orientation))
            box["centre"] = frames.relative(body, poses[box["id"]]).position
        return True

    def boxes(self, sample: Sample, markers: Sample | None) -> np.ndarray | None:
        """The boxes of one tick in `map`, or None if a new object's marker is missing."""
        objects = self._decoder.decode(sample.raw)
        if not (
            np.array_equal(objects.ids, self._boxes["id"]) or (markers and self._learn(objects, markers))
        ):
            return None
        boxes = self._boxes.copy()
        boxes["orientation"], boxes["velocity"] = objects.orientations, objects.velocities
        boxes["centre"] = objects.positions + _rotated(objects.orientations, boxes["centre"])
        return boxes
