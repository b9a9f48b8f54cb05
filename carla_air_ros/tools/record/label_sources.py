"""Finds or spawns the instance and depth cameras from which a colour camera's labels are made."""

import itertools
import re
import sys
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from carla_air_ros.client import Entity, Simulation, required_type
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import longest_prefix
from carla_air_ros.rig.kinds import LENS_PREFIXES
from carla_air_ros.ros.frame_lookup import TF_MESSAGE, Edge, edge_of, pose_in_root
from carla_air_ros.tools.record.streams import HELPER_MARK, TF, TF_STATIC, is_chosen, is_helper
from carla_air_ros.tools.record.views import View, is_same_pose

_COLOUR = "sensor.camera.rgb"
_SOURCES = {"instance": "sensor.camera.instance_segmentation", "depth": "sensor.camera.depth"}
_PINHOLE = (_COLOUR, *_SOURCES.values(), "sensor.camera.semantic_segmentation", "sensor.camera.normals")
_TF_DEPTH, _TICKS_FOR_TF, _TF_WAIT_S = 100, 10, 0.3


def _lens(entry: dict[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in entry["attributes"].items() if key.startswith(LENS_PREFIXES)}


def _topic(path: str) -> str:
    return f"carla/{path}/image"


def _mounts(simulation: Simulation, paths: set[str], may_step: bool) -> dict[str, Edge]:
    """The root frame of each sensor, and its pose there. Without a tick, some may stay unknown."""
    node, edges = simulation.node, dict[str, Edge]()
    frames = {path: Entity(simulation, path).frame for path in paths}
    latched = QoSProfile(depth=_TF_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    queues = [node.queue(TF_STATIC, TF_MESSAGE, latched), node.queue(TF, TF_MESSAGE, _TF_DEPTH)]

    def are_all_in_map() -> bool:
        for raw in (raw for queue in queues for raw in queue.take()):
            transforms = deserialize_message(raw, required_type(TF_MESSAGE)).transforms
            edges.update((transform.child_frame_id, edge_of(transform)) for transform in transforms)
        edges.pop(simulation.map_frame, None)
        return all(pose_in_root(frame, edges.get)[0] == simulation.map_frame for frame in frames.values())

    try:
        for _ in range(_TICKS_FOR_TF):
            if may_step:
                simulation.step()
            if node.spin_until(are_all_in_map, _TF_WAIT_S):
                break
    finally:
        for queue in queues:
            queue.close()
    return {path: pose_in_root(frame, edges.get) for path, frame in frames.items()}


def _carriers(simulation: Simulation, description: dict[str, Any]) -> dict[str, str]:
    """What each sensor moves with: a vehicle, a sensor that has a `control`, or "" for the world."""
    objects, node = description["objects"], simulation.node.node
    prefix = f"{node.resolve_topic_name('carla')}/"
    controls = (name for name, _ in node.get_topic_names_and_types() if name.endswith("/set_transform"))
    movers = {longest_prefix(name.removeprefix(prefix), objects) or "" for name in controls}
    movers |= {name for name, entry in objects.items() if not entry["type"].startswith("sensor.")}
    movers.update(description.get("further_drones", ()))
    return {path: longest_prefix(path, movers) or "" for path in objects}


def _groups(simulation: Simulation, description: dict[str, Any], may_step: bool) -> list[list[str]]:
    """The pinhole cameras, grouped so that those of a group have one carrier, one pose and one lens."""
    objects, carriers = description["objects"], _carriers(simulation, description)
    alike: dict[Any, list[str]] = {}
    for path, entry in objects.items():
        if entry["type"] in _PINHOLE and not is_helper(entry):
            alike.setdefault((carriers[path], *sorted(_lens(entry).items())), []).append(path)
    candidates = [paths for paths in alike.values() if any(objects[p]["type"] == _COLOUR for p in paths)]
    compared = {path for paths in candidates if len(paths) > 1 for path in paths}
    mounts = _mounts(simulation, compared, may_step) if compared else {}
    groups = []
    for paths in candidates:
        while paths:
            first, *others = paths
            same = [
                p
                for p in others
                if mounts[p][0] == mounts[first][0] and is_same_pose(mounts[p][1], mounts[first][1])
            ]
            groups.append([first, *same])
            paths = [path for path in others if path not in same]
    return groups


def _helper(simulation: Simulation, objects: dict[str, Any], camera: str, role: str) -> str:
    """Attach a camera to a colour camera, and give its path. Another recorder's helper is shared.

    It samples at every tick, since the server would not keep two cameras with a `sensor_tick` in phase.
    """
    owner = Entity(simulation, camera, objects[camera]["actor_id"])

    def is_free(name: str) -> bool:
        path = f"{camera}/{name}"
        taken = (entry for other, entry in objects.items() if f"{other}/".startswith(f"{path}/"))
        return all(map(is_helper, taken)) and (
            path in objects or not simulation.node.topics(f"carla/{re.escape(path)}(/.*)?")
        )

    name = next(filter(is_free, (f"label_{role}{'_' * count}" for count in itertools.count())))
    owner.require_sensor(_SOURCES[role], name, None, **_lens(objects[camera]), **HELPER_MARK)
    return f"{camera}/{name}"


def label_sources(simulation: Simulation, sensors: str | None, may_step: bool) -> list[View]:
    """The views of the colour cameras whose topics match `sensors`."""
    description, views = simulation.describe(), []
    objects = description["objects"]
    for paths in _groups(simulation, description, may_step):
        recorded = [path for path in paths if is_chosen(_topic(path), sensors)]
        if not (colour := next((path for path in recorded if objects[path]["type"] == _COLOUR), None)):
            continue
        own = {
            objects[path]["type"]: path
            for path in reversed(paths)
            if float(objects[path]["attributes"].get("sensor_tick", 0)) <= simulation.step_s
        }
        try:
            instance, depth = (
                own.get(type_id) or _helper(simulation, objects, colour, role)
                for role, type_id in _SOURCES.items()
            )
        except ConfigError as error:
            print(f"record: {colour} gets no labels: {error}", file=sys.stderr, flush=True)
        else:
            views.append(View([_topic(path) for path in recorded], _topic(instance), _topic(depth)))
    return views
