"""Reads the URDF that the bridge publishes: boxes, cylinders and spheres on fixed and floating joints."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.frame_lookup import pose_in_root

_SIZES = {"box": {"size": 3}, "cylinder": {"radius": 1, "length": 1}, "sphere": {"radius": 1}}
_GREY = "0.6 0.6 0.6 1"


class Shape(NamedTuple):
    """One visual. `size_m` holds a box's three edges, or a radius and then a cylinder's length."""

    kind: str
    size_m: tuple[float, ...]
    pose: Pose
    rgba: tuple[float, ...]


class Model(NamedTuple):
    """A vehicle's shapes, by the link that they move with: the root, or the child of a floating joint."""

    root: str
    shapes: dict[str, list[Shape]]


def _numbers(element: ElementTree.Element | None, name: str, count: int, default: str = "") -> Any:
    text = default if element is None else element.get(name, default)
    try:
        numbers = tuple(map(float, text.split()))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise BadInput(f"its attribute {name} is '{text}', but must be {count} number{'s' * (count > 1)}")
    return numbers


def _origin(element: ElementTree.Element) -> Pose:
    xyz, rpy = (_numbers(element.find("origin"), name, 3, "0 0 0") for name in ("xyz", "rpy"))
    return Pose(xyz, frames.quaternion_from_rpy(*rpy))


def _link_of(joint: ElementTree.Element, end: str) -> str:
    return next((element.get("link", "") for element in joint.iterfind(end)), "")


def read_urdf(text: str) -> Model:
    try:
        robot = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise BadInput(f"it is not XML ({error})") from None
    links = {link.get("name", ""): link for link in robot.iterfind("link")}
    joints = {_link_of(joint, "child"): joint for joint in robot.iterfind("joint")}
    fixed = {
        child: (_link_of(joint, "parent"), _origin(joint))
        for child, joint in joints.items()
        if joint.get("type") == "fixed"
    }
    if len(roots := [name for name in links if name not in joints]) != 1:
        raise BadInput(f"it has {len(roots)} root links, but must have one")
    model = Model(roots[0], {})
    for name, link in links.items():
        carrier, in_carrier = pose_in_root(name, fixed.get)
        for visual in link.iterfind("visual"):
            for geometry in (element for element in visual.iterfind("geometry/*") if element.tag in _SIZES):
                size_m = sum((_numbers(geometry, *size) for size in _SIZES[geometry.tag].items()), ())
                pose = frames.compose(in_carrier, _origin(visual))
                rgba = _numbers(visual.find("material/color"), "rgba", 4, _GREY)
                model.shapes.setdefault(carrier, []).append(Shape(geometry.tag, size_m, pose, rgba))
    return model
