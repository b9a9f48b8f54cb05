"""The sensors that publish only when something happens."""

from typing import Any

from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.messages.motion import RangePublisher
from carla_air_ros.names import MAP
from carla_air_ros.ros.endpoints import EndpointGroup


class Collision(Sensor):
    """The collision sensor. Its impulse stays in the axes of `map`, as in `carla_ros_bridge`."""

    def set_up(self, group: EndpointGroup) -> None:
        self.publisher = group.create_publisher("", "carla_msgs/msg/CarlaCollisionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        self.publisher.publish(
            {
                "header": {"stamp": tick.stamp, "frame_id": self.context.ros.frame_names.public(MAP)},
                "other_actor_id": data.other_actor.id,
                "normal_impulse": convert.vector_of(data.normal_impulse),
            }
        )


class LaneInvasion(Sensor):
    """The sensor that reports the lane markings that its vehicle crosses."""

    def set_up(self, group: EndpointGroup) -> None:
        self.publisher = group.create_publisher("", "carla_msgs/msg/CarlaLaneInvasionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        frame_id = self.context.ros.frame_names.public(self.entity.path)
        self.publisher.publish(
            {
                "header": {"stamp": tick.stamp, "frame_id": frame_id},
                "crossed_lane_markings": [int(marking.type) for marking in data.crossed_lane_markings],
            }
        )


class Obstacle(Sensor):
    """The obstacle sensor. It reports the distance to the nearest obstacle ahead."""

    def set_up(self, group: EndpointGroup) -> None:
        self._range = RangePublisher(group, "", self.entity.path)
        self.publisher = self._range.publisher

    def publish(self, tick: Tick, data: Any) -> None:
        self._range.publish(
            tick.stamp, data.distance, min_range_m=0.0, max_range_m=self.entity.number("distance")
        )
