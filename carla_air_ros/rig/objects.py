"""objects.json: the vehicles and sensors to spawn. Poses are in ROS axes, metres and degrees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.names import ID_RULE, MAX_PATH_LENGTH, TOKEN_RULE, is_id, is_token, joined, suggestion
from carla_air_ros.resources import config_file
from carla_air_ros.rig import document, kinds
from carla_air_ros.rig.document import Section
from carla_air_ros.rig.name_table import NameTable

FORMAT_VERSION = 1
SHIPPED = ("default", "empty", "nav2", "lio", "vio")
MAX_OBJECTS = 2000
MAX_DEPTH = 4
MAX_COORDINATE_M = 1e6

_POSE_KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
_CHILD_KEYS = ("sensors", "attached_objects")
OWN_KEYS = ("type", "id", "spawn_point", "stereo_left", *_CHILD_KEYS)


@dataclass
class ObjectSpec:
    """One object to spawn. `place` names the file and the object, for error messages."""

    type_id: str
    name: str
    place: str
    pose: Pose | None = None
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["ObjectSpec"] = field(default_factory=list)
    baseline_m: float = 0.0

    def walk(self) -> Iterator["ObjectSpec"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def paths(self, parent_path: str = "") -> Iterator[tuple["ObjectSpec", str]]:
        """It and its descendants, each with the path that it would have under this parent."""
        path = joined(parent_path, self.name)
        yield self, path
        for child in self.children:
            yield from child.paths(path)


@dataclass
class Rig:
    """The contents of a rig file: its top-level objects, and warnings about the keys that are ignored."""

    objects: list[ObjectSpec]
    warnings: list[str]

    def walk(self) -> Iterator[ObjectSpec]:
        return (spec for root in self.objects for spec in root.walk())


def _pose(section: Section) -> Pose:
    for key in section.values:
        if key not in _POSE_KEYS:
            section.refuse(f"unknown key '{key}'; a pose has {', '.join(_POSE_KEYS)}")
    x, y, z, *angles_deg = map(section.number, _POSE_KEYS)
    if max(abs(x), abs(y), abs(z)) > MAX_COORDINATE_M:
        section.refuse(f"farther than {MAX_COORDINATE_M:g} m from the origin")
    return Pose((x, y, z), frames.quaternion_from_rpy(*map(math.radians, angles_deg)))


def pose_from_text(text: str, place: str) -> Pose | None:
    """A `spawn_point_<id>` parameter: x,y,z,roll,pitch,yaw. Upstream's launch files pass `None` for none."""
    if text.strip() in ("", "None"):
        return None
    numbers = text.strip("[]() ").split(",")
    if len(numbers) != len(_POSE_KEYS):
        raise ConfigError(f"{place}: '{text}' is not of the form {','.join(_POSE_KEYS)}")
    return _pose(Section(dict(zip(_POSE_KEYS, numbers, strict=True)), place))


def _attachment_error(spec: ObjectSpec, parent_type_id: str | None, is_on_drone: bool) -> str | None:
    """Why an object cannot have this parent, or None if it can."""
    type_id, kind = spec.type_id, kinds.CARLA_KINDS.get(spec.type_id)
    if parent_type_id in kinds.PSEUDO:
        return f"nothing can be attached to a {parent_type_id}"
    if kind is None:  # a vehicle, a walker, a prop or the drone
        return f"a {type_id} cannot be attached to anything" if parent_type_id else None
    if parent_type_id is None:
        if kind.parent is not kinds.Parent.OPTIONAL:
            return f"a {type_id} must be attached to something"
        is_placed = kind.is_pseudo or spec.pose is not None
        return None if is_placed else "a sensor without a parent needs a spawn_point"
    # A control can move a sensor that is on the drone, but not the drone itself.
    if (is_on_drone and not kind.works_on_drone) or (type_id, parent_type_id) == (kinds.CONTROL, kinds.DRONE):
        return f"a {type_id} cannot be mounted on the drone; use the topics under airsim_node"
    if kind.parent is kinds.Parent.VEHICLE and not parent_type_id.startswith("vehicle."):
        return f"a {type_id} must be attached to a vehicle"
    if kind.parent is kinds.Parent.CAMERA and parent_type_id not in kinds.PINHOLE_CAMERAS:
        return f"a {type_id} must be attached to a camera, and not to a wide-angle or an event camera"
    return None


def id_error(type_id: str, name: str) -> str | None:
    """Why an object of this type cannot have this id, or None if it can. A drone's name has no slash."""
    is_legal, rule = (is_token, TOKEN_RULE) if type_id == kinds.DRONE else (is_id, ID_RULE)
    return None if is_legal(name) else f"the id '{name}' is not a legal name: {rule}"


def length_error(path: str) -> str | None:
    if len(path) <= MAX_PATH_LENGTH:
        return None
    return f"with the ids of its parents, its id has {len(path)} characters; the limit is {MAX_PATH_LENGTH}"


