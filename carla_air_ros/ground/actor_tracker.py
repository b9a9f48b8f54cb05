"""Follows the actors of the server and of other clients, and AirSim's drones, as they come and go."""

from typing import Any

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.registry import add_plugins
from carla_air_ros.labels.schema import drone_id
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
        self._drones: tuple[str, ...] = ()  # AirSim's, the default drone first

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

    @property
    def _drone_hosts(self) -> dict[str, ObjectSpec]:
        return {spec.name: spec for spec in self._hosts if spec.type_id == kinds.DRONE}

    def update_drones(self) -> None:
        """Give an entity, with the rig's sensors, to each drone that AirSim has newly named."""
        drones = self._context.link.fleet_info.drones
        if not drones or drones == self._drones:
            return
        is_first, hosts = not self._drones, self._drone_hosts
        if is_first and hosts and not hosts.keys() & set(drones):
            raise ConfigError(_explain_unknown_drone(next(iter(hosts.values())), drones))
        self._drones = drones
        self._rename_default_drone()
        for name in drones[1:]:
            if self._entities.names.clash(kinds.DRONE, name) is None:
                self._entities.add(drone := Entity(drone_id(name), kinds.DRONE, name, Origin.FOREIGN))
                self._mount_sensors(hosts.get(name), drone)
        if is_first and (unknown := sorted(hosts.keys() - set(drones))):
            self._context.ros.log.warn(
                f"The rig's sensors on {', '.join(unknown)} wait until a drone of that name is added. "
                f"AirSim's settings list {', '.join(drones)}."
            )

    def _rename_default_drone(self) -> None:
        """Adopt it anew if its name was guessed wrongly, unless a client has mounted a sensor on it."""
        drone, name = self._entities.drone, self._drones[0]
        if drone is None or any(entity.origin is Origin.SERVICE for entity in drone.walk()):
            return
        if drone.name != name or (name in self._drone_hosts and not drone.children):
            self._factory.remove(drone)
            self._adopt(drone.actor, self._context.tick)
            self._entities.list_actors()

    def _mount_sensors(self, host: ObjectSpec | None, entity: Entity) -> None:
        for child in host.children if host else ():
            self._factory.spawn(child, entity, Origin.RIG)

    def _host_of(self, type_id: str, role: str) -> ObjectSpec | None:
        """The rig's object for this actor. Until AirSim answers, a sole drone counts as the default."""
        if type_id == kinds.DRONE:
            hosts = self._drone_hosts
            name = self._drones[0] if self._drones else next(iter(hosts)) if len(hosts) == 1 else ""
            return None if name in self._entities.roots else hosts.get(name)
        is_of_type = (spec for spec in self.missing_hosts() if type_id.startswith(spec.type_id.split("*")[0]))
        return next((spec for spec in is_of_type if spec.name == role), None)

    def update(self, tick: Tick) -> None:
        """Bring the entities in line with a snapshot."""
        self.update_drones()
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
        if new := sorted(ids - entities.by_id.keys() - self._factory.destroyed_ids - entities.hidden_ids):
            for actor in sorted(self._context.connection.world.get_actors(new), key=lambda actor: actor.id):
                self._adopt(actor, tick)
        entities.list_actors()
        self._version = -1 if unseen else entities.version

    def _adopt(self, actor: Any, tick: Tick) -> None:
        parent = self._entities.by_id.get(actor.parent.id) if actor.parent else None
        role, type_id = actor.attributes.get("role_name", ""), actor.type_id
        host = self._host_of(type_id, role)
        name = host.name if host else self._free_name(actor, role, parent)
        entity = Entity(actor.id, type_id, name, Origin.FOREIGN, actor, parent)
        entity.first_tick_id, entity.is_seen = tick.id - 1, True
        is_ego_role = host is not None or role in self._context.parameters.ego_vehicle_role_name
        entity.is_ego = is_ego_role and type_id.startswith(("vehicle.", "walker."))
        entity.pose = entity.measured_pose(tick) or Pose()
        self._entities.add(entity)
        add_plugins(self._context, entity)
        self._mount_sensors(host, entity)

    def _free_name(self, actor: Any, role: str, parent: Entity | None) -> str:
        """A name for another client's actor. Its role can be empty, illegal or the same as another's."""
        type_id = actor.type_id
        kind = as_token(type_id.split(".")[-1 if type_id.startswith(("sensor", "traffic")) else 0], "actor")
        if type_id == kinds.DRONE:
            name = self._drones[0] if self._drones else UNNAMED_DRONE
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


def _explain_unknown_drone(spec: ObjectSpec, drones: tuple[str, ...]) -> str:
    others = f", and the others are {', '.join(drones[1:])}" if drones[1:] else ""
    return (
        f"{spec.place}: no drone has this id; the default drone is '{drones[0]}'{others}. Change the id. "
        "At least one airsim.drone of a rig must be in AirSim's settings"
    )
