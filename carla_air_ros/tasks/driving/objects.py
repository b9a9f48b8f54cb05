"""Reads `carla/objects` into arrays. Building 70 message objects would cost more than the tick itself."""

import struct
from typing import Any

import numpy as np
from rclpy.serialization import deserialize_message

from carla_air_ros import frames
from carla_air_ros.client.node import required_type
from carla_air_ros.ros.cdr import Element, Template
from carla_air_ros.tasks.driving.hazards import Bodies

_ENCAPSULATION_BYTES = 4
_STAMP = struct.Struct("<4xiI")
_SLOTS = ("id", "pose", "twist.linear", "shape.dimensions", "classification")


class ObjectReader:
    """The bridge's objects all have one shape, so all messages of one size have one layout."""

    type_name = "derived_object_msgs/msg/ObjectArray"

    def __init__(self) -> None:
        self._size = -1
        self._index = np.empty(0, np.intp)
        self._row_type = np.dtype([])
        self._pedestrian = required_type("derived_object_msgs/msg/Object").CLASSIFICATION_PEDESTRIAN

    @staticmethod
    def stamp_ns(data: bytes) -> int:
        seconds, nanoseconds = _STAMP.unpack_from(data)
        return seconds * 10**9 + nanoseconds

    def _lay_out(self, message: Any) -> None:
        offset = Template(type(message)(header=message.header), ()).size(0)
        indices = [np.empty(0, np.intp)]
        for item in message.objects:
            element = Element(item, _SLOTS)
            data, index = element.at(offset - _ENCAPSULATION_BYTES)
            indices.append(offset + index)
            offset, self._row_type = offset + len(data), element.row_type
        self._index = np.concatenate(indices)

    def read(self, data: bytes) -> Bodies:
        if len(data) != self._size:
            self._lay_out(deserialize_message(data, required_type(self.type_name)))
            self._size = len(data)
        if not len(self._index):
            return Bodies(*(np.empty(shape) for shape in (0, (0, 3), 0, (0, 2), (0, 2), 0)))
        rows = np.frombuffer(data, np.uint8)[self._index].view(self._row_type)
        poses = rows["pose"].copy()
        x, y, _ = frames.rotate(tuple(poses.T[3:]), (1.0, 0.0, 0.0))
        return Bodies(
            rows["id"][:, 0].astype(int),
            poses[:, :3],
            np.arctan2(y, x),
            rows["twist.linear"][:, :2].copy(),
            rows["shape.dimensions"][:, :2] / 2,
            rows["classification"][:, 0] == self._pedestrian,
        )
