"""What all parts of the ground node share."""

from dataclasses import dataclass, field

from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.traffic_manager import TrafficManager
from carla_air_ros.ground.entities import Entities
from carla_air_ros.ground.sample_sync import SampleSync
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.rig.name_table import BRIDGE
from carla_air_ros.ros.endpoints import NodeInterface


@dataclass
class GroundContext:
    """The objects that live as long as the connection to CARLA. Only `tick` and `seed` are replaced."""

    ros: NodeInterface
    parameters: GroundParameters
    link: GroundEnd
    connection: CarlaConnection
    traffic_manager: TrafficManager
    tick: Tick  # the latest
    entities: Entities = field(default_factory=Entities)
    samples: SampleSync = field(init=False)
    seed: int = field(init=False)  # of the last reset

    def __post_init__(self) -> None:
        self.seed = self.parameters.seed
        self.samples = SampleSync(self.ros.executor.fail)


def claim_topic(context: GroundContext, topic: str) -> bool:
    """Take a topic under `carla/` whose name the first release left to the rig. The rig's object wins."""
    if not (is_free := context.entities.names.claim_topic(topic, BRIDGE)):
        context.ros.log.warn(
            f"the bridge's own topic carla/{topic} is left out, because an object of the rig has that name. "
            "To get the topic, give that object another id"
        )
    return is_free
