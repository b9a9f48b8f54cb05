"""objects.json: the vehicles and sensors to spawn. Poses are in ROS axes, metres and degrees."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.names import TOKEN_RULE, is_token, suggestion
from carla_air_ros.resources import config_file
from carla_air_ros.rig import document, kinds
from carla_air_ros.rig.document import Section

FORMAT_VERSION = 1
SHIPPED = ("default", "empty", "nav2", "lio")
MAX_OBJECTS = 2000
MAX_DEPTH = 4
MAX_COORDINATE_M = 1e6

_POSE_KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
_CHILD_KEYS = ("sensors", "attached_objects")
OWN_KEYS = ("type", "id", "spawn_point", "stereo_left", *_CHILD_KEYS)


@dataclass
class ObjectSpec:
    """One object to spawn. `place` says where the user described it."""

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


@dataclass
class Rig:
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


def check(spec: ObjectSpec, parent_type_id: str | None, taken: set[str], rides: bool) -> None:
    """Refuse an object that cannot go under this parent, beside siblings that have taken these names."""
    type_id, is_body = spec.type_id, spec.type_id.startswith(kinds.BODY_PREFIXES)
    known = (*kinds.SENSORS, *kinds.PSEUDO, kinds.DRONE)
    own_names = kinds.names_of(type_id, spec.name)
    if not is_body and type_id not in known:
        cause = f"unknown type '{type_id}'{suggestion(type_id, known)}"
    elif not is_token(spec.name):
        cause = f"the id '{spec.name}' is not a legal name: {TOKEN_RULE}"
    elif own_names & taken:
        cause = f"duplicate id: '{min(own_names & taken)}' is already used at this level"
    elif own_names & kinds.reserved_names(type_id, parent_type_id):
        cause = f"the id '{spec.name}' is the name of one of the bridge's own topics or frames"
    elif parent_type_id in kinds.PSEUDO:
        cause = f"nothing can be attached to a {parent_type_id}"
    elif parent_type_id is None and type_id in kinds.NEED_A_PARENT:
        cause = f"a {type_id} must be attached to something"
    elif parent_type_id is not None and (is_body or type_id == kinds.DRONE):
        cause = f"a {type_id} cannot be attached to anything"
    elif (
        rides
        and type_id in kinds.NOT_ON_THE_DRONE
        and (type_id != kinds.CONTROL or parent_type_id == kinds.DRONE)
    ):
        cause = f"a {type_id} cannot ride the drone; use the topics under airsim_node"
    elif type_id == "sensor.other.lane_invasion" and not str(parent_type_id).startswith("vehicle."):
        cause = f"a {type_id} must be attached to a vehicle"
    elif parent_type_id is None and type_id in kinds.SENSORS and spec.pose is None:
        cause = "a sensor without a parent needs a spawn_point"
    else:
        return
    raise ConfigError(f"{spec.place}: {cause}")


def _baseline_m(right: ObjectSpec, left_name: str, siblings: list[ObjectSpec]) -> float:
    left = next((spec for spec in siblings if spec.name == left_name and spec is not right), None)
    if left is None or left.type_id not in kinds.CAMERAS or right.type_id not in kinds.CAMERAS:
        raise ConfigError(f"{right.place}: stereo_left '{left_name}' must pair two cameras of one parent")
    return stereo_baseline_m(left.pose or Pose(), right.pose or Pose(), right.place)


def stereo_baseline_m(left: Pose, right: Pose, place: str) -> float:
    """The distance between a pair's forward-left-up mounts, which must need no rectification."""
    (ahead, leftward, above), turn = frames.relative(left, right)
    if (
        leftward >= 0
        or math.hypot(ahead, above) > 1e-3
        or frames.angle_between(turn, frames.UNROTATED) > 1e-3
    ):
        raise ConfigError(f"{place}: a stereo pair must look the same way, this camera straight to the right")
    return -leftward


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._count = 0
        self._rides = False  # whether the top-level object being read is the drone
        self.warnings: list[str] = []

    def siblings(self, sections: list[Section], parent: ObjectSpec | None, path: tuple) -> list[ObjectSpec]:
        specs: list[ObjectSpec] = []
        taken: set[str] = set()
        for section in sections:
            spec = self._object(section, path)
            self._rides = self._rides if parent else spec.type_id == kinds.DRONE
            check(spec, parent.type_id if parent else None, taken, rides=self._rides and parent is not None)
            taken |= kinds.names_of(spec.type_id, spec.name)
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
    """One object with its sensors, as it would stand in a rig's list."""
    section = document.parse(text.encode(), source)
    return _Reader(source).siblings([section], None, ())[0]


def load(file: str) -> Rig:
    """Read a rig from a path, or one of the shipped ones by name."""
    path = config_file(f"{file or 'default'}.rig.json") if file in ("", *SHIPPED) else Path(file).expanduser()
    root = document.read(path)
    if root.number("version", FORMAT_VERSION) != FORMAT_VERSION:
        root.refuse(f"this release reads version {FORMAT_VERSION} only")
    if "objects" not in root.values:
        root.refuse("a rig needs a list under the key 'objects'")
    reader = _Reader(str(path))
    objects = reader.siblings(root.sections("objects"), None, ())
    if sum(spec.type_id == kinds.DRONE for spec in objects) > 1:
        root.refuse(f"only one {kinds.DRONE} can carry sensors: the default drone alone has a CARLA actor")
    extra = [key for key in root.values if key not in ("objects", "version")]
    return Rig(objects, reader.warnings + [f"{path}: the key '{key}' is ignored" for key in extra])
