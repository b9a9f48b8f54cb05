"""The tree of everything that the bridge knows in CARLA's world."""

import enum
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.boxes import body_box
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.rig import kinds
from carla_air_ros.rig.name_table import NameTable
from carla_air_ros.ros.endpoints import EndpointGroup


class Origin(enum.Enum):
    """Who made an entity. The bridge destroys every entity that is not `FOREIGN`."""

    RIG = enum.auto()
    SERVICE = enum.auto()
    BACKGROUND = enum.auto()
    FOREIGN = enum.auto()


@dataclass(eq=False)
class Entity:
    """A CARLA actor that the bridge knows, or a pseudo sensor or a further drone, which have no actor."""

    id: int
    type_id: str
    name: str
    origin: Origin
    actor: Any = None
    parent: "Entity | None" = None
    pose: Pose = Pose()  # where it started: in its parent, or in `map`
    baseline_m: float = 0.0
    is_ego: bool = False
    first_tick_id: int = 0  # the last tick before it was spawned or found
    is_seen: bool = False  # whether a snapshot has held it
    asked: dict[str, str] = field(default_factory=dict)  # the attributes that its rig or request gave
    children: dict[str, "Entity"] = field(default_factory=dict)
    plugins: list[ActorPlugin] = field(default_factory=list)
    group: EndpointGroup | None = None
    route: ActorPlugin | None = None  # the plugin that leads it along a route. See `Entities.set_route`.
    is_start_final: bool = False  # from its first reset on, so that all episodes start alike
    # Only the methods of this class change these three.
    _mount: Pose | None = field(default=None, init=False)
    placed: Motion | None = None  # what it was set to since the last tick
    _teleported_after_tick_id: int = field(default=-1, init=False)

    @functools.cached_property
    def path(self) -> str:
        """Its frame, and its topics' prefix under `carla/`."""
        return f"{self.parent.path}/{self.name}" if self.parent else self.name

    @functools.cached_property
    def link_frame(self) -> str:
        """Its forward-left-up frame: a camera's own is optical."""
        return f"{self.path}_link" if self.type_id in kinds.CAMERAS else self.path

    @property
    def root(self) -> "Entity":
        return self.parent.root if self.parent else self

    @functools.cached_property
    def is_body(self) -> bool:
        return kinds.is_body(self.type_id)

    @property
    def is_drone_without_actor(self) -> bool:
        return self.type_id == kinds.DRONE and self.actor is None

    @functools.cached_property
    def is_moved_by_bridge(self) -> bool:
        """Whether it is a sensor that CARLA cannot attach to its drone, because the drone has no actor."""
        return self.actor is not None and self.parent is not None and self.parent.is_drone_without_actor

    @property
    def mount(self) -> Pose:
        """Its pose in its parent, or in `map` if it has none, as it was last set."""
        return self._mount or self.pose

    def set_mount(self, pose: Pose) -> None:
        self._mount = pose
        if not self.is_moved_by_bridge:
            self.actor.set_transform(convert.to_transform(pose))

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        """The actor's attributes, with the noise that the bridge adds in the server's place."""
        stated = dict(self.actor.attributes) if self.actor else {}
        noise = kinds.NOISE_ADDED_BY_BRIDGE.get(self.type_id, ())
        return stated | {
            key: text for key, text in self.asked.items() if key in stated and key.startswith(noise)
        }

    def number(self, attribute: str, default: float = 0.0) -> float:
        return float(self.attributes.get(attribute, default))

    @functools.cached_property
    def box(self) -> tuple[Pose, Vector]:
        """The pose of its bounding box in the body, and the box's full size. Asking CARLA is a round trip."""
        box = self.actor.bounding_box
        return body_box(self.type_id, self.attributes, convert.pose_of(box), convert.size_of(box))

    def walk(self) -> Iterator["Entity"]:
        """Yield it and its descendants, children first, which is the order to destroy them in."""
        for child in list(self.children.values()):
            yield from child.walk()
        yield self

    def motion(self, last: Tick) -> Motion:
        """Its motion at the last tick, or as it has been placed since."""
        return self.placed or last.motion(self.id) or Motion(self.pose)

    def carried_motion(self, tick: Tick) -> Motion | None:
        """A sensor's motion. CARLA reports no velocities for it, so they follow from those of its body."""
        own, body = tick.motion(self.id), tick.motion(self.root.id)
        if own is None or body is None or own is body:
            return own
        arm = frames.subtract(own.pose.position, body.pose.position)
        velocity = frames.add(body.velocity, frames.cross(body.angular_velocity, arm))
        return Motion(own.pose, velocity, body.angular_velocity)

    def measured_pose(self, tick: Tick) -> Pose | None:
        """Its pose at a tick: in its parent, or in `map` if it has none."""
        own = tick.motion(self.id)
        if own is None or self.parent is None:
            return own.pose if own else None
        parent = tick.motion(self.parent.id)
        return frames.relative(parent.pose, own.pose) if parent else None

    def set_motion(self, motion: Motion) -> None:
        """Set the actor's pose and velocities in CARLA, and nothing else."""
        self.actor.set_transform(convert.to_transform(motion.pose))
        self.actor.set_target_velocity(convert.to_vector(motion.velocity))
        self.actor.set_target_angular_velocity(convert.to_rate_deg_s(motion.angular_velocity))

    def place(self, last: Tick, motion: Motion) -> None:
        """Teleport a body, and give it these velocities."""
        self.set_motion(motion)
        self.note_teleport(last)
        self.placed = motion
        for plugin in self.plugins:
            plugin.on_teleport(motion)

    def move(self, last: Tick, pose: Pose) -> None:
        """Teleport a body in `map` or a sensor in its parent, and leave its velocities as they are."""
        self.set_mount(pose)
        if self.parent is None:
            self.note_teleport(last)
        if self.is_body:
            self.placed = self.motion(last)._replace(pose=pose)

    def note_resting_height(self, z_m: float) -> None:
        """Have resets put it on the ground, and not at its spawn point above the ground."""
        if not self.is_start_final:
            self.pose = self.pose._replace(position=(*self.pose.position[:2], round(z_m, 3)))

    def note_teleport(self, last: Tick) -> None:
        """Remember that it was teleported after this tick."""
        self._teleported_after_tick_id = last.id

    def was_teleported_between(self, earlier_tick_id: int, later_tick_id: int) -> bool:
        return earlier_tick_id <= self._teleported_after_tick_id < later_tick_id

    def end_tick(self) -> None:
        """Forget where it was placed, once a snapshot shows that."""
        if self.is_seen:
            self.placed = None


