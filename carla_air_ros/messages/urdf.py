"""A vehicle's URDF, made of boxes and cylinders. Every link is one of the vehicle's TF frames."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.rig.reserved_names import DESCRIPTION_TOPIC
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import latched_qos

Rgb = tuple[float, float, float]
Box = tuple[Pose, Vector]  # the pose of its centre in the body, and its full size

_TYRE_RGB, _GLASS_RGB, _SENSOR_RGB = (0.08, 0.08, 0.08), (0.16, 0.22, 0.28), (1.0, 0.85, 0.1)
DRONE_RGB = (1.0, 0.45, 0.0)
NOMINAL_DRONE_SIZE_M = (0.98, 0.98, 0.29)  # of AirSim's quadrotor, where CARLA reports no box
_AXLE = frames.quaternion_from_rpy(math.pi / 2, 0.0, 0.0)  # a URDF cylinder stands along z
_SENSOR_SHARE = 0.03  # of the vehicle's length


class Visual(NamedTuple):
    """One solid of a link. The size of a cylinder is that of its bounding box."""

    pose: Pose
    size_m: Vector
    rgb: Rgb
    is_cylinder: bool = False


class Mount(NamedTuple):
    """A frame on a vehicle, by the bridge's own names. If it is not fixed, `pose` is where it starts."""

    parent: str
    child: str
    pose: Pose
    is_fixed: bool = True


class Wheel(NamedTuple):
    """A wheel of a car."""

    centre_in_body: Vector
    radius_m: float


def _part(box: Box, centre: Vector, size: Vector, rgb: Rgb, is_cylinder: bool = False) -> Visual:
    """A solid whose centre and size are given as shares of the box's size."""
    pose, (length, width, height) = box
    offset, size_m = ((x * length, y * width, z * height) for x, y, z in (centre, size))
    return Visual(frames.compose(pose, Pose(offset)), size_m, rgb, is_cylinder)


def car_visuals(box: Box, rgb: Rgb, wheels: Sequence[Wheel] = ()) -> list[Visual]:
    """A body and a cabin that reach the box's sides and top, and the wheels."""
    clearance = 0.14 if wheels else 0.0
    visuals = [
        _part(box, (0.0, 0.0, (0.62 + clearance) / 2 - 0.5), (1.0, 1.0, 0.62 - clearance), rgb),
        _part(box, (-0.08, 0.0, 0.31), (0.52, 0.86, 0.38), _GLASS_RGB),
    ]
    for centre, radius_m in wheels:
        # The tyre is wide enough to show beside the body.
        width_m = 2 * max(box[1][1] / 2 + 0.02 - abs(centre[1] - box[0].position[1]), 0.1)
        size_m = (2 * radius_m, 2 * radius_m, min(width_m, 0.4))
        visuals.append(Visual(Pose(centre, _AXLE), size_m, _TYRE_RGB, is_cylinder=True))
    return visuals


def drone_visuals(box: Box) -> list[Visual]:
    """A quadrotor that fills the box. Its front rotors have the body's colour."""
    pose, (length, width, height) = box
    visuals = [_part(box, (0.0, 0.0, -0.1), (0.4, 0.25, 0.8), DRONE_RGB)]
    for side in (1, -1):
        arm = Pose(orientation=frames.quaternion_from_rpy(0.0, 0.0, math.atan2(side * width, length)))
        size_m = (0.56 * math.hypot(length, width), 0.06 * width, 0.2 * height)
        visuals.append(Visual(frames.compose(pose, arm), size_m, _TYRE_RGB))
        for ahead, rgb in ((1, DRONE_RGB), (-1, _GLASS_RGB)):
            visuals.append(_part(box, (0.28 * ahead, 0.28 * side, 0.4), (0.44, 0.44, 0.2), rgb, True))
    return visuals


def mounts_under(frame: str, mounts: Sequence[Mount]) -> list[Mount]:
    """The mounts that hang from a frame, directly or through others. Parents come first."""
    children: dict[str, list[Mount]] = {}
    for mount in mounts:
        children.setdefault(mount.parent, []).append(mount)
    found = children.pop(frame, [])
    for mount in found:  # which grows meanwhile
        found += children.pop(mount.child, [])
    return found


def _numbers(values: Iterable[float]) -> str:
    return " ".join(repr(round(float(value), 9) + 0.0) for value in values)


def _add_origin(parent: ElementTree.Element, pose: Pose) -> None:
    rpy_rad = frames.rpy_from_quaternion(pose.orientation)
    ElementTree.SubElement(parent, "origin", xyz=_numbers(pose.position), rpy=_numbers(rpy_rad))


def _add_link(robot: ElementTree.Element, name: str, visuals: Iterable[Visual]) -> None:
    link = ElementTree.SubElement(robot, "link", name=name)
    for pose, size_m, rgb, is_cylinder in visuals:
        visual = ElementTree.SubElement(link, "visual")
        _add_origin(visual, pose)
        geometry = ElementTree.SubElement(visual, "geometry")
        if is_cylinder:
            radius, length = _numbers([min(size_m[:2]) / 2]), _numbers(size_m[2:])
            ElementTree.SubElement(geometry, "cylinder", radius=radius, length=length)
        else:
            ElementTree.SubElement(geometry, "box", size=_numbers(size_m))
        # URDF looks up a material by its name, so each colour needs its own.
        material_name = "rgb_" + bytes(round(255 * share) for share in rgb).hex()
        material = ElementTree.SubElement(visual, "material", name=material_name)
        ElementTree.SubElement(material, "color", rgba=_numbers((*rgb, 1.0)))


def urdf_text(
    body: str, visuals: Sequence[Visual], mounts: Sequence[Mount], frame_id: Callable[[str], str]
) -> str:
    """The URDF of a body with its mounts. `frame_id` renames a frame."""
    robot = ElementTree.Element("robot", name=body)
    _add_link(robot, frame_id(body), visuals)
    side_m = max(_SENSOR_SHARE * visuals[0].size_m[0], 0.04)
    for parent, child, pose, is_fixed in mounts_under(body, mounts):
        # A frame that only turns the axes, such as an optical frame, is no further sensor.
        is_sensor = any(pose.position)
        cube = Visual(Pose(), (side_m, side_m, side_m), _SENSOR_RGB)
        _add_link(robot, frame_id(child), [cube] if is_sensor else [])
        kind = "fixed" if is_fixed else "floating"
        joint = ElementTree.SubElement(robot, "joint", name=f"{frame_id(child)}_joint", type=kind)
        ElementTree.SubElement(joint, "parent", link=frame_id(parent))
        ElementTree.SubElement(joint, "child", link=frame_id(child))
        _add_origin(joint, pose)
    ElementTree.indent(robot)
    return ElementTree.tostring(robot, "unicode")


class DescriptionPublisher:
    """The publisher of one vehicle's `robot_description`. It sends only a URDF that has changed."""

    def __init__(self, group: EndpointGroup, body: str) -> None:
        self._publisher = group.create_publisher(DESCRIPTION_TOPIC, "std_msgs/msg/String", latched_qos(1))
        self._body, self._frame_id = body, group.frame_id
        self._described: tuple[list[Visual], list[Mount]] | None = None

    def publish(self, visuals: list[Visual], mounts: Sequence[Mount]) -> None:
        if (described := (visuals, mounts_under(self._body, mounts))) != self._described:
            self._described = described
            self._publisher.publish({"data": urdf_text(self._body, *described, self._frame_id)})
