"""What all parts of the ground side share."""

import threading
from dataclasses import dataclass, field

from carla_air_ros.ground.autopilot import Autopilot
from carla_air_ros.ground.entities import Entities
from carla_air_ros.ground.simulator import Simulator
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.hub import Hub
from carla_air_ros.parameters import GroundParameters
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
