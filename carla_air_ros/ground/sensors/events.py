"""The sensors that speak only when something happens."""

from typing import Any

from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.messages.motion import range_publisher
from carla_air_ros.names import MAP
from carla_air_ros.ros.endpoints import EndpointGroup


class EventSensor(Sensor):
    is_periodic = False


class Collision(EventSensor):
    def set_up(self, group: EndpointGroup) -> None:
        self.publisher = group.create_publisher("", "carla_msgs/msg/CarlaCollisionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        """The impulse stays in world axes, as upstream's is, and the header says so."""
        header = (tick.stamp, self.context.ros.frame_names.public(MAP))
        self.publisher.publish((header, data.other_actor.id, convert.vector_of(data.normal_impulse)))


class LaneInvasion(EventSensor):
    def set_up(self, group: EndpointGroup) -> None:
        self.publisher = group.create_publisher("", "carla_msgs/msg/CarlaLaneInvasionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        header = (tick.stamp, self.context.ros.frame_names.public(self.entity.path))
        self.publisher.publish((header, [int(marking.type) for marking in data.crossed_lane_markings]))


class Obstacle(EventSensor):
    def set_up(self, group: EndpointGroup) -> None:
        self.publisher = range_publisher(group, "", self.entity.path)

    def publish(self, tick: Tick, data: Any) -> None:
        self.publisher.publish_values(*tick.stamp, 0.0, self.entity.number("distance"), data.distance)
