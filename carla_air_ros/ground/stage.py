"""What all parts of the ground side share."""

import threading
from dataclasses import dataclass, field

from carla_air_ros.ground.autopilot import Autopilot
from carla_air_ros.ground.entities import Entities
from carla_air_ros.ground.simulator import Simulator
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.hub import Hub
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.rig import kinds
from carla_air_ros.timing.history import History
from carla_air_ros.timing.link import GroundEnd

TICKS_KEPT = 64


@dataclass
class Stage:
    hub: Hub
    parameters: GroundParameters
    link: GroundEnd
    simulator: Simulator
    autopilot: Autopilot
    tick: Tick  # the latest
    entities: Entities = field(default_factory=Entities)
    history: History[Tick] = field(default_factory=lambda: History(TICKS_KEPT))
    sample_done: threading.Condition = field(default_factory=threading.Condition)
    first_frame: int = 0  # samples of earlier ones are from before a reset
    streams_open_at: float = 0.0  # by the monotonic clock

    def reserved_names(self) -> set[str]:
        """What nothing new at the top of the tree may be called, beside its siblings' names."""
        return {*self.link.fleet.drones, *self.hub.frames.aliases, *kinds.DRONE_GROUPS}

    def announce_teleports(self, drone_too: bool) -> None:
        """Sensors must not join data from two places, and commands may name a frame before the next tick."""
        bodies = [entity for entity in self.entities.roots.values() if entity.is_body]
        for drone in (body for body in bodies if body.type_id == kinds.DRONE and drone_too):
            drone.jumped_after_frame = self.tick.frame
        self.link.ask("place_bodies", bodies={b.name: b.placed.pose for b in bodies if b.placed and b.is_ego})
