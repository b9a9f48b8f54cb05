"""The sensors that speak only when something happens."""

from typing import Any

from carla_air_ros.ground import convert
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.hub import Group
from carla_air_ros.messages.motion import range_outlet
from carla_air_ros.names import MAP


class EventSensor(Sensor):
    is_periodic = False


class Collision(EventSensor):
    def set_up(self, group: Group) -> None:
        self.outlet = group.outlet("", "carla_msgs/msg/CarlaCollisionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        """The impulse stays in world axes, as upstream's is, and the header says so."""
        header = (tick.stamp, self.stage.hub.frames.public(MAP))
        self.outlet.send((header, data.other_actor.id, convert.vector_of(data.normal_impulse)))


class LaneInvasion(EventSensor):
    def set_up(self, group: Group) -> None:
        self.outlet = group.outlet("", "carla_msgs/msg/CarlaLaneInvasionEvent")

    def publish(self, tick: Tick, data: Any) -> None:
        header = (tick.stamp, self.stage.hub.frames.public(self.entity.path))
        self.outlet.send((header, [int(marking.type) for marking in data.crossed_lane_markings]))


class Obstacle(EventSensor):
    def set_up(self, group: Group) -> None:
        self.outlet = range_outlet(group, "", self.entity.path)

    def publish(self, tick: Tick, data: Any) -> None:
        self.outlet.send_values(*tick.stamp, 0.0, self.entity.number("distance"), data.distance)
