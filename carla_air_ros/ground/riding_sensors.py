"""Moves CARLA's sensors with the drones that have no CARLA actor to attach them to."""

import time
from concurrent.futures import Future

import carla

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.link.protocol import PredictMotions
from carla_air_ros.timing.loop import AERIAL_RETRY_S, AERIAL_WAIT_S


class RidingSensors:
    """The mover of the unattached sensors. It also tells each tick where the drones were."""

    def __init__(self, context: GroundContext) -> None:
        self._context, self._version = context, -1
        self._sensors: list[Entity] = []
        self._pose_readers: list[ActorPlugin] = []
        self._motions: dict[str, Motion] = {}  # at the coming tick, by the drone's name
        self._reply: Future | None = None
        self._asked_at = 0.0

    def _update(self) -> None:
        if self._version != (entities := self._context.entities).version:
            self._version = entities.version
            self._sensors = [entity for entity in entities if entity.is_moved_by_bridge]
            plugins = (plugin for entity in entities for plugin in entity.plugins)
            self._pose_readers = [plugin for plugin in plugins if type(plugin).needs_drone_poses]

    def _predict(self, names: tuple[str, ...], ahead_s: float) -> dict[str, Motion]:
        """Ask the aerial node. While it does not answer, it must not slow every tick."""
        if self._reply and not self._reply.done() and time.monotonic() < self._asked_at + AERIAL_RETRY_S:
            return {}
        reply = self._reply = self._context.link.send(PredictMotions(names, ahead_s))
        self._asked_at = time.monotonic()
        self._context.link.wait(reply, AERIAL_WAIT_S)
        return reply.result() if reply.done() and reply.exception() is None else {}

    def move(self, ahead_s: float) -> None:
        """Put the sensors where their drones will be at the coming tick, which is `ahead_s` away."""
        self._update()
        if any(plugin.needs_drone_poses for plugin in self._pose_readers):
            names = self._context.link.fleet_info.drones[1:]
        else:
            names = tuple(dict.fromkeys(sensor.root.name for sensor in self._sensors))
        self._motions = self._predict(names, ahead_s) if names else {}
        moves = [
            carla.command.ApplyTransform(
                sensor.id, convert.to_transform(frames.compose(motion.pose, sensor.mount))
            )
            for sensor in self._sensors
            if (motion := self._motions.get(sensor.root.name))
        ]
        if moves:  # waited for, since the tick could overtake a plain `set_transform`
            self._context.connection.client.apply_batch_sync(moves)

    def amend_tick(self, tick: Tick) -> None:
        """Add the drones' motions, which CARLA's snapshot lacks."""
        entities = self._context.entities
        if entities.drone and (motion := tick.motion(entities.drone.id)):
            tick.drone_poses[entities.drone.name] = motion.pose
        for name, motion in self._motions.items():
            tick.drone_poses[name] = motion.pose
            if (drone := entities.roots.get(name)) and drone.is_drone_without_actor:
                tick.add_motion(drone.id, motion)

    def poses_in_map(self, tick: Tick) -> dict[str, Pose]:
        """Where the sensors really were at a tick, by their frames."""
        self._update()
        return {s.link_frame: motion.pose for s in self._sensors if (motion := tick.motion(s.id))}
