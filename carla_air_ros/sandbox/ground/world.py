"""One episode: its actors, and the step that moves them and finds their collisions."""

import itertools
from collections import deque
from typing import Any, TypeVar

import numpy as np

from ..options import Refusal
from ..pose import Array, make_pose
from ..scene import kernels
from ..scene.level import Level
from ..scene.mesh import Tag
from ..scene.state import Body
from . import blueprints, shapes
from .actors import Actor, Collision, Description, PhysicsActor, Walker
from .signals import Signals
from .vehicle import Vehicle

Kind = TypeVar("Kind", bound=Actor)
_LIES_FOR_S = 10.0  # a dead walker
_ids = itertools.count(1)  # on through all episodes, so that an old handle never names a new actor


class World:
    """The actors, the weather and the time of one episode."""

    def __init__(self, level: Level, episode_id: int) -> None:
        self.level, self.episode_id = level, episode_id
        self.seconds = 0.0
        self.actors: dict[int, Actor] = {}
        self.collisions: list[Collision] = []  # of the last step
        self._weather: tuple[float, ...] = (5, 0, 0, 10, 235, 48, 2, 0.75, 0.1, 0, 1, 0.03, 0.0331, 0)
        self.imu_gravity = 9.81
        self.debug_shapes: deque[Any] = deque(maxlen=100)
        self.spectator = self.add(Actor(Description("spectator"), make_pose((0, 0, 40), pitch=-45)))
        self.signals = Signals(level)
        for light in self.signals.lights:
            self.add(light)

    @property
    def weather(self) -> tuple[float, ...]:
        return self._weather

    @weather.setter
    def weather(self, weather: tuple[float, ...]) -> None:
        self._weather = weather
        for actor in self.actors.values():
            actor.on_weather(weather)

    def add(self, actor: Kind) -> Kind:
        actor.id = next(_ids)
        actor.on_weather(self._weather)
        self.actors[actor.id] = actor
        return actor

    def find(self, actor_id: int, kind: type[Kind]) -> Kind:
        actor = self.actors.get(actor_id)
        if actor is None:
            raise Refusal(f"actor {actor_id} not found")
        if not isinstance(actor, kind):
            raise Refusal(
                f"actor {actor_id} ({actor.description.type_id}) is not of the class {kind.__name__}"
            )
        return actor

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [actor for actor in self.actors.values() if isinstance(actor, kind)]

    def spawn(
        self, description: Description, values: dict[str, Any], pose: Array, parent: Actor | None
    ) -> Actor:
        """Anything but a sensor that streams."""
        type_id = description.type_id
        actor = Actor(description, pose)
        if type_id in blueprints.VEHICLES:
            actor = Vehicle(description, pose, blueprints.VEHICLES[type_id], values)
        elif type_id.startswith("walker."):
            actor = Walker(description, pose, values["is_invincible"])
            actor.set_shape(Tag.PEDESTRIAN, shapes.walker(int(type_id[-4:])), (0.19, 0.19, 0.93), 0)
        elif half := blueprints.PROPS.get(type_id):
            actor.set_shape(Tag.STATIC, shapes.prop(half), half, half[2])
        actor.parent = parent
        if isinstance(actor, PhysicsActor) and parent is None:
            solids = np.vstack([self.solids()[1], self.level.scenery.solids])
            if kernels.overlaps(np.array(actor.solid()), solids):
                raise Refusal("Spawn failed because of collision at spawn position")
        return self.add(actor)

    def destroy(self, actor: Actor) -> None:
        for child in self.actors.values():
            if child.parent is actor:
                child.mount, child.parent = child.pose, None
        del self.actors[actor.id]

    def solids(self) -> tuple[list[Actor], Array]:
        actors = [actor for actor in self.actors.values() if actor.collides and actor.parent is None]
        return actors, np.array([actor.solid() for actor in actors]).reshape(-1, 7)

    def bodies(self) -> list[Body]:
        return [
            Body(a.id, a.name, a.tag, a.parts, a.pose, a.previous_pose, a.velocity, a.collides, a.rider_parts)
            for a in self.actors.values()
            if a.parts is not None
        ]

    def step(self, dt: float) -> None:
        for actor in self.actors.values():
            if actor.parts is not None:
                actor.previous_pose = actor.pose
        self.collisions = []
        everyone = self.all(PhysicsActor)
        movers = [mover for mover in everyone if mover.simulated and mover.parent is None]
        if movers:
            steps = int(np.ceil(dt / 0.0501))  # short enough that no car jumps through a wall
            for _ in range(steps):
                heights, normals = self.level.ground_below(
                    np.array([m.mount[:3, 3] for m in movers]) + (0, 0, 1)
                )
                for mover, height, normal in zip(movers, heights.tolist(), normals.tolist(), strict=True):
                    mover.step(dt / steps, height, normal)
                self._collide()
        for mover in everyone:
            mover.acceleration = (mover.velocity - mover.previous_velocity) / dt
            mover.previous_velocity = mover.velocity
            if isinstance(mover, Vehicle) and not mover.simulated:
                mover.echo_pedals()
            if isinstance(mover, Walker) and self.seconds >= mover.died_at_s + _LIES_FOR_S:
                self.destroy(mover)
        self.signals.step(dt, self.all(Vehicle))

    def _collide(self) -> None:
        actors, solids = self.solids()
        scenery = self.level.scenery
        for number, actor in enumerate(actors):
            if not (isinstance(actor, PhysicsActor) and actor.simulated):
                continue
            for index, *way, depth in kernels.overlaps(solids[number], solids):
                other = actors[index]
                if index > number or not (isinstance(other, PhysicsActor) and other.simulated):
                    self._bump(actor, other, np.array(way), depth)
            for index, *way, depth in kernels.overlaps(solids[number], scenery.solids):
                self._bump(actor, scenery_actor(scenery.pieces[index].tag), np.array(way), depth)

    def _bump(self, actor: PhysicsActor, other: Actor, way_out: Array, depth: float) -> None:
        """An inelastic collision without spin. That of a car and an invincible walker is not reported."""
        free = other if isinstance(other, PhysicsActor) and other.simulated else None
        share = free.mass / (free.mass + actor.mass) if free else 1.0
        closing = max(0.0, float((other.velocity - actor.velocity) @ way_out))
        for mover, part in ((actor, share), (free, share - 1)):
            if mover is not None:
                mover.move_to(mover.mount[:3, 3] + part * depth * way_out)
                mover.velocity = mover.velocity + part * closing * way_out
        for walker, car in ((actor, other), (other, actor)):
            if isinstance(walker, Walker) and isinstance(car, Vehicle):
                if walker.is_invincible:
                    return
                walker.died_at_s = min(walker.died_at_s, self.seconds)
        impulse = actor.mass * share * closing * way_out
        self.collisions += [Collision(actor, other, impulse), Collision(other, actor, -impulse)]


def scenery_actor(tag: int) -> Actor:
    """How an event names something that is not an actor: by its class, with id 0."""
    actor = Actor(Description(f"static.{Tag(tag).name.lower()}"), np.eye(4))
    actor.tag = Tag(tag)
    return actor
