"""The topics about the world as a whole: `clock`, `carla/status` and `carla/world_info`."""

from carla_air_ros.ground.client.connection import CarlaConnection
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ros.endpoints import NodeInterface
from carla_air_ros.ros.publisher import latched_qos


class WorldStatus:
    """The publisher of the clock, the map, and whether the simulation runs."""

    def __init__(self, ros: NodeInterface, connection: CarlaConnection) -> None:
        self._connection = connection
        self._clock = ros.group().create_publisher("clock", "rosgraph_msgs/msg/Clock")
        self._clock.with_template({}, ("clock",))
        group = ros.group("carla")
        self._status = group.create_publisher("status", "carla_msgs/msg/CarlaStatus")
        slots = ("frame", "fixed_delta_seconds", "synchronous_mode", "synchronous_mode_running")
        self._status.with_template({}, slots)
        info = group.create_publisher("world_info", "carla_msgs/msg/CarlaWorldInfo", latched_qos())
        info.publish({"map_name": connection.map.name, "opendrive": connection.map.to_opendrive()})

    def publish_clock(self, tick: Tick) -> None:
        self._clock.publish_values(*tick.stamp)

    def publish_status(self, tick: Tick, is_running: bool) -> None:
        if self._status.has_subscribers:
            settings = self._connection.world_settings
            step_s, is_synchronous = settings.fixed_delta_seconds or 0.0, settings.synchronous_mode
            self._status.publish_values(tick.id, step_s, is_synchronous, is_synchronous and is_running)
