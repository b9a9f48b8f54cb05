"""Spawns and destroys the bridge's own entities, and follows other clients' as they come and go."""

import itertools
import random
import time
from typing import Any

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client import convert, world_changes
from carla_air_ros.ground.client.blueprints import blueprint_for
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.registry import add_plugins
from carla_air_ros.ground.services import background_control
from carla_air_ros.names import as_token
from carla_air_ros.rig import kinds
from carla_air_ros.rig.objects import ObjectSpec

# Actors' ids grow for as long as the server runs, so pseudo sensors' start far above them.
FIRST_PSEUDO_ID = 2**30
# A new actor is missing from snapshots that were already under way.
SPAWN_GRACE_TICKS = 3
OTHERS_TRAFFIC_S = 0.25
UNNAMED_DRONE = "drone"  # until AirSim has answered


class ActorFactory:
    def __init__(self, context: GroundContext) -> None:
        self._context, self._entities = context, context.entities
        self.rng = random.Random(context.parameters.seed)
        self._pseudo_ids = itertools.count(FIRST_PSEUDO_ID)
        self._hosts: list[ObjectSpec] = []  # others' actors that the rig puts sensors on
        self._ids: set[int] = set()  # in the last snapshot
        self._destroyed: set[int] = set()
        self._version = -1

    def validate(self, spec: ObjectSpec) -> None:
        """Refuse an object that the server could not spawn, before anything is."""
        for item in spec.walk():
            if item.type_id not in (*kinds.PSEUDO, kinds.DRONE):
                for warning in blueprint_for(item, self._context.connection.blueprints, random.Random(0))[1]:
                    self._context.ros.warn(warning)

    def spawn_rig(self, specs: list[ObjectSpec]) -> None:
        # Those with a place of their own go first, so that no random one takes it.
        for spec in sorted(specs, key=lambda spec: spec.pose is None):
            is_body = spec.type_id.startswith(kinds.BODY_PREFIXES)
            if spec.type_id == kinds.DRONE or (is_body and self._context.parameters.spawn_sensors_only):
                self._hosts.append(spec)
            else:
                self.spawn(spec, None, Origin.RIG)

    def missing_hosts(self) -> list[ObjectSpec]:
        return [spec for spec in self._hosts if spec.name not in self._entities.roots]

    def spawn(self, spec: ObjectSpec, parent: Entity | None, origin: Origin) -> Entity:
        """With its children, or not at all."""
        if spec.type_id in kinds.PSEUDO:
            entity = Entity(next(self._pseudo_ids), spec.type_id, spec.name, origin, parent=parent)
        else:
            actor, pose = self._spawn_actor(spec, parent)
            entity = Entity(actor.id, actor.type_id, spec.name, origin, actor, parent, pose, spec.baseline_m)
            entity.first_tick_id = self._context.connection.world.get_snapshot().frame
            is_background = (
                origin is Origin.BACKGROUND or spec.attributes.get("role_name") == background_control.ROLE
            )
            entity.is_ego = not is_background and entity.type_id.startswith(("vehicle", "walker"))
            entity.placed = Motion(pose) if parent is None else None
        entity.asked = spec.attributes
        self._entities.add(entity)
        try:
            add_plugins(self._context, entity)
            for child in spec.children:
                self.spawn(child, entity, origin)
        except ConfigError:
            self.remove(entity)
            raise
        return entity

    def _spawn_actor(self, spec: ObjectSpec, parent: Entity | None) -> tuple[Any, Pose]:
        connection = self._context.connection
        blueprint, _ = blueprint_for(spec, connection.blueprints, self.rng)
        if parent is not None or spec.pose is not None:
            poses = [spec.pose or Pose()]
        else:
            poses = [convert.pose_of(point) for point in connection.map.get_spawn_points()]
            self.rng.shuffle(poses)
        cause = "the map has no spawn point"
        for pose in poses:
            try:
                transform = convert.to_transform(pose)
                return connection.world_changes.spawn(
                    blueprint, transform, parent.actor if parent else None
                ), pose
            except RuntimeError as error:
                if "time-out" in str(error):
                    raise
                cause = str(error)
        if parent is None and spec.pose is not None:
            x, y, z = spec.pose.position
            cause += f". Choose a place other than ({x:g}, {y:g}, {z:g}), as by spawn_point_{spec.name}"
        raise ConfigError(f"{spec.place}: could not be spawned: {cause}")

    def remove(self, top: Entity) -> None:
        """Forget an entity and its children, and destroy those that the bridge made."""
        own = []
        for entity in top.walk():
            self._entities.remove(entity)
            self._context.traffic_manager.release(entity.id)
            for plugin in entity.plugins:
                plugin.close()
            if entity.group is not None:
                entity.group.close()
            if entity.actor is not None and entity.origin is not Origin.FOREIGN:  # else it is found again
                own.append(entity.id)
        self._destroyed.update(own)
        if own and top.is_body:
            self._let_traffic_managers_finish()
        world_changes.destroy(self._context.connection.client, own)
        self._context.connection.world_changes.forget(own)

    def _let_traffic_managers_finish(self) -> None:
        """One aborts if a body goes while it works on the last tick. Another client's cannot be asked."""
        self._context.traffic_manager.wait()
        if any(
            e.origin is Origin.FOREIGN and e.type_id.startswith("vehicle.") for e in self._entities.movers
        ):
            time.sleep(max(0.0, self._context.tick.received_at + OTHERS_TRAFFIC_S - time.monotonic()))

    def remove_all(self) -> None:
        for root in list(self._entities.roots.values()):
            self.remove(root)

    def name_drone(self) -> None:
        """Adopt the drone anew if it was found before its name was known, and carries nothing of ours."""
        drone = self._entities.roots.get(UNNAMED_DRONE)
        if (
            drone is not None
            and drone.type_id == kinds.DRONE
            and self._context.link.fleet_info.default not in ("", UNNAMED_DRONE)
            and all(spec.type_id != kinds.DRONE for spec in self._hosts)
            and all(entity.origin is Origin.FOREIGN for entity in drone.walk())
        ):
            self.remove(drone)
            self._adopt(drone.actor, self._context.tick)
            self._entities.list_movers()

    def follow(self, tick: Tick) -> None:
        """Bring the entities in line with a snapshot."""
        self.name_drone()
        entities, ids = self._entities, {state.id for state in tick.snapshot}
        if ids == self._ids and self._version == entities.version:
            return
        self._ids = ids
        self._destroyed &= ids
        unseen = False
        for entity in entities:
            if entity.actor is None or entity.id not in entities.by_id:
                continue
            if entity.id in ids:
                entity.is_seen = True
            elif entity.is_seen or tick.id > entity.first_tick_id + SPAWN_GRACE_TICKS:
                if entity.origin is Origin.RIG:
                    self._context.ros.warn(
                        f"another client has destroyed {entity.path}; its topics are closed"
                    )
                self.remove(entity)
            else:
                unseen = True
        if new := sorted(ids - entities.by_id.keys() - self._destroyed):
            for actor in sorted(self._context.connection.world.get_actors(new), key=lambda actor: actor.id):
                self._adopt(actor, tick)
        entities.list_movers()
        self._version = -1 if unseen else entities.version

    def _adopt(self, actor: Any, tick: Tick) -> None:
        parent = self._entities.by_id.get(actor.parent.id) if actor.parent else None
        role, type_id = actor.attributes.get("role_name", ""), actor.type_id
        host = next((spec for spec in self.missing_hosts() if _is_host(spec, type_id, role)), None)
        name = host.name if host else self._free_name(actor, role, parent)
        entity = Entity(actor.id, type_id, name, Origin.FOREIGN, actor, parent)
        entity.first_tick_id, entity.is_seen = tick.id - 1, True
        is_ego_role = host is not None or role in self._context.parameters.ego_vehicle_role_name
        entity.is_ego = is_ego_role and type_id.startswith(("vehicle.", "walker."))
        entity.pose = measured_pose(entity, tick) or Pose()
        self._entities.add(entity)
        add_plugins(self._context, entity)
        for child in host.children if host else ():
            self.spawn(child, entity, Origin.RIG)

    def _free_name(self, actor: Any, role: str, parent: Entity | None) -> str:
        """Roles can be empty, illegal or the same as another's."""
        type_id = actor.type_id
        kind = as_token(type_id.split(".")[-1 if type_id.startswith(("sensor", "traffic")) else 0], "actor")
        if type_id == kinds.DRONE:
            name = self._context.link.fleet_info.default or UNNAMED_DRONE
        else:
            name = as_token(role, kind) if role else f"{kind}_{actor.id}"
        taken = self._entities.taken_names(parent)
        taken |= kinds.reserved_names(type_id, parent.type_id if parent else None)
        if parent is None and type_id != kinds.DRONE:
            taken |= {*self._context.reserved_names(), *(spec.name for spec in self._hosts)}
        while kinds.names_of(type_id, name) & taken:
            name = f"{name.rstrip('_')}_{actor.id}"
        return name


def _is_host(spec: ObjectSpec, type_id: str, role: str) -> bool:
    if spec.type_id == kinds.DRONE:
        return type_id == kinds.DRONE
    return role == spec.name and type_id.startswith(spec.type_id.split("*")[0])


def measured_pose(entity: Entity, tick: Tick) -> Pose | None:
    """In its parent, or in `map`."""
    own = tick.motion(entity.id)
    if own is None or entity.parent is None:
        return own.pose if own else None
    parent = tick.motion(entity.parent.id)
    return frames.relative(parent.pose, own.pose) if parent else None
