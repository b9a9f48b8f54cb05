"""The boxes of vehicles and walkers at a tick, in `map` and projected into an image."""

from typing import Any, NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import ObjectDecoder, Objects, required_type
from carla_air_ros.frames import Pose
from carla_air_ros.labels.categories import category_named
from carla_air_ros.labels.geometry import boxes_in, cut_to_image, projected_px, rotation_matrices
from carla_air_ros.labels.schema import OBJECT_3D, Category
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.tools.record.rows import Sample

BOX_3D = np.dtype(
    [("id", "<u4"), ("class", "u1"), ("centre", "<f8", 3), ("orientation", "<f8", 4)]
    + [("size", "<f4", 3), ("velocity", "<f4", 3)]
)
BOX_2D = np.dtype([("id", "<u4"), ("class", "u1"), ("box_px", "<f4", 4), ("depth_m", "<f4")])
# The classes of `derived_object_msgs`. Every further category is an other vehicle there.
_CLASSES = {
    Category.BICYCLE: "BIKE",
    Category.CAR: "CAR",
    Category.TRUCK: "TRUCK",
    Category.MOTORCYCLE: "MOTORCYCLE",
    Category.WALKER: "PEDESTRIAN",
}


def _class_of(category: Category) -> int:
    name = _CLASSES.get(category, "OTHER_VEHICLE")
    return getattr(required_type("derived_object_msgs/msg/Object"), f"CLASSIFICATION_{name}")


def _category_of(marker: Any, class_number: int) -> Category:
    """The markers in a bag of format 1 have no text."""
    by_class = (category for category in _CLASSES if _class_of(category) == class_number)
    return category_named(marker.text) if marker.text else next(by_class, Category.OTHER_VEHICLE)


class Bodies(NamedTuple):
    """The vehicles and walkers of a tick. The parked vehicles come last."""

    boxes: np.ndarray  # of BOX_3D
    categories: np.ndarray
    parked: int

    def objects(self, drones: np.ndarray) -> np.ndarray:
        """Their `OBJECT_3D` rows, followed by those of the drones."""
        count = len(self.boxes)
        objects = np.zeros(count + len(drones), OBJECT_3D)
        for name in ("id", "centre", "orientation", "size", "velocity"):
            objects[name][:count] = self.boxes[name]
        objects["category"][:count], objects["is_scenery"][count - self.parked : count] = (
            self.categories,
            True,
        )
        objects[count:] = drones
        return objects


def boxes_in_image(boxes: np.ndarray, optical_in_map: Pose, info: Any) -> np.ndarray:
    """The bounds of each box's projection, cut to the image. What hides a box is not considered."""
    seen = boxes_in(boxes, optical_in_map)
    cut_px, shown = cut_to_image(projected_px(seen, info.k.reshape(3, 3)), info.width, info.height)
    result = np.zeros(shown.sum(), BOX_2D)
    result["id"], result["class"] = boxes["id"][shown], boxes["class"][shown]
    result["box_px"], result["depth_m"] = cut_px[shown], seen.centres[shown, 2]
    return result


class BodyTracker:
    """Makes the bodies of each tick from `carla/objects`, `carla/markers` and `carla/markers/parked`.

    rclpy takes milliseconds to decode the markers, so that is done only when an object comes or goes.
    """

    def __init__(self) -> None:
        self._decoder = ObjectDecoder()
        self._moving = np.empty(0, BOX_3D)  # with their centres in their bodies
        self._parked = np.empty(0, BOX_3D)
        self._moving_categories = self._parked_categories = np.empty(0, np.uint8)

    def set_parked(self, markers: list[Any]) -> None:
        rows = [
            (m.id, _class_of(category_named(m.ns)), *pose_of(m.pose), vector_of(m.scale), frames.ZERO)
            for m in markers
        ]
        self._parked = np.array(rows, BOX_3D)
        self._parked_categories = np.array([category_named(m.text or m.ns) for m in markers], np.uint8)

    def _learn(self, objects: Objects, sample: Sample) -> bool:
        """Find where each box lies on its body. Return False if a marker is missing.

        An object gives its body's origin. Only its marker tells where the box lies on that body.
        """
        markers = {marker.id: marker for marker in sample.stream.decode(sample.raw).markers}
        if not markers.keys() >= set(objects.ids.tolist()):
            return False
        boxes = self._moving = np.zeros(len(objects.ids), BOX_3D)
        boxes["id"], boxes["class"], boxes["size"] = objects.ids, objects.classes, objects.sizes
        for box, position, orientation in zip(boxes, objects.positions, objects.orientations, strict=True):
            body = Pose(tuple(position), tuple(orientation))
            box["centre"] = frames.relative(body, pose_of(markers[box["id"]].pose)).position
        categories = [_category_of(markers[box["id"]], box["class"]) for box in boxes]
        self._moving_categories = np.array(categories, np.uint8)
        return True

    def bodies(self, sample: Sample, markers: Sample | None) -> Bodies | None:
        """The bodies of one tick in `map`, or None if a new object's marker is missing."""
        objects = self._decoder.decode(sample.raw)
        if not (
            np.array_equal(objects.ids, self._moving["id"]) or (markers and self._learn(objects, markers))
        ):
            return None
        boxes = self._moving.copy()
        boxes["orientation"], boxes["velocity"] = objects.orientations, objects.velocities
        arms = np.einsum("nij,nj->ni", rotation_matrices(objects.orientations), boxes["centre"])
        boxes["centre"] = objects.positions + arms
        categories = np.concatenate([self._moving_categories, self._parked_categories])
        return Bodies(np.concatenate([boxes, self._parked]), categories, len(self._parked))
