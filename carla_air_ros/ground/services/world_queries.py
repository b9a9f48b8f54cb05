"""The `simulation_interfaces` services that tell of the world: its name, spawn points and blueprints."""

import functools
from typing import Any

from carla_air_ros.ground.client import convert
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.entity_queries import has_tags
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import Fields, field_types, find_type

_SPAWN_POINT_TAGS = ["spawn", "vehicle"]


def _world(path: str) -> Fields:
    name = path.split("/")[-1]
    return {"name": name, "world_resource": {"uri": name}, "description": path}


def _success_without(sources: list[str], **fields: Any) -> Fields:
    """The standard lets a request name more sources, and wants unknown ones reported without a failure."""
    note = f"the bridge asks only CARLA, and ignores the sources {', '.join(sources)}" if sources else ""
    return {**results.result(Result.RESULT_OK, note), **fields}


def _refuse_world_change(_: Any) -> Fields:
    raise Refused(
        Result.RESULT_FEATURE_UNSUPPORTED,
        "the bridge cannot change the world while it runs; start the bridge again with the parameter town",
    )


class WorldQueries:
    """The server of the services for worlds, named poses and spawnable resources."""

    def __init__(self, context: GroundContext) -> None:
        self._connection = context.connection
        group = context.ros.group()
        for name, answer in {
            "get_current_world": lambda _: success(world=_world(self._connection.map.name)),
            "get_available_worlds": self._available_worlds,
            "load_world": _refuse_world_change,
            "unload_world": _refuse_world_change,
            "get_named_poses": self._named_poses,
            "get_named_pose_bounds": self._named_pose_bounds,
            "get_spawnables": self._spawnables,
        }.items():
            results.create_service(group, name, answer)

    def _available_worlds(self, request: Any) -> Fields:
        if request.filter.tags:
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "CARLA's maps have no tags")
        worlds = [_world(path) for path in sorted(self._connection.client.get_available_maps())]
        return _success_without(request.additional_sources, worlds=worlds)

    @functools.cached_property
    def _spawn_points(self) -> dict[str, Fields]:
        return {
            (name := f"spawn_point_{number}"): {
                "name": name,
                "tags": _SPAWN_POINT_TAGS,
                "pose": convert.pose_of(point),
            }
            for number, point in enumerate(self._connection.map.get_spawn_points())
        }

    def _named_poses(self, request: Any) -> Fields:
        return success(
            poses=list(self._spawn_points.values()) if has_tags(_SPAWN_POINT_TAGS, request.tags) else []
        )

    def _named_pose_bounds(self, request: Any) -> Fields:
        if request.name not in self._spawn_points:
            raise Refused(
                Result.RESULT_NOT_FOUND, f"there is no pose '{request.name}'; get_named_poses lists them"
            )
        return success()  # CARLA gives a spawn point no bounds, and empty bounds say so

    def _spawnables(self, request: Any) -> Fields:
        ids = [b.id for b in self._connection.blueprints if b.id.startswith(kinds.BODY_PREFIXES)]
        is_version_1 = "uri" in field_types(find_type("simulation_interfaces/msg/Spawnable"))
        resources = [{"uri": type_id} for type_id in sorted({*ids, kinds.DRONE})]
        spawnables = resources if is_version_1 else [{"entity_resource": resource} for resource in resources]
        return _success_without(request.sources, spawnables=spawnables)
