"""The `simulation_interfaces` services for cars, walkers, props and drones."""

import re
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.ground.services.teleports import announce_teleports
from carla_air_ros.link.protocol import GetState, SetState, Spawn
from carla_air_ros.names import MAP, MAX_TOKEN_LENGTH, TOKEN_RULE, as_token, is_token
from carla_air_ros.rig import kinds, objects
from carla_air_ros.rig.objects import ObjectSpec
from carla_air_ros.ros.fields import Fields, find_type, pose_of, vector_of
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import then

# These are None without the package. No service is offered then.
EntityCategory = find_type("simulation_interfaces/msg/EntityCategory")
SetEntityState = find_type("simulation_interfaces/srv/SetEntityState")
SpawnEntity = find_type("simulation_interfaces/srv/SpawnEntity")


def _category(entity: Entity) -> int:
    if entity.type_id.startswith("vehicle."):
        return EntityCategory.CATEGORY_ROBOT if entity.is_ego else EntityCategory.CATEGORY_DYNAMIC_OBJECT
    return (
        EntityCategory.CATEGORY_HUMAN
        if entity.type_id.startswith("walker.")
        else EntityCategory.CATEGORY_STATIC_OBJECT
    )


class EntityServices:
    """The server of the services that list, read, move, spawn and delete entities."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory, loop: TickLoop | None) -> None:
        self._context, self._actor_factory, self._loop = context, actor_factory, loop
        self._coming_drones: dict[str, Future] = {}
        group = context.ros.group()
        results.create_service(group, "get_entities", self._list)
        results.create_service(group, "get_entity_state", self._get_state)
        results.create_service(group, "set_entity_state", self._set_state)
        results.create_service(group, "spawn_entity", self._spawn)
        results.create_service(group, "delete_entity", self._delete)

    def _bodies(self) -> dict[str, Entity]:
        return {
            n: e for n, e in self._context.entities.roots.items() if e.is_body and e.type_id != kinds.DRONE
        }

    def _body(self, name: str) -> Entity:
        if (body := self._bodies().get(name)) is None:
            raise Refused(Result.RESULT_NOT_FOUND, f"there is no entity '{name}'")
        return body

    def _is_drone(self, name: str) -> bool:
        return name in self._context.link.fleet_info.drones

    def _frame_in_map(self, header: Any, service: Any) -> Pose:
        name = self._context.ros.frame_names.own(header.frame_id)
        if name in ("", MAP):
            return Pose()
        if name not in self._bodies():
            raise Refused(
                service.Response.INVALID_POSE,
                f"the frame '{header.frame_id}' is neither map nor a ground entity's",
            )
        return self._body(name).motion(self._context.tick).pose

    def _list(self, request: Any) -> Fields:
        filters = request.filters
        if filters.tags.tags or filters.bounds.type:
            raise Refused(
                Result.RESULT_FEATURE_UNSUPPORTED, "entities can be filtered by name and category only"
            )
        categories = {name: _category(body) for name, body in self._bodies().items()}
        categories.update(dict.fromkeys(self._context.link.fleet_info.drones, EntityCategory.CATEGORY_ROBOT))
        wanted, pattern = {item.category for item in filters.categories}, re.compile(filters.filter)
        names = [n for n, kind in categories.items() if pattern.search(n) and (not wanted or kind in wanted)]
        return success(entities=sorted(names))

    def _get_state(self, request: Any) -> Any:
        header = {"stamp": self._context.tick.stamp, "frame_id": self._context.ros.frame_names.public(MAP)}

        def response(motion: Motion) -> Fields:
            state = {
                "header": header,
                "pose": motion.pose,
                "twist": {"linear": motion.velocity, "angular": motion.angular_velocity},
                "acceleration": {"linear": motion.acceleration},
            }
            return success(state=state)

        if self._is_drone(request.entity):
            return then(self._context.link.send(GetState(request.entity)), response)
        return response(self._body(request.entity).motion(self._context.tick))

    def _set_state(self, request: Any) -> Any:
        state = request.state
        frame = self._frame_in_map(state.header, SetEntityState)
        velocities = (
            frames.rotate(frame.orientation, vector_of(v)) for v in (state.twist.linear, state.twist.angular)
        )
        motion = Motion(frames.compose(frame, pose_of(state.pose)), *velocities)
        if self._is_drone(request.entity):
            announce_teleports(
                self._context, default_drone_too=request.entity == self._context.link.fleet_info.default
            )
            return then(self._context.link.send(SetState(request.entity, motion)), lambda _: success())
        self._body(request.entity).place(self._context.tick, motion)
        announce_teleports(self._context, default_drone_too=False)
        return success()

    def _delete(self, request: Any) -> Fields:
        if self._is_drone(request.entity):
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "AirSim cannot delete a drone")
        if (body := self._body(request.entity)).origin is Origin.FOREIGN:
            raise Refused(Result.RESULT_OPERATION_FAILED, f"'{body.name}' belongs to another client")
        self._actor_factory.remove(body)
        return success()

    def _name_for(self, request: Any, spec: ObjectSpec) -> str:
        name = request.name or spec.name or (spec.type_id.split(".")[0] if request.allow_renaming else "")
        if not is_token(name) and not request.allow_renaming:
            raise Refused(SpawnEntity.Response.NAME_INVALID, f"'{name}' is not a legal name: {TOKEN_RULE}")
        name = as_token(name, "entity")
        taken = self._context.entities.taken_names(None) | self._context.reserved_names()
        taken |= {
            name for name, added in self._coming_drones.items() if not added.done() or not added.exception()
        }
        taken |= kinds.reserved_names(spec.type_id, None)
        if name in taken and not request.allow_renaming:
            raise Refused(SpawnEntity.Response.NAME_NOT_UNIQUE, f"the name '{name}' is taken")
        stem = name[: MAX_TOKEN_LENGTH - 6].rstrip("_")
        return next(n for n in (name, *(f"{stem}_{i + 1}" for i in range(len(taken)))) if n not in taken)

    def _spawn(self, request: Any) -> Any:
        spec = _described(request)
        spec.name = name = self._name_for(request, spec)
        if request.entity_namespace.strip("/") not in ("", name):
            raise Refused(
                SpawnEntity.Response.NAMESPACE_INVALID, "an entity's topics are always under its name"
            )
        frame = self._frame_in_map(request.initial_pose.header, SpawnEntity)
        spec.pose = frames.compose(frame, pose_of(request.initial_pose.pose))
        spawned = success(entity_name=name)
        if spec.type_id == kinds.DRONE:
            return then(self._spawn_drone(name, spec.pose), lambda _: spawned)
        try:
            self._actor_factory.validate(spec)
        except ConfigError as error:
            raise Refused(SpawnEntity.Response.MISSING_ASSETS, str(error)) from None
        self._actor_factory.spawn(spec, None, Origin.SERVICE)
        return spawned

    def _spawn_drone(self, name: str, pose: Pose) -> Future:
        paused_loop = self._loop if self._loop is not None and self._loop.paused else None
        if paused_loop and (why := self._context.link.fleet_info.step_refusal):
            reason = f"adding a drone needs ticks, so let the simulation play: {why}"
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, reason)
        added = self._coming_drones[name] = self._context.link.send(Spawn(name, pose))
        if paused_loop and not added.done():
            paused_loop.step(2)  # AirSim needs one tick to check the name, and one to add the drone
        return added


def _described(request: Any) -> ObjectSpec:
    if request.uri:
        spec = ObjectSpec(request.uri, "", f"uri '{request.uri}'")
    elif not request.resource_string:
        raise Refused(
            SpawnEntity.Response.NO_RESOURCE,
            "give a blueprint as the uri, or a rig's object as the resource_string",
        )
    else:
        try:
            spec = objects.parse_object(request.resource_string, "resource_string")
        except ConfigError as error:
            raise Refused(SpawnEntity.Response.RESOURCE_PARSE_ERROR, str(error)) from None
    if not spec.type_id.startswith(kinds.BODY_PREFIXES) and (spec.type_id != kinds.DRONE or spec.children):
        raise Refused(
            SpawnEntity.Response.UNSUPPORTED_FORMAT,
            "an entity is a vehicle, walker or prop, or a bare airsim.drone",
        )
    return spec
