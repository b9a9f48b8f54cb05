"""Marker topics that are meant for viewers such as rviz2."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile
from visualization_msgs.msg import Marker, MarkerArray

from carla_air_ros.frames import Pose
from carla_air_ros.messages.urdf import Rgb
from carla_air_ros.names import MAP
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import build
from carla_air_ros.ros.publisher import reliable_qos

MIN_PERIOD_S, REPEAT_PERIOD_S, REPEAT_BYTES_PER_S = 1 / 30, 1.0, 1e6
_BEACON_M, _BEACON_GAP_M, _TEXT_HEIGHT_M = (0.35, 0.35, 22.0), 3.0, 4.5
LABEL_HEIGHT_M = _BEACON_GAP_M + _BEACON_M[2] + _TEXT_HEIGHT_M  # of a name, above its vehicle


def marker(frame: str, **fields: Any) -> Any:
    """A marker without a stamp, which a viewer draws without waiting for TF."""
    return build("visualization_msgs/Marker", {"header": {"frame_id": frame}, **fields})


def replacing_rows(frame: str, elements: Sequence[Element]) -> Rows:
    """A `MarkerArray` that replaces all earlier ones, so that its markers need no lifetime."""
    return Rows(MarkerArray(), (), [Element(marker(frame, action=Marker.DELETEALL)), *elements])


class RepeatingPublisher:
    """A publisher of a `MarkerArray` that is sent when it changes, and again every second or few.

    rviz2 forgets all markers at its Reset button and when the clock jumps back, and does not subscribe anew.
    """

    def __init__(self, group: EndpointGroup, topic: str, qos: QoSProfile | None = None) -> None:
        self.publisher = group.create_publisher(
            topic, "visualization_msgs/msg/MarkerArray", qos or reliable_qos(1)
        )
        self._version: Hashable = None
        self._sent_at, self._repeat_at = -math.inf, 0.0

    def update(self, version: Hashable, pack: Callable[[], bytes]) -> None:
        """Call this often. `version` must change whenever the result of `pack` does."""
        now = time.monotonic()
        due_at = self._repeat_at if version == self._version else self._sent_at + MIN_PERIOD_S
        if now >= due_at and self.publisher.has_subscribers:
            self.publisher.publish_message(message := pack())
            self._version, self._sent_at = version, now
            self._repeat_at = now + max(REPEAT_PERIOD_S, len(message) / REPEAT_BYTES_PER_S)


class LabelPublisher:
    """The publisher of a name on an upright line above each vehicle, to find the vehicle from far away."""

    def __init__(self, group: EndpointGroup, topic: str, rgb: Rgb) -> None:
        self._publisher, self._group, self._rgb = RepeatingPublisher(group, topic), group, rgb
        self._laid_out: tuple[list[str], Rows] | None = None

    def update(self, tick_id: int, poses_in_map: Callable[[], Mapping[str, Pose]]) -> None:
        self._publisher.update(tick_id, lambda: self._pack(poses_in_map()))

    def _lay_out(self, names: list[str]) -> Rows:
        frame, markers = self._group.frame_id(MAP), []
        for name in names:
            beacon = {"type": Marker.CYLINDER, "scale": _BEACON_M, "color": (*self._rgb, 1)}
            text = {"type": Marker.TEXT_VIEW_FACING, "scale": {"z": _TEXT_HEIGHT_M}, "color": (1, 1, 1, 1)}
            markers += [
                marker(frame, ns=name, id=0, **beacon),
                marker(frame, ns=name, id=1, text=name, **text),
            ]
        return replacing_rows(frame, [Element(item, ("pose.position",)) for item in markers])

    def _pack(self, poses_in_map: Mapping[str, Pose]) -> bytes:
        names = list(poses_in_map)
        if self._laid_out is None or self._laid_out[0] != names:
            self._laid_out = names, self._lay_out(names)
        heights_m = (_BEACON_GAP_M + _BEACON_M[2] / 2, LABEL_HEIGHT_M)
        positions = [(x, y, z + up) for (x, y, z), _ in poses_in_map.values() for up in heights_m]
        return self._laid_out[1].pack((), (np.reshape(positions, (-1, 3)),))