def check(spec: ObjectSpec, parent_type_id: str | None, is_on_drone: bool) -> None:
    """Raise `ConfigError` if an object's type or id is invalid, or if it cannot go under this parent."""
    type_id, known = spec.type_id, (*kinds.CARLA_KINDS, kinds.DRONE)
    cause: str | None
    if not type_id.startswith(kinds.BODY_PREFIXES) and type_id not in known:
        cause = f"unknown type '{type_id}'{suggestion(type_id, known)}"
    else:
        cause = id_error(type_id, spec.name) or _attachment_error(spec, parent_type_id, is_on_drone)
    if cause:
        raise ConfigError(f"{spec.place}: {cause}")


def _baseline_m(right: ObjectSpec, left_name: str, siblings: list[ObjectSpec]) -> float:
    left = next((spec for spec in siblings if spec.name == left_name and spec is not right), None)
    if left is None or left.type_id not in kinds.CAMERAS or right.type_id not in kinds.CAMERAS:
        raise ConfigError(f"{right.place}: stereo_left '{left_name}' must pair two cameras of one parent")
    return stereo_baseline_m(left.pose or Pose(), right.pose or Pose(), right.place)


def stereo_baseline_m(left: Pose, right: Pose, place: str) -> float:
    """The distance between the mounts of a stereo pair. Refuses a pair that would need rectification."""
    (ahead, leftward, above), turn = frames.relative(left, right)
    if (
        leftward >= 0
        or math.hypot(ahead, above) > 1e-3
        or frames.angle_between(turn, frames.UNROTATED) > 1e-3
    ):
        raise ConfigError(f"{place}: a stereo pair must look the same way, this camera straight to the right")
    return -leftward


class _RigParser:
    """Turns the JSON objects of a rig into validated `ObjectSpec`s."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._count = 0
        self._names = NameTable()
        self._is_on_drone = False  # whether the top-level object being read is the drone
        self.warnings: list[str] = []

    def siblings(self, sections: list[Section], parent: ObjectSpec | None, path: tuple) -> list[ObjectSpec]:
        specs: list[ObjectSpec] = []
        for section in sections:
            spec = self._object(section, path)
            if parent is None:
                self._is_on_drone = spec.type_id == kinds.DRONE
            check(spec, parent.type_id if parent else None, self._is_on_drone)
            own_path = joined(*path, spec.name)
            if cause := length_error(own_path) or self._names.clash(spec.type_id, own_path):
                section.refuse(str(cause))
            self._names.add(spec.type_id, own_path)
            nested = [child for key in _CHILD_KEYS for child in section.sections(key)]
            spec.children = self.siblings(nested, spec, (*path, spec.name))
            specs.append(spec)
        for spec, section in zip(specs, sections, strict=True):
            if "stereo_left" in section.values:
                spec.baseline_m = _baseline_m(spec, str(section.values["stereo_left"]), specs)
        return specs

    def _object(self, section: Section, path: tuple) -> ObjectSpec:
        self._count += 1
        if self._count > MAX_OBJECTS or len(path) >= MAX_DEPTH:
            section.refuse(f"a rig holds at most {MAX_OBJECTS} objects, nested at most {MAX_DEPTH} deep")
        for key in ("type", "id"):
            if not isinstance(section.values.get(key), str):
                section.refuse(f"every object needs a text in quotes as its '{key}'")
        name = section.values["id"]
        section.place = f"{self._source}, object '{'/'.join((*path, name))}'"
        spec = ObjectSpec(section.values["type"].strip(), name, section.place)
        if section.values.get("spawn_point") is not None:
            point = section.section("spawn_point")
            spec.pose = _pose(point)
            if not path and spec.type_id not in kinds.PSEUDO and not {"x", "y", "z"} <= point.values.keys():
                point.refuse("a place in the world needs x, y and z")
        for key, value in section.values.items():
            if key in OWN_KEYS:
                continue
            if meant := suggestion(key, OWN_KEYS, cutoff=0.85):
                section.refuse(f"unknown key '{key}'{meant}")
            if isinstance(value, dict | list | None) or spec.type_id in (*kinds.PSEUDO, kinds.DRONE):
                self.warnings.append(f"{spec.place}: the key '{key}' is ignored")
            else:
                spec.attributes[key] = str(value)
        return spec


def parse_object(text: str, source: str) -> ObjectSpec:
    """Parse the JSON of one object with its sensors, in the same form as an entry of a rig."""
    section = document.parse(text.encode(), source)
    return _RigParser(source).siblings([section], None, ())[0]


def load(file: str) -> Rig:
    """Read a rig from a path, or one of the shipped ones by name."""
    path = config_file(f"{file or 'default'}.rig.json") if file in ("", *SHIPPED) else Path(file).expanduser()
    root = document.read(path)
    if root.number("version", FORMAT_VERSION) != FORMAT_VERSION:
        root.refuse(f"this release reads version {FORMAT_VERSION} only")
    if "objects" not in root.values:
        root.refuse("a rig needs a list under the key 'objects'")
    reader = _RigParser(str(path))
    objects = reader.siblings(root.sections("objects"), None, ())
    extra = [key for key in root.values if key not in ("objects", "version")]
    return Rig(objects, reader.warnings + [f"{path}: the key '{key}' is ignored" for key in extra])
