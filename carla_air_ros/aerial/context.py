"""The objects that all parts of one connection to AirSim share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.aerial.wind_schedule import WindSchedule
from carla_air_ros.messages.tf import TfBroadcaster
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig.settings import AirSimSettings
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.timing.history import History
from carla_air_ros.timing.time_map import TimeMap

TOPIC_PREFIX = "airsim_node"
TICKS_KEPT = 256


@dataclass(frozen=True)
class AerialContext:
    """The shared objects of one connection to AirSim. No field changes while the connection lasts."""

    ros: NodeInterface
    parameters: AerialParameters
    airsim_settings: AirSimSettings
    rpc: AirSimConnection
    threads: ServerThreads
    moves: MoveSender
    hold: HoldState
    journal: RecoveryJournal
    tf: TfBroadcaster
    winds: WindSchedule
    fail: Callable[[Exception], None]  # reports an error of another thread
    history: History[AirTick] = field(default_factory=lambda: History(TICKS_KEPT))
    time_map: TimeMap = field(default_factory=TimeMap)
