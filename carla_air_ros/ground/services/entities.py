"""The `simulation_interfaces` services that move, spawn and delete cars, walkers, props and drones."""

import itertools
from concurrent.futures import Future
from typing import Any

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.services import results
from carla_air_ros.ground.services.entity_queries import bodies_of, body_named
from carla_air_ros.ground.services.results import Refused, Result, success
from carla_air_ros.ground.services.teleports import announce_teleports
from carla_air_ros.link.protocol import GetState, SetState, Spawn
from carla_air_ros.names import MAP, MAX_TOKEN_LENGTH, as_token
from carla_air_ros.rig import kinds, objects
from carla_air_ros.rig.objects import ObjectSpec
from carla_air_ros.ros.fields import BadInput, Fields, find_type, pose_of, vector_of
from carla_air_ros.timing.loop import TickLoop
from carla_air_ros.workers import all_done, then

# These are None without the package. No service is offered then.
SetEntityState = find_type("simulation_interfaces/srv/SetEntityState")
SpawnEntity = find_type("simulation_interfaces/srv/SpawnEntity")
SpawnEntities = find_type("simulation_interfaces/srv/SpawnEntities")
MAX_SPAWN_REQUESTS = 1000
WORLD = "world"  # the standard's name for the global frame


class EntityServices:
    """The server of the services that move, spawn and delete entities."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory, loop: TickLoop | None) -> None:
        self._context, self._actor_factory, self._loop = context, actor_factory, loop
        self._coming_drones: dict[str, Future] = {}
        group = context.ros.group()
        results.create_service(group, "set_entity_state", self._set_state)
        results.create_service(group, "spawn_entity", self._spawn)
        results.create_service(group, "spawn_entities", self._spawn_all)
        results.create_service(group, "delete_entity", self._delete)

    def _body(self, name: str) -> Entity:
        return body_named(self._context, name)

    def _is_drone(self, name: str) -> bool:
        return name in self._context.link.fleet_info.drones

    def _frame_in_map(self, header: Any, service: Any) -> Pose:
        name = self._context.ros.frame_names.own(header.frame_id)
        if name in ("", MAP) or (name == WORLD and name not in bodies_of(self._context)):
            return Pose()
        if name not in bodies_of(self._context):
            raise Refused(
                service.Response.INVALID_POSE,
                f"the frame '{header.frame_id}' is not map, world, or the frame of a car, walker or prop",
            )
        return self._body(name).motion(self._context.tick).pose

    def _set_state(self, request: Any) -> Any:
        state = request.state
        frame = self._frame_in_map(state.header, SetEntityState)
        velocities = (
            frames.rotate(frame.orientation, vector_of(v)) for v in (state.twist.linear, state.twist.angular)
        )
        motion = Motion(frames.compose(frame, pose_of(state.pose)), *velocities)
        name = request.entity
        if not self._is_drone(name):
            return self._place(
                name, merged_state(request, motion, self._body(name).motion(self._context.tick))
            )
        if all(_flags(request)):
            return self._place(name, motion)
        placed: Future = Future()

        def place(now: Future) -> Any:
            return self._place(name, merged_state(request, motion, now.result()))

        self._context.link.send(GetState(name)).add_done_callback(
            lambda now: then(self._context.ros.work_queue.submit(place, now), lambda same: same, placed)
        )
        return placed

    def _place(self, name: str, motion: Motion) -> Any:
        if self._is_drone(name):
            announce_teleports(self._context, [name])
            return then(self._context.link.send(SetState(name, motion)), lambda _: success())
        self._body(name).place(self._context.tick, motion)
        announce_teleports(self._context)
        return success()

    def _delete(self, request: Any) -> Fields:
        if self._is_drone(request.entity):
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, "AirSim cannot delete a drone")
        if (body := self._body(request.entity)).origin is Origin.FOREIGN:
            raise Refused(Result.RESULT_OPERATION_FAILED, f"'{body.name}' belongs to another client")
        self._actor_factory.remove(body)
        return success()

    def _name_clash(self, spec: ObjectSpec) -> str | None:
        added = self._coming_drones.get(spec.name.partition("/")[0])
        if added and not (added.done() and added.exception()):
            return f"a drone has the name '{spec.name.partition('/')[0]}'. Choose another name"
        clashes = (self._actor_factory.name_clash(item.type_id, path) for item, path in spec.paths())
        return next(filter(None, clashes), None)

    def _give_name(self, request: Any, spec: ObjectSpec) -> None:
        """Give the object the name that was asked for or, if the request allows it, a similar free one."""
        codes = SpawnEntity.Response
        spec.name = (
            request.name or spec.name or (spec.type_id.split(".")[0] if request.allow_renaming else "")
        )
        if cause := objects.id_error(spec.type_id, spec.name):
            if not request.allow_renaming:
                raise Refused(codes.NAME_INVALID, cause)
            spec.name = as_token(spec.name, "entity")
        stem = as_token(spec.name, "entity")[: MAX_TOKEN_LENGTH - 6].rstrip("_")
        numbers = itertools.count(1)
        while cause := self._name_clash(spec):
            if not request.allow_renaming:
                raise Refused(codes.NAME_NOT_UNIQUE, f"{cause}. Or set allow_renaming")
            spec.name = f"{stem}_{next(numbers)}"
        if cause := objects.length_error(max((path for _, path in spec.paths()), key=len)):
            raise Refused(codes.NAME_INVALID, cause)

    def _spawn(self, request: Any) -> Any:
        spec = described(request)
        self._give_name(request, spec)
        name = spec.name
        if request.entity_namespace.strip("/") not in ("", name):
            raise Refused(
                SpawnEntity.Response.NAMESPACE_INVALID,
                "an entity's topics are always under its name; leave entity_namespace empty",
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

    def _spawn_all(self, request: Any) -> Future:
        """Each spawn is a job of its own, so that the world goes on ticking between them."""
        if (count := len(request.spawn_requests)) > MAX_SPAWN_REQUESTS:
            raise BadInput(f"it asks for {count} entities, and the limit is {MAX_SPAWN_REQUESTS}")
        spawns = [self._context.ros.work_queue.submit(self._spawn, item) for item in request.spawn_requests]

        def response(_: object) -> Fields:
            errors = [spawn.exception() for spawn in spawns]
            each = [
                results.refusal(e) if e else spawn.result() for spawn, e in zip(spawns, errors, strict=True)
            ]
            if not (failures := sum(error is not None for error in errors)):
                return success(results=each)
            reason = f"{failures} of {count} entities were not spawned; see the results"
            return {**results.result(SpawnEntities.Response.ENTITIES_SPAWN_FAILED, reason), "results": each}

        return then(all_done(spawns), response)

    def _spawn_drone(self, name: str, pose: Pose) -> Future:
        paused_loop = self._loop if self._loop is not None and self._loop.paused else None
        if paused_loop and (why := self._context.link.fleet_info.step_refusal):
            reason = f"adding a drone needs ticks, so let the simulation play: {why}"
            raise Refused(Result.RESULT_FEATURE_UNSUPPORTED, reason)
        added = self._coming_drones[name] = self._context.link.send(Spawn(name, pose))
        if paused_loop and not added.done():
            paused_loop.step(2)  # AirSim needs one tick to check the name, and one to add the drone
        return added


def _flags(request: Any) -> tuple[bool, bool]:
    """Whether a `SetEntityState` request sets the pose, and the twist. Before version 2.1, it sets both."""
    return getattr(request, "set_pose", True), getattr(request, "set_twist", True)


def merged_state(request: Any, asked: Motion, now: Motion) -> Motion:
    """The parts of `asked` that a `SetEntityState` request sets, and the other parts of `now`."""
    sets_pose, sets_twist = _flags(request)
    if not (sets_pose or sets_twist):
        raise Refused(
            Result.RESULT_OPERATION_FAILED,
            "set_pose and set_twist are both false, and an acceleration cannot be set; make one of them true",
        )
    rates = asked if sets_twist else now
    return Motion((asked if sets_pose else now).pose, rates.velocity, rates.angular_velocity)


def described(request: Any) -> ObjectSpec:
    """The object that a `SpawnEntity` request asks for."""
    resource = getattr(request, "entity_resource", request)  # version 2 has moved both fields there
    if resource.uri:
        spec = ObjectSpec(resource.uri, "", f"uri '{resource.uri}'")
    elif not resource.resource_string:
        raise Refused(
            SpawnEntity.Response.NO_RESOURCE,
            "give a blueprint as the uri, or a rig's object as the resource_string",
        )
    else:
        try:
            spec = objects.parse_object(resource.resource_string, "resource_string")
        except ConfigError as error:
            raise Refused(SpawnEntity.Response.RESOURCE_PARSE_ERROR, str(error)) from None
    if not spec.type_id.startswith(kinds.BODY_PREFIXES) and (spec.type_id != kinds.DRONE or spec.children):
        raise Refused(
            SpawnEntity.Response.UNSUPPORTED_FORMAT,
            f"'{spec.type_id}' cannot be spawned: an entity is a vehicle, walker or prop, or an airsim.drone "
            "without sensors",
        )
    return spec
