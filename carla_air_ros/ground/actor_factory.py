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
from carla_air_ros.rig.objects import ObjectSpec

# Actors' ids grow for as long as the server runs, so pseudo sensors' start far above them.
FIRST_PSEUDO_ID = 2**30
OTHERS_TRAFFIC_S = 0.25
BACKGROUND_ROLE = "background"  # the role_name of a car or walker that gets no topics of its own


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

    def spawn(self, spec: ObjectSpec, parent: Entity | None, origin: Origin) -> Entity:
        """Spawn an object with all its children, or nothing if one of them fails."""
        if spec.type_id in kinds.PSEUDO:
            entity = Entity(next(self._pseudo_ids), spec.type_id, spec.name, origin, parent=parent)
        else:
            actor, pose = self._spawn_actor(spec, parent)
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
            )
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
                parent_actor = parent.actor if parent else None
                return connection.world_changes.spawn(
                    blueprint, convert.to_transform(pose), parent_actor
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
