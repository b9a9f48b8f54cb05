"""Which of the ground node's topics are those of a sensor that can have a fault."""

from carla_air_ros.ground.context import GroundContext, claim_topic
from carla_air_ros.rig import kinds
from carla_air_ros.rig.reserved_names import FAULT_TOPIC
from carla_air_ros.ros.sensor_faults import SensorFaults, Topics

# The other pseudo sensors are ground truth.
_FALLIBLE_TYPES = (*kinds.SENSORS, "sensor.pseudo.speedometer")


def serve_sensor_faults(context: GroundContext) -> SensorFaults:
    def sensors() -> dict[str, Topics]:
        groups = (entity.group for entity in context.entities if entity.type_id in _FALLIBLE_TYPES)
        return {group.prefix: topics for group in groups if group and (topics := group.topics_under(""))}

    context.ros.faults.on_tick(context.tick.stamp_ns)
    return SensorFaults(context.ros.group("carla"), sensors, has_topic=claim_topic(context, FAULT_TOPIC))
