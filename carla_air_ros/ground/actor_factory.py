"""Spawns and destroys the bridge's own entities."""

import itertools
import random
import time
from typing import Any

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client import convert, world_changes
from carla_air_ros.ground.client.blueprints import blueprint_for
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.registry import add_plugins
from carla_air_ros.rig import kinds
from carla_air_ros.rig.name_table import Clash, frames_of
from carla_air_ros.rig.objects import ObjectSpec

# Actors' ids grow for as long as the server runs, so pseudo sensors' start far above them.
FIRST_PSEUDO_ID = 2**30
OTHERS_TRAFFIC_S = 0.25
HIGHEST_DROP_M = 5.0
BACKGROUND_ROLE = "background"  # the role_name of a car or walker that gets no topics of its own


def _require_parent_actor(spec: ObjectSpec, parent: Entity | None) -> None:
    kind = kinds.CARLA_KINDS.get(spec.type_id)
    if parent and parent.is_drone_without_actor and kind and kind.parent is not kinds.Parent.OPTIONAL:
        raise ConfigError(
            f"{spec.place}: a {spec.type_id} needs a CARLA actor, and of the drones only the default drone "
            "has one; use the topics under airsim_node"
        )


class ActorFactory:
    """The one place where the bridge spawns and destroys actors and pseudo sensors."""

    def __init__(self, context: GroundContext) -> None:
        self._context, self._entities = context, context.entities
        self.rng = random.Random(context.parameters.seed)
        self._pseudo_ids = itertools.count(FIRST_PSEUDO_ID)
        self.destroyed_ids: set[int] = set()  # actors that snapshots may still show

    def validate(self, spec: ObjectSpec) -> None:
        """Refuse an object that the server could not spawn, before anything is spawned."""
        for item in spec.walk():
            if item.type_id not in (*kinds.PSEUDO, kinds.DRONE):
                for warning in blueprint_for(item, self._context.connection.blueprints, random.Random(0))[1]:
                    self._context.ros.log.warn(warning)

    def name_clash(self, type_id: str, path: str, is_on_drone: bool = False) -> str | None:
        """Why a new object cannot have this path in the running world, and what to do. None if it can."""
        context, frames = self._context, frames_of(type_id, path)
        if clash := self._entities.names.clash(type_id, path):
            return f"{clash}{self._remedy(clash)}"
        fleet, head = context.link.fleet_info, path.partition("/")[0]
        if head in (*fleet.drones, *kinds.DRONE_GROUPS) and not is_on_drone:
            return f"'{head}' is the name of a drone, or of a group of drones. Choose another id"
        if taken := [frame for frame in frames if frame in fleet.frames]:
            return f"'{taken[0]}' is the frame of a sensor in AirSim's settings. Choose another id"
        if taken := [frame for frame in frames if frame in context.ros.frame_names.aliases]:
            return f"frame_renames gives the name '{taken[0]}' to another frame. Choose another id"
        return None

    def _remedy(self, clash: Clash) -> str:
        holder = next((entity for entity in self._entities if entity.path == clash.holder), None)
        if clash.kind != "id" or holder is None:
            return ""
        if holder.origin is Origin.RIG:
            rig = self._context.parameters.objects_definition_file or "default"
            return (
                f". The bridge has spawned '{holder.path}' from its own rig, '{rig}'. Choose another id, or, "
                "to let a node such as carla_spawn_objects spawn the rig, start the bridge with "
                "objects_definition_file:=empty"
            )
        if holder.origin is Origin.FOREIGN:
            return f". Another client has spawned that actor, {holder.id}. Choose another id"
        return f". Choose another id, or first destroy that object, {holder.id}, with carla/destroy_object"

    def spawn(self, spec: ObjectSpec, parent: Entity | None, origin: Origin) -> Entity:
        """Spawn an object with all its children, or nothing if one of them fails."""
        if spec.type_id in kinds.PSEUDO:
            entity = Entity(next(self._pseudo_ids), spec.type_id, spec.name, origin, parent=parent)
        else:
            _require_parent_actor(spec, parent)
            actor, pose = self._spawn_actor(spec, parent, origin)
            is_background = origin is Origin.BACKGROUND or spec.attributes.get("role_name") == BACKGROUND_ROLE
            entity = Entity(
                actor.id,
                actor.type_id,
                spec.name,
                origin,
                actor,
                parent,
                pose,
                spec.baseline_m,
                is_ego=not is_background and actor.type_id.startswith(("vehicle", "walker")),
                first_tick_id=self._context.connection.world.get_snapshot().frame,
                placed=Motion(pose) if parent is None else None,
                is_start_final=origin is Origin.BACKGROUND,  # few of them ever rest there
            )
            if origin is Origin.RIG and parent is None and actor.type_id.startswith("vehicle."):
                self._look_for_ground(entity)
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

    def _look_for_ground(self, car: Entity) -> None:
        """The first reset may come before the car has landed, and must not start another episode for that."""
        if self._context.parameters.ticks:
            origin = convert.to_transform(car.pose).location
            if ground := self._context.connection.world.ground_projection(origin, HIGHEST_DROP_M):
                car.note_resting_height(ground.location.z)

    def _spawn_actor(self, spec: ObjectSpec, parent: Entity | None, origin: Origin) -> tuple[Any, Pose]:
        connection = self._context.connection
        blueprint, _ = blueprint_for(spec, connection.blueprints, self.rng)
        if parent is not None or spec.pose is not None:
            poses = [spec.pose or Pose()]
        else:
            poses = [convert.pose_of(point) for point in connection.map.get_spawn_points()]
            self.rng.shuffle(poses)
        cause = "the map has no spawn point; give the object a spawn_point"
        for pose in poses:
            try:
                parent_actor = parent.actor if parent else None
                return connection.world_changes.spawn(
                    blueprint, convert.to_transform(pose), parent_actor
                ), pose
            except RuntimeError as error:
                if "time-out" in str(error):
                    raise
                cause = str(error)
        if parent is None and spec.pose is not None and "collision" in cause:
            x, y, z = spec.pose.position
            cause += f". Choose a place other than ({x:g}, {y:g}, {z:g})"
            cause += f", as by spawn_point_{spec.name}" if origin is Origin.RIG else ""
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
        self.destroyed_ids.update(own)
        if own and top.is_body:
            self._let_traffic_managers_finish()
        world_changes.destroy(self._context.connection.client, own)
        self._context.connection.world_changes.forget(own)

    def _let_traffic_managers_finish(self) -> None:
        """Wait, because a Traffic Manager aborts if a body goes while it works on the last tick.

        Another client's cannot be asked, so it gets a fixed time.
        """
        self._context.traffic_manager.wait()
        if any(
            e.origin is Origin.FOREIGN and e.type_id.startswith("vehicle.") for e in self._entities.movers
        ):
            time.sleep(max(0.0, self._context.tick.received_at + OTHERS_TRAFFIC_S - time.monotonic()))

    def remove_all(self) -> None:
        for root in list(self._entities.roots.values()):
            self.remove(root)
