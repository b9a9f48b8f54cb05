"""Background traffic: cars on autopilot, and walkers that follow the pavements."""

import contextlib
import math
from typing import Any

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
STEERING_PERIOD_S = 0.5
_WALKER_TRIES = 10


class SidewalkFollower(ActorPlugin):
    """A plugin that leads a walker along its sidewalk.

    CARLA's own walker AI needs a navigation mesh, and is reported to stand still or crash in CARLA-Air.
    """

    def __init__(self, walker: Entity, start: Any, speed_m_s: float, forwards: bool) -> None:
        self._walker, self._speed_m_s = walker, speed_m_s
        self._start = (start, forwards)
        self.reset()

    def reset(self) -> None:
        self._goal, self._forwards = self._start
        self._due_s = 0.0

    def before_tick(self, last: Tick) -> None:
        if last.seconds < self._due_s:
            return
        motion = self._walker.motion(last)
        self._due_s = last.seconds + STEERING_PERIOD_S
        x, y, _ = frames.subtract(convert.vector_of(self._goal.transform.location), motion.pose.position)
        if (distance_m := math.hypot(x, y)) > 1.0:
            direction = convert.to_vector((x / distance_m, y / distance_m, 0.0))
            self._walker.actor.apply_control(carla.WalkerControl(direction, self._speed_m_s))
        elif onward := (self._goal.next if self._forwards else self._goal.previous)(STRIDE_M):
            self._goal, self._due_s = onward[0], 0.0
        else:
            self._forwards = not self._forwards


def _spawn(
    context: GroundContext, actor_factory: ActorFactory, type_id: str, kind: str, pose: Pose
) -> Entity | None:
    name = next(name for n in range(1, 10**6) if (name := f"{kind}_{n}") not in context.entities.roots)
    with contextlib.suppress(ConfigError):  # the place is taken
        return actor_factory.spawn(ObjectSpec(type_id, name, "traffic", pose), None, Origin.BACKGROUND)
    return None


def _cars(context: GroundContext, actor_factory: ActorFactory, count: int) -> int:
    connection, rng, spawned = context.connection, actor_factory.rng, 0
    types = sorted(
        blueprint.id
        for blueprint in connection.blueprints.filter("vehicle.*")
        if blueprint.has_attribute("base_type") and blueprint.get_attribute("base_type").as_str() == "car"
    )
    points = connection.map.get_spawn_points()
    for point in rng.sample(points, len(points)):
        if spawned == count:
            break
        if car := _spawn(context, actor_factory, rng.choice(types), "traffic", convert.pose_of(point)):
            context.traffic_manager.take(car.id)
            spawned += 1
    return spawned


def _walkers(context: GroundContext, actor_factory: ActorFactory, count: int) -> int:
    carla_map, rng, spawned = context.connection.map, actor_factory.rng, 0
    lanes = [point for point in carla_map.generate_waypoints(STRIDE_M) if not point.is_junction]
    for lane in rng.sample(lanes, min(len(lanes), _WALKER_TRIES * count)):
        start = carla_map.get_waypoint(lane.transform.location, lane_type=carla.LaneType.Sidewalk)
        if spawned == count or start is None:
            break
        pose = Pose(frames.add(convert.vector_of(start.transform.location), (0.0, 0.0, 1.2)))
        if walker := _spawn(context, actor_factory, "walker.pedestrian.*", "walker", pose):
            walker.plugins.append(SidewalkFollower(walker, start, rng.uniform(1.0, 1.6), rng.random() < 0.5))
            spawned += 1
    return spawned


def spawn_background(context: GroundContext, actor_factory: ActorFactory) -> None:
    parameters = context.parameters
    for kind, places, wanted, spawn in (
        ("vehicles", "spawn points", parameters.traffic_vehicles, _cars),
        ("walkers", "sidewalks", parameters.traffic_walkers, _walkers),
    ):
        if wanted and (spawned := spawn(context, actor_factory, wanted)) < wanted:
            context.ros.log.warn(
                f"traffic_{kind} is {wanted}, but the map has free {places} for only {spawned}. Lower "
                f"traffic_{kind}, or use a larger map."
            )
    context.traffic_manager.wait(for_start=True)  # so that one seed gives one run
