"""Walkers that another client leads by CARLA's walker AI, which switches their physics and collisions off."""

import math

from carla_air_ros import frames
from carla_air_ros.frames import ZERO, Motion, Vector
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.state_buffer import ExternalMotion
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin

CONTROLLER = "controller.ai.walker"
_JUMP_M_S = 10.0


def _rate(before: Vector, after: Vector, seconds: float) -> Vector:
    return frames.scale(frames.subtract(after, before), 1 / seconds)


class WalkerAi(ActorPlugin):
    """The plugin that works out the rates of a walker whom the AI teleports. CARLA reports none."""

    def __init__(self, context: GroundContext, walker: Entity) -> None:
        self._walker_id = walker.id
        if not any(entity.type_id == CONTROLLER and entity.plugins for entity in context.entities):
            offer = (
                ""
                if context.parameters.traffic_walkers
                else " Lidar and radar see those of traffic_walkers:=N."
            )
            context.ros.log.info(
                "another client leads walkers with CARLA's walker AI. Cameras and objects show them, "
                f"but lidar and radar miss them, and nothing collides with them.{offer}"
            )

    def amend_tick(self, tick: Tick, last: Tick) -> None:
        now, before = tick.motion(self._walker_id), last.motion(self._walker_id)
        gap_s = tick.seconds - last.seconds
        if now is None or before is None or gap_s <= 0 or any(now.velocity) or now == before:
            return
        velocity = _rate(before.pose.position, now.pose.position, gap_s)
        if math.hypot(*velocity) < _JUMP_M_S:
            turn_rad = frames.yaw_of(frames.relative(before.pose, now.pose).orientation)
            rates = velocity, (0.0, 0.0, turn_rad / gap_s), _rate(before.velocity, velocity, gap_s)
            tick.set_rates(self._walker_id, ExternalMotion(Motion(now.pose, *rates), ZERO))
