"""What all parts of the ground side share."""

import threading
from dataclasses import dataclass, field

from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_manager import TrafficManager
from carla_air_ros.ground.entities import Entities
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.link.protocol import PlaceBodies
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.rig import kinds
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.timing.history import History

TICKS_KEPT = 64


@dataclass
class GroundContext:
    ros: NodeInterface
    parameters: GroundParameters
    link: GroundEnd
    connection: CarlaConnection
    traffic_manager: TrafficManager
    tick: Tick  # the latest
    entities: Entities = field(default_factory=Entities)
    history: History[Tick] = field(default_factory=lambda: History(TICKS_KEPT))
    sample_done: threading.Condition = field(default_factory=threading.Condition)
    first_tick_id: int = 0  # samples of earlier ones are from before a reset
    streams_open_at: float = 0.0  # by the monotonic clock

    def reserved_names(self) -> set[str]:
        """What nothing new at the top of the tree may be called, beside its siblings' names."""
        return {*self.link.fleet_info.drones, *self.ros.frame_names.aliases, *kinds.DRONE_GROUPS}

    def announce_teleports(self, drone_too: bool) -> None:
        """Sensors must not join data from two places, and commands may name a frame before the next tick."""
        bodies = [entity for entity in self.entities.roots.values() if entity.is_body]
        for drone in (body for body in bodies if body.type_id == kinds.DRONE and drone_too):
            drone.teleported_after_tick_id = self.tick.id
        self.link.send(PlaceBodies({b.name: b.placed.pose for b in bodies if b.placed and b.is_ego}))
