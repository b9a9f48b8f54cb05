"""Follows the actors of the server and of other clients as they come and go."""

from typing import Any

from carla_air_ros.frames import Pose
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.registry import add_plugins
from carla_air_ros.names import as_token, joined
from carla_air_ros.rig import kinds
from carla_air_ros.rig.objects import ObjectSpec

# A new actor is missing from snapshots that were already under way.
SPAWN_GRACE_TICKS = 3
UNNAMED_DRONE = "drone"  # until AirSim has answered


class ActorTracker:
    """Keeps the entities equal to CARLA's actors, and mounts the rig's sensors on others' actors."""

    def __init__(self, context: GroundContext, factory: ActorFactory) -> None:
        self._context, self._entities, self._factory = context, context.entities, factory
        self._hosts: list[ObjectSpec] = []  # others' actors that the rig puts sensors on
        self._ids: set[int] = set()  # in the last snapshot
        self._version = -1

    def spawn_rig(self, specs: list[ObjectSpec]) -> None:
        """Spawn a rig's objects, and remember those that wait for another client's actor."""
        # Those with a place of their own go first, so that no random one takes it.
        for spec in sorted(specs, key=lambda spec: spec.pose is None):
            is_body = spec.type_id.startswith(kinds.BODY_PREFIXES)
            if spec.type_id == kinds.DRONE or (is_body and self._context.parameters.spawn_sensors_only):
                self._hosts.append(spec)
            else:
                self._factory.spawn(spec, None, Origin.RIG)

    def missing_hosts(self) -> list[ObjectSpec]:
        return [spec for spec in self._hosts if spec.name not in self._entities.roots]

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
            self._factory.remove(drone)
            self._adopt(drone.actor, self._context.tick)
            self._entities.list_movers()

    def update(self, tick: Tick) -> None:
        """Bring the entities in line with a snapshot."""
        self.name_drone()
        entities, ids = self._entities, {state.id for state in tick.snapshot}
        if ids == self._ids and self._version == entities.version:
            return
        self._ids = ids
        self._factory.destroyed_ids &= ids
        unseen = False
        for entity in entities:
            if entity.actor is None or entity.id not in entities.by_id:
                continue
            if entity.id in ids:
                entity.is_seen = True
            elif entity.is_seen or tick.id > entity.first_tick_id + SPAWN_GRACE_TICKS:
                if entity.origin is Origin.RIG:
                    self._context.ros.log.warn(_explain_loss(entity))
                self._factory.remove(entity)
            else:
                unseen = True
        if new := sorted(ids - entities.by_id.keys() - self._factory.destroyed_ids):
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
        entity.pose = entity.measured_pose(tick) or Pose()
        self._entities.add(entity)
        add_plugins(self._context, entity)
        for child in host.children if host else ():
            self._factory.spawn(child, entity, Origin.RIG)

    def _free_name(self, actor: Any, role: str, parent: Entity | None) -> str:
        """A name for another client's actor. Its role can be empty, illegal or the same as another's."""
        type_id = actor.type_id
        kind = as_token(type_id.split(".")[-1 if type_id.startswith(("sensor", "traffic")) else 0], "actor")
        if type_id == kinds.DRONE:
            name = self._context.link.fleet_info.default or UNNAMED_DRONE
        else:
            name = as_token(role, kind) if role else f"{kind}_{actor.id}"
        waiting = {spec.name for spec in self._hosts} if parent is None else set()

        def is_taken(name: str) -> bool:
            path = joined(parent.path if parent else "", name)
            if type_id == kinds.DRONE:
                return self._entities.names.clash(type_id, path) is not None
            # No suffix would cure a parent's clash with a drone's name, so that is not checked for a child.
            return name in waiting or self._factory.name_clash(type_id, path, parent is not None) is not None

        while is_taken(name):
            name = f"{name.rstrip('_')}_{actor.id}"
        return name


def _explain_loss(entity: Entity) -> str:
    """The bridge's Traffic Manager destroys no car of the rig, so only others can have done it."""
    walker_rule = (
        " CARLA removes a walker that a car has hit." if entity.type_id.startswith("walker.") else ""
    )
    return (
        f"CARLA or another client has destroyed {entity.path}, so its topics are closed.{walker_rule} "
        "To get it back, spawn it again or restart the bridge."
    )


def _is_host(spec: ObjectSpec, type_id: str, role: str) -> bool:
    if spec.type_id == kinds.DRONE:
        return type_id == kinds.DRONE
    return role == spec.name and type_id.startswith(spec.type_id.split("*")[0])
