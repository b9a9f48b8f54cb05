"""The tree of everything that the bridge knows in CARLA's world."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose, Vector
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.boxes import body_box
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.rig import kinds
from carla_air_ros.ros.endpoints import EndpointGroup


class Origin(enum.Enum):
    """Who made an entity. The bridge destroys all but other clients'."""

    RIG = enum.auto()
    SERVICE = enum.auto()
    BACKGROUND = enum.auto()
    FOREIGN = enum.auto()


class ActorPlugin:
    """Some topics of an entity. All methods run on the thread that ticks."""

    def poll(self) -> None:
        """Notice new readers. Called before each tick, and often while there are none."""

    def before_tick(self, last: Tick) -> None:
        """Apply what must act on the coming tick."""

    def on_tick(self, tick: Tick) -> None:
        """Publish."""

    def on_teleport(self, motion: Motion) -> None:
        """Its entity has just been placed."""

    def reset(self) -> None:
        """Forget all commands."""

    def close(self) -> None:
        """The entity is going."""


@dataclass(eq=False)
class Entity:
    """An actor, or a pseudo sensor, which has none."""

    id: int
    type_id: str
    name: str
    origin: Origin
    actor: Any = None
    parent: "Entity | None" = None
    pose: Pose = Pose()  # where it started: in its parent, or in `map`
    baseline_m: float = 0.0
    is_ego: bool = False
    first_tick_id: int = 0  # the last frame before it was spawned or found
    is_seen: bool = False  # whether a snapshot has held it
    teleported_after_tick_id: int = -1  # when it was last teleported
    placed: Motion | None = None  # what it was set to since the last tick
    asked: dict[str, str] = field(default_factory=dict)  # the attributes that its rig or request gave
    children: dict[str, "Entity"] = field(default_factory=dict)
    plugins: list[ActorPlugin] = field(default_factory=list)
    group: EndpointGroup | None = None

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
        return self.type_id.startswith((*kinds.BODY_PREFIXES, kinds.DRONE))

    @functools.cached_property
    def attributes(self) -> dict[str, str]:
        return dict(self.actor.attributes) if self.actor else {}

    def number(self, attribute: str, default: float = 0.0) -> float:
        return float(self.attributes.get(attribute, default))

    @functools.cached_property
    def box(self) -> tuple[Pose, Vector]:
        """Its bounding box's pose in the body, and full size. Asking CARLA is a round trip."""
        box = self.actor.bounding_box
        return body_box(self.type_id, self.attributes, convert.pose_of(box), convert.size_of(box))

    def walk(self) -> Iterator["Entity"]:
        """Children first, which is the order to destroy them in."""
        for child in list(self.children.values()):
            yield from child.walk()
        yield self

    def motion(self, last: Tick) -> Motion:
        """As of the last tick, or as it has been placed since."""
        return self.placed or last.motion(self.id) or Motion(self.pose)

    def carried_motion(self, tick: Tick) -> Motion | None:
        """CARLA knows no velocities of a sensor, so they are those of its place on its body."""
        own, body = tick.motion(self.id), tick.motion(self.root.id)
        if own is None or body is None or own is body:
            return own
        arm = frames.subtract(own.pose.position, body.pose.position)
        velocity = frames.add(body.velocity, frames.cross(body.angular_velocity, arm))
        return Motion(own.pose, velocity, body.angular_velocity)

    def place(self, last_tick_id: int, motion: Motion) -> None:
        """Teleport a body, with its velocities."""
        self.actor.set_transform(convert.to_transform(motion.pose))
        self.actor.set_target_velocity(convert.to_vector(motion.velocity))
        self.actor.set_target_angular_velocity(convert.to_rate_deg_s(motion.angular_velocity))
        self.teleported_after_tick_id, self.placed = last_tick_id, motion
        for plugin in self.plugins:
            plugin.on_teleport(motion)


class Entities:
    """`version` changes with every arrival and departure, so that others can cache what they derive."""

    def __init__(self) -> None:
        self.by_id: dict[int, Entity] = {}
        self.roots: dict[str, Entity] = {}
        self.version = 0
        self.movers: list[Entity] = []  # the vehicles, walkers and drone of the latest snapshot
        self.mover_ids: list[int] = []

    def __iter__(self) -> Iterator[Entity]:
        return iter(list(self.by_id.values()))

    def siblings(self, parent: Entity | None) -> dict[str, Entity]:
        return parent.children if parent else self.roots

    def taken_names(self, parent: Entity | None) -> set[str]:
        return {name for e in self.siblings(parent).values() for name in kinds.names_of(e.type_id, e.name)}

    def add(self, entity: Entity) -> None:
        self.by_id[entity.id] = self.siblings(entity.parent)[entity.name] = entity
        self.version += 1

    def remove(self, entity: Entity) -> None:
        del self.by_id[entity.id], self.siblings(entity.parent)[entity.name]
        self.version += 1

    def list_movers(self) -> None:
        self.movers = [e for e in self if e.is_seen and e.is_body and not e.type_id.startswith("static.")]
        self.mover_ids = [entity.id for entity in self.movers]
        self.version += 1
