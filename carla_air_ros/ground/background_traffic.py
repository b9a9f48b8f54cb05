"""Background traffic: cars on autopilot, and walkers that follow the pavements."""

import itertools
import math
import random
from typing import Any, NamedTuple

import carla

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ground.actor_factory import ActorFactory
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity, Origin
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.rig.objects import ObjectSpec

STRIDE_M = 3.0
STEERING_PERIOD_S, BRISK_M_S = 0.5, 1.6  # a faster walker is steered more often
_WALKER_TRIES = 10
_FIRST_SPEED_LIMIT_KMH = 30.0  # of a car that has passed no sign


class SidewalkFollower(ActorPlugin):
    """A plugin that leads a walker along its sidewalk.

    CARLA's own walker AI needs a navigation mesh, and is reported to stand still or crash in CARLA-Air.
    """

    def __init__(self, context: GroundContext, walker: Entity, start: Any) -> None:
        self._context, self._walker, self._start = context, walker, start
        self.reset()

    def reset(self) -> None:
        rng = random.Random(f"{self._context.seed} {self._walker.name}")
        self._own_speed_m_s, self._forwards = rng.uniform(1.0, BRISK_M_S), rng.random() < 0.5
        self._speed_m_s = self._own_speed_m_s
        self._goal, self._due_s = self._start, 0.0
        self._walker.actor.apply_control(carla.WalkerControl())

    def set_speed(self, speed_m_s: float | None) -> None:
        """None is the walker's own speed."""
        self._speed_m_s, self._due_s = self._own_speed_m_s if speed_m_s is None else speed_m_s, 0.0

    def before_tick(self, last: Tick) -> None:
        if self._walker.route is not None:
            self._goal, self._due_s = None, 0.0
            return
        if last.seconds < self._due_s:
            return
        motion = self._walker.motion(last)
        if self._goal is None:  # a route has ended
            here = convert.to_transform(motion.pose).location
            self._goal = self._context.connection.map.get_waypoint(here, lane_type=carla.LaneType.Sidewalk)
        self._due_s = last.seconds + STEERING_PERIOD_S / max(self._speed_m_s / BRISK_M_S, 1.0)
        x, y, _ = frames.subtract(convert.vector_of(self._goal.transform.location), motion.pose.position)
        if (distance_m := math.hypot(x, y)) > 1.0:
            direction = convert.to_vector((x / distance_m, y / distance_m, 0.0))
            self._walker.actor.apply_control(carla.WalkerControl(direction, self._speed_m_s))
        elif onward := (self._goal.next if self._forwards else self._goal.previous)(STRIDE_M):
            self._goal, self._due_s = onward[0], 0.0
        else:
            self._forwards = not self._forwards


class _Member(NamedTuple):
    """What it takes to spawn a car or a walker of the traffic again."""

    spec: ObjectSpec
    sidewalk: Any = None  # a walker's first waypoint


class BackgroundTraffic:
    """The cars and walkers of the parameters `traffic_vehicles` and `traffic_walkers`."""

    def __init__(self, context: GroundContext, actor_factory: ActorFactory) -> None:
        self._context, self._actor_factory = context, actor_factory
        self._members: list[_Member] = []  # in the order of their ids
        parameters = context.parameters
        for kind, places, wanted, spawn in (
            ("vehicles", "spawn points", parameters.traffic_vehicles, self._add_cars),
            ("walkers", "sidewalks", parameters.traffic_walkers, self._add_walkers),
        ):
            if wanted and (spawned := spawn(wanted)) < wanted:
                context.ros.log.warn(
                    f"traffic_{kind} is {wanted}, but the map has free {places} for only {spawned}. Lower "
                    f"traffic_{kind}, or use a larger map."
                )
        context.traffic_manager.wait(for_start=True)  # so that one seed gives one run

    def _spawn(self, member: _Member) -> Entity:
        entity = self._actor_factory.spawn(member.spec, None, Origin.BACKGROUND)
        if member.sidewalk is None:
            self._context.traffic_manager.take(entity.id)
        else:
            entity.plugins.append(SidewalkFollower(self._context, entity, member.sidewalk))
        return entity

    def _add(self, type_id: str, kind: str, pose: Pose, sidewalk: Any = None) -> bool:
        roots = self._context.entities.roots
        name = next(name for n in range(1, 10**6) if (name := f"{kind}_{n}") not in roots)
        try:
            entity = self._spawn(_Member(ObjectSpec(type_id, name, "traffic", pose), sidewalk))
        except ConfigError:  # the place is taken
            return False
        self._members.append(_Member(ObjectSpec(entity.type_id, name, name, pose), sidewalk))
        return True

    def _add_cars(self, count: int) -> int:
        connection, rng, spawned = self._context.connection, self._actor_factory.rng, 0
        types = sorted(
            blueprint.id
            for blueprint in connection.blueprints.filter("vehicle.*")
            if blueprint.has_attribute("base_type") and blueprint.get_attribute("base_type").as_str() == "car"
        )
        points = connection.map.get_spawn_points()
        for point in rng.sample(points, len(points)):
            if spawned == count:
                break
            spawned += self._add(rng.choice(types), "traffic", convert.pose_of(point))
        return spawned

    def _add_walkers(self, count: int) -> int:
        carla_map, rng, spawned = self._context.connection.map, self._actor_factory.rng, 0
        lanes = [point for point in carla_map.generate_waypoints(STRIDE_M) if not point.is_junction]
        for lane in rng.sample(lanes, min(len(lanes), _WALKER_TRIES * count)):
            start = carla_map.get_waypoint(lane.transform.location, lane_type=carla.LaneType.Sidewalk)
            if spawned == count or start is None:
                break
            pose = Pose(frames.add(convert.vector_of(start.transform.location), (0.0, 0.0, 1.2)))
            spawned += self._add("walker.pedestrian.*", "walker", pose, start)
        return spawned

    def _entity(self, member: _Member) -> Entity | None:
        entity = self._context.entities.roots.get(member.spec.name)
        return entity if entity and entity.origin is Origin.BACKGROUND else None

    def _is_spoilt(self, member: _Member) -> bool:
        """Whether a teleport cannot restore it. CARLA has no call that resets a car's speed limit."""
        if (entity := self._entity(member)) is None:
            return True
        is_known_car = member.sidewalk is None and entity.is_seen
        return is_known_car and entity.actor.get_speed_limit() != _FIRST_SPEED_LIMIT_KMH

    def remove_spoilt(self) -> None:
        """Begin a reset. The later members go too, since the Traffic Manager draws in the order of ids."""
        for member in itertools.dropwhile(lambda member: not self._is_spoilt(member), self._members):
            if entity := self._entity(member):
                self._actor_factory.remove(entity)

    def respawn_missing(self) -> None:
        """End a reset, when all other bodies are back at their starts."""
        for member in list(self._members):
            if self._entity(member) is None:
                try:
                    if clash := self._actor_factory.name_clash(member.spec.type_id, member.spec.name):
                        raise ConfigError(f"{member.spec.name}: {clash}")
                    self._spawn(member)
                except ConfigError as error:
                    self._members.remove(member)
                    self._context.ros.log.warn(f"the traffic goes on without {error}")
