"""One node's share of the TF tree."""

import functools
import threading
from typing import NamedTuple

from carla_air_ros.frames import Pose
from carla_air_ros.names import MAP
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp, build
from carla_air_ros.ros.frame_lookup import TF_MESSAGE
from carla_air_ros.ros.publisher import latched_qos, reliable_qos


class Transform(NamedTuple):
    """The pose of a child frame in its parent, by the bridge's own frame names."""

    parent: str
    child: str
    pose: Pose


def body_transforms(name: str, pose_in_map: Pose) -> list[Transform]:
    """REP 105's chain for a vehicle. The pose is ground truth, so `odom` never drifts from `map`."""
    return [Transform(MAP, f"{name}/odom", Pose()), Transform(f"{name}/odom", name, pose_in_map)]


class TfBroadcaster:
    """A publisher of `tf` and `tf_static`. It renames frames, and leaves out those that others publish."""

    def __init__(self, group: EndpointGroup) -> None:
        self._names = group.ros.frame_names
        self.moving = group.create_publisher("tf", TF_MESSAGE, reliable_qos(100))
        self._static = group.create_publisher("tf_static", TF_MESSAGE, latched_qos(1))
        self._static_transforms: list[Transform] = []
        self._rows = functools.lru_cache(maxsize=64)(self._lay_out)
        self._packing = threading.Lock()

    def _fields(self, parent: str, child: str) -> dict:
        return {
            "header": {"frame_id": self._names.public(parent)},
            "child_frame_id": self._names.public(child),
        }

    def _own(self, transforms: list[Transform]) -> list[Transform]:
        return [transform for transform in transforms if not self._names.is_external(transform.child)]

    def set_static(self, transforms: list[Transform]) -> None:
        """Replace all static transforms: a late listener gets only the last message."""
        if transforms != self._static_transforms:
            self._static_transforms = transforms
            fields = [
                {**self._fields(*transform[:2]), "transform": transform.pose}
                for transform in self._own(transforms)
            ]
            self._static.publish({"transforms": fields})

    def publish(self, stamp: Stamp, transforms: list[Transform]) -> None:
        transforms = self._own(transforms)
        if not transforms or self.moving.type is None:
            return
        poses = [(*transform.pose.position, *transform.pose.orientation) for transform in transforms]
        with self._packing:
            message = self._rows(tuple(transform[:2] for transform in transforms)).pack((), (stamp, poses))
        self.moving.publish_message(message)

    def _lay_out(self, pairs: tuple[tuple[str, str], ...]) -> Rows:
        prototypes = [build("geometry_msgs/TransformStamped", self._fields(*pair)) for pair in pairs]
        return Rows(self.moving.type(), (), [Element(p, ("header.stamp", "transform")) for p in prototypes])
