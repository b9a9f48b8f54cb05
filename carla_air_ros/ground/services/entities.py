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
from carla_air_ros.ground.services.results import DONE, FAILED, NOT_FOUND, UNSUPPORTED, Refused
from carla_air_ros.link.protocol import GetState, SetState, Spawn
from carla_air_ros.names import MAP, MAX_TOKEN_LENGTH, TOKEN_RULE, as_token, is_token
from carla_air_ros.rig import kinds, objects
from carla_air_ros.rig.objects import ObjectSpec
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import then

_NAME_NOT_UNIQUE, _NAME_INVALID, _UNSUPPORTED_FORMAT, _NO_RESOURCE, _NAMESPACE_INVALID = range(101, 106)
_PARSE_ERROR, _MISSING_ASSETS, _INVALID_SPAWN_POSE, _INVALID_POSE = 106, 107, 109, 101
_ROBOT, _HUMAN, _DYNAMIC, _STATIC = 1, 2, 4, 5


def _category(entity: Entity) -> int:
    if entity.type_id.startswith("vehicle."):
        return _ROBOT if entity.is_ego else _DYNAMIC
    return _HUMAN if entity.type_id.startswith("walker.") else _STATIC


class EntityServices:
    def __init__(self, context: GroundContext, actor_factory: ActorFactory, loop: TickLoop | None) -> None:
        self._context, self._actor_factory, self._loop = context, actor_factory, loop
        self._coming_drones: dict[str, Future] = {}
        group = context.ros.group()
        results.serve(group, "get_entities", self._list)
        results.serve(group, "get_entity_state", self._get_state)
        results.serve(group, "set_entity_state", self._set_state)
        results.serve(group, "spawn_entity", self._spawn)
        results.serve(group, "delete_entity", self._delete)

    def _bodies(self) -> dict[str, Entity]:
        return {
            n: e for n, e in self._context.entities.roots.items() if e.is_body and e.type_id != kinds.DRONE
        }

    def _body(self, name: str) -> Entity:
        if (body := self._bodies().get(name)) is None:
            raise Refused(NOT_FOUND, f"there is no entity '{name}'")
        return body

    def _is_drone(self, name: str) -> bool:
        return name in self._context.link.fleet_info.drones

    def _frame_in_map(self, header: Any, refusal: int) -> Pose:
        name = self._context.ros.frame_names.own(header.frame_id)
        if name in ("", MAP):
            return Pose()
        if name not in self._bodies():
            raise Refused(refusal, f"the frame '{header.frame_id}' is neither map nor a ground entity's")
        return self._body(name).motion(self._context.tick).pose

    def _list(self, request: Any) -> dict:
        filters = request.filters
        if filters.tags.tags or filters.bounds.type:
            raise Refused(UNSUPPORTED, "entities can be filtered by name and category only")
        categories = {name: _category(body) for name, body in self._bodies().items()}
        categories.update(dict.fromkeys(self._context.link.fleet_info.drones, _ROBOT))
        wanted, pattern = {item.category for item in filters.categories}, re.compile(filters.filter)
        names = [n for n, kind in categories.items() if pattern.search(n) and (not wanted or kind in wanted)]
        return {**DONE, "entities": sorted(names)}

    def _get_state(self, request: Any) -> Any:
        header = (self._context.tick.stamp, self._context.ros.frame_names.public(MAP))

        def response(motion: Motion) -> dict:
            twist = (motion.velocity, motion.angular_velocity)
            return {**DONE, "state": (header, motion.pose, twist, (motion.acceleration,))}

        if self._is_drone(request.entity):
            return then(self._context.link.send(GetState(request.entity)), response)
        return response(self._body(request.entity).motion(self._context.tick))

    def _set_state(self, request: Any) -> Any:
        state = request.state
        frame = self._frame_in_map(state.header, _INVALID_POSE)
        velocities = (
            frames.rotate(frame.orientation, vector_of(v)) for v in (state.twist.linear, state.twist.angular)
        )
        motion = Motion(frames.compose(frame, pose_of(state.pose)), *velocities)
        if self._is_drone(request.entity):
            self._context.announce_teleports(
                drone_too=request.entity == self._context.link.fleet_info.default
            )
            return then(self._context.link.send(SetState(request.entity, motion)), lambda _: DONE)
        self._body(request.entity).place(self._context.tick.id, motion)
        self._context.announce_teleports(drone_too=False)
        return DONE

    def _delete(self, request: Any) -> dict:
        if self._is_drone(request.entity):
            raise Refused(UNSUPPORTED, "AirSim cannot delete a drone")
        if (body := self._body(request.entity)).origin is Origin.FOREIGN:
            raise Refused(FAILED, f"'{body.name}' belongs to another client")
        self._actor_factory.remove(body)
        return DONE

    def _name_for(self, request: Any, spec: ObjectSpec) -> str:
        name = request.name or spec.name or (spec.type_id.split(".")[0] if request.allow_renaming else "")
        if not is_token(name) and not request.allow_renaming:
            raise Refused(_NAME_INVALID, f"'{name}' is not a legal name: {TOKEN_RULE}")
        name = as_token(name, "entity")
        taken = self._context.entities.taken_names(None) | self._context.reserved_names()
        taken |= {
            name for name, added in self._coming_drones.items() if not added.done() or not added.exception()
        }
        taken |= kinds.reserved_names(spec.type_id, None)
        if name in taken and not request.allow_renaming:
            raise Refused(_NAME_NOT_UNIQUE, f"the name '{name}' is taken")
        stem = name[: MAX_TOKEN_LENGTH - 6].rstrip("_")
        return next(n for n in (name, *(f"{stem}_{i + 1}" for i in range(len(taken)))) if n not in taken)

    def _spawn(self, request: Any) -> Any:
        spec = _described(request)
        spec.name = name = self._name_for(request, spec)
        if request.entity_namespace.strip("/") not in ("", name):
            raise Refused(_NAMESPACE_INVALID, "an entity's topics are always under its name")
        frame = self._frame_in_map(request.initial_pose.header, _INVALID_SPAWN_POSE)
        spec.pose = frames.compose(frame, pose_of(request.initial_pose.pose))
        spawned = {**DONE, "entity_name": name}
        if spec.type_id == kinds.DRONE:
            if (
                self._loop is not None
                and self._loop.paused
                and (why := self._context.link.fleet_info.step_refusal)
            ):
                raise Refused(UNSUPPORTED, f"adding a drone needs ticks, so let the simulation play: {why}")
            added = self._context.link.send(Spawn(name, spec.pose))
            self._coming_drones[name] = added
            if self._loop is not None and self._loop.paused and not added.done():
                self._loop.step(2)  # AirSim needs one tick to check the name, and one to add the drone
            return then(added, lambda _: spawned)
        try:
            self._actor_factory.validate(spec)
        except ConfigError as error:
            raise Refused(_MISSING_ASSETS, str(error)) from None
        self._actor_factory.spawn(spec, None, Origin.SERVICE)
        return spawned


def _described(request: Any) -> ObjectSpec:
    if request.uri:
        spec = ObjectSpec(request.uri, "", f"uri '{request.uri}'")
    elif not request.resource_string:
        raise Refused(_NO_RESOURCE, "give a blueprint as the uri, or a rig's object as the resource_string")
    else:
        try:
            spec = objects.parse_object(request.resource_string, "resource_string")
        except ConfigError as error:
            raise Refused(_PARSE_ERROR, str(error)) from None
    if not spec.type_id.startswith(kinds.BODY_PREFIXES) and (spec.type_id != kinds.DRONE or spec.children):
        raise Refused(_UNSUPPORTED_FORMAT, "an entity is a vehicle, walker or prop, or a bare airsim.drone")
    return spec
