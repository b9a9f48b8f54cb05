"""One node's share of the TF tree."""

import functools
import threading
from typing import NamedTuple

from carla_air_ros.frames import Pose
from carla_air_ros.messages.cdr import Element, Rows
from carla_air_ros.messages.fields import Stamp, build
from carla_air_ros.messages.hub import Group
from carla_air_ros.messages.outlet import latched, stream
from carla_air_ros.names import MAP

TF_MESSAGE = "tf2_msgs/msg/TFMessage"


class Edge(NamedTuple):
    parent: str
    child: str
    pose: Pose


def body_edges(name: str, pose_in_map: Pose) -> list[Edge]:
    """REP 105's chain for a vehicle. The pose is ground truth, so `odom` never drifts from `map`."""
    return [Edge(MAP, f"{name}/odom", Pose()), Edge(f"{name}/odom", name, pose_in_map)]


class TransformTree:
    """Takes the bridge's own frame names, renames them, and leaves out the edges that others own."""

    def __init__(self, group: Group) -> None:
        self._names = group.hub.frames
        self.moving = group.outlet("tf", TF_MESSAGE, stream(100))
        self._static = group.outlet("tf_static", TF_MESSAGE, latched(1))
        self._static_edges: list[Edge] = []
        self._rows = functools.lru_cache(maxsize=64)(self._lay_out)
        self._packing = threading.Lock()

    def _fields(self, parent: str, child: str) -> dict:
        return {
            "header": {"frame_id": self._names.public(parent)},
            "child_frame_id": self._names.public(child),
        }

    def _own(self, edges: list[Edge]) -> list[Edge]:
        return [edge for edge in edges if not self._names.is_external(edge.child)]

    def set_static(self, edges: list[Edge]) -> None:
        """Replace all fixed edges: a late listener gets only the last message."""
        if edges != self._static_edges:
            self._static_edges = edges
            transforms = [{**self._fields(*edge[:2]), "transform": edge.pose} for edge in self._own(edges)]
            self._static.send({"transforms": transforms})

    def send(self, stamp: Stamp, edges: list[Edge]) -> None:
        edges = self._own(edges)
        if not edges or self.moving.type is None:
            return
        poses = [(*edge.pose.position, *edge.pose.orientation) for edge in edges]
        with self._packing:
            message = self._rows(tuple(edge[:2] for edge in edges)).pack((), (stamp, poses))
        self.moving.send_raw(message)

    def _lay_out(self, pairs: tuple[tuple[str, str], ...]) -> Rows:
        prototypes = [build("geometry_msgs/TransformStamped", self._fields(*pair)) for pair in pairs]
        return Rows(self.moving.type(), (), [Element(p, ("header.stamp", "transform")) for p in prototypes])
