"""The cameras that share their labels."""

import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Pose

_SAME_M, _SAME_RAD = 1e-3, 2e-4  # far below a pixel, and above the rounding of CARLA's floats


class View(NamedTuple):
    """The image topics of some cameras with one pose and one lens, and those that their labels come from.

    The file's attribute `label_sources` stores these fields.
    """

    cameras: list[str]
    instance: str
    depth: str


def source_topics(views: list[View] | None) -> set[str]:
    return {topic for view in views or () for topic in (view.instance, view.depth)}


def is_same_pose(a: Pose, b: Pose) -> bool:
    return a == b or (
        math.dist(a.position, b.position) < _SAME_M
        and frames.angle_between(a.orientation, b.orientation) < _SAME_RAD
    )
