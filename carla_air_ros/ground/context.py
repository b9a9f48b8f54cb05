"""What all parts of the ground node share."""

from dataclasses import dataclass, field

from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_manager import TrafficManager
from carla_air_ros.ground.entities import Entities
from carla_air_ros.ground.sample_sync import SampleSync
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.endpoints import NodeInterface


@dataclass
class GroundContext:
    """The objects that live as long as the connection to CARLA. Only `tick` is ever replaced."""

    ros: NodeInterface
    parameters: GroundParameters
    link: GroundEnd
    connection: CarlaConnection
    traffic_manager: TrafficManager
    tick: Tick  # the latest
    entities: Entities = field(default_factory=Entities)
    samples: SampleSync = field(default_factory=SampleSync)