class Entities:
    """The tree of all entities. `version` changes with every arrival and departure, for others' caches."""

    def __init__(self) -> None:
        self.by_id: dict[int, Entity] = {}
        self.roots: dict[str, Entity] = {}
        self.names = NameTable()
        self.version = 0
        self.movers: list[Entity] = []  # the vehicles, walkers and drone of the latest snapshot
        self.mover_ids: list[int] = []
        self.traffic_lights: list[Entity] = []
        self._light_states: tuple[int, int, list[Any]] = (-1, -1, [])  # with their tick id and version
        self.hidden_ids: set[int] = set()  # of the actors that plugins own, which get no entity
        self.drone: Entity | None = None  # the default drone's actor
        self._plugins: dict[Callable, list[ActorPlugin]] = {}
        self._plugins_version = 0

    def __iter__(self) -> Iterator[Entity]:
        return iter(list(self.by_id.values()))

    def siblings(self, parent: Entity | None) -> dict[str, Entity]:
        return parent.children if parent else self.roots

    def add(self, entity: Entity) -> None:
        self.by_id[entity.id] = self.siblings(entity.parent)[entity.name] = entity
        self.names.add(entity.type_id, entity.path)
        if entity.type_id == kinds.DRONE and entity.actor is not None and self.drone is None:
            self.drone = entity
        self.version += 1

    def remove(self, entity: Entity) -> None:
        del self.by_id[entity.id], self.siblings(entity.parent)[entity.name]
        self.names.remove(entity.type_id, entity.path)
        if entity is self.drone:
            self.drone = None
        self.version += 1

    def set_route(self, entity: Entity, route: ActorPlugin | None) -> None:
        """Replace the plugin that leads a body along a route. Any other command sets None."""
        if route is entity.route:
            return
        others = [plugin for plugin in entity.plugins if plugin is not entity.route]
        entity.plugins, entity.route = [*others, route] if route else others, route
        self.version += 1

    def plugins_with(self, method: Callable) -> list[ActorPlugin]:
        """The plugins that override this method of `ActorPlugin`."""
        if self._plugins_version != self.version:
            self._plugins_version, self._plugins = self.version, {}
        if method not in self._plugins:
            every = (plugin for entity in self for plugin in entity.plugins)
            self._plugins[method] = [p for p in every if getattr(type(p), method.__name__) is not method]
        return self._plugins[method]

    def end_tick(self) -> None:
        for entity in self.by_id.values():
            if entity.placed:
                entity.end_tick()

    def light_states(self, tick: Tick) -> list[Any]:
        """The state of each of `traffic_lights`. The states are read once per tick."""
        if self._light_states[:2] != (tick.id, self.version):
            self._light_states = tick.id, self.version, [light.actor.state for light in self.traffic_lights]
        return self._light_states[2]

    def list_actors(self) -> None:
        self.movers = [e for e in self if e.is_seen and e.is_body and not e.type_id.startswith("static.")]
        self.mover_ids = [entity.id for entity in self.movers]
        self.traffic_lights = [e for e in self if e.type_id.startswith("traffic.traffic_light")]
        self.version += 1
