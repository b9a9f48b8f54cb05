"""Reads `ObjectArray` into numpy arrays. Building 70 message objects would cost more than a tick."""

from typing import NamedTuple

import numpy as np
from rclpy.serialization import deserialize_message

from carla_air_ros import frames
from carla_air_ros.client.decoding import raw_stamp_ns
from carla_air_ros.client.node import required_type
from carla_air_ros.ros.cdr import Element, Rows

_OBJECT = "derived_object_msgs/msg/Object"
_SLOTS = ("id", "pose", "twist", "shape.dimensions", "classification")


class Objects(NamedTuple):
    """The vehicles and walkers of one tick, with one row for each, in `map` and SI units."""

    stamp_ns: int
    frame_id: str
    ids: np.ndarray
    classes: np.ndarray  # the CLASSIFICATION_ constants of derived_object_msgs/Object
    positions: np.ndarray  # of the actors' origins
    orientations: np.ndarray
    velocities: np.ndarray
    angular_velocities: np.ndarray
    sizes: np.ndarray  # the boxes' full length, width and height

    @property
    def yaws_rad(self) -> np.ndarray:
        x, y, _ = frames.rotate(tuple(self.orientations.T), (1.0, 0.0, 0.0))
        return np.arctan2(y, x)

    @property
    def is_walker(self) -> np.ndarray:
        return self.classes == required_type(_OBJECT).CLASSIFICATION_PEDESTRIAN


class ObjectDecoder:
    """Decodes the serialized messages of one `objects` topic.

    The bridge's objects all have the same fields, so messages of equal size have equal layouts.
    """

    TYPE_NAME = "derived_object_msgs/msg/ObjectArray"

    def __init__(self) -> None:
        self._size_bytes, self._frame_id = -1, ""
        self._layout: Rows | None = None

    def _learn_layout(self, raw: bytes) -> None:
        message = deserialize_message(raw, required_type(self.TYPE_NAME))
        # Only the strings and the lengths of sequences matter, so one element serves for all.
        elements = [Element(first, _SLOTS) for first in message.objects[:1]] * len(message.objects)
        message.objects = []
        self._layout = Rows(message, (), elements) if elements else None
        self._size_bytes, self._frame_id = len(raw), message.header.frame_id

    def decode(self, raw: bytes) -> Objects:
        if len(raw) != self._size_bytes:
            self._learn_layout(raw)
        if self._layout is None:
            ids = classes = np.empty(0, int)
            poses, twists, sizes = np.empty((0, 7)), np.empty((0, 6)), np.empty((0, 3))
        else:
            rows = self._layout.unpack(raw)
            ids, classes = rows["id"][:, 0].astype(int), rows["classification"][:, 0].astype(int)
            poses, twists, sizes = rows["pose"].copy(), rows["twist"].copy(), rows["shape.dimensions"].copy()
        motions = (poses[:, :3], poses[:, 3:], twists[:, :3], twists[:, 3:])
        return Objects(raw_stamp_ns(raw), self._frame_id, ids, classes, *motions, sizes)
