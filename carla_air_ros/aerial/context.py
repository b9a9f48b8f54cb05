"""What all parts of one connection to AirSim share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from carla_air_ros.aerial.moves import Moves
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.messages.tf import TfBroadcaster
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig.settings import Settings
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.rpc import Connection
from carla_air_ros.timing.history import History
from carla_air_ros.timing.time_map import TimeMap

TICKS_KEPT = 256


@dataclass
class AerialContext:
    ros: NodeInterface
    parameters: AerialParameters
    airsim_settings: Settings
    rpc: Connection
    threads: ServerThreads
    moves: Moves
    journal: RecoveryJournal
    tf: TfBroadcaster
    fail: Callable[[Exception], None]  # for the errors of other threads
    history: History[AirTick] = field(default_factory=lambda: History(TICKS_KEPT))
    time_map: TimeMap = field(default_factory=TimeMap)
    publishing: threading.Lock = field(default_factory=threading.Lock)  # no image slips past a reset
    first_tick_id: int = 0  # images of earlier ones are from before a reset
