"""`carla/describe`: the weather and each sensor's attributes as JSON, since no standard message has them."""

import json
from typing import Any

from carla_air_ros.ground.client.weather import WEATHER_FIELDS
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.sensors.base import bridge_period_s
from carla_air_ros.messages.commands import failure
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import Fields

VERSION = 1


class DescribeService:
    """The server of `carla/describe`."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        context.ros.group("carla").create_service("describe", "std_srvs/srv/Trigger", self._describe, failure)

    def _describe(self, _: Any) -> Fields:
        connection = self._context.connection
        weather = connection.world.get_weather()
        shown = (e for e in self._context.entities if e.is_ego or e.type_id in (*kinds.SENSORS, kinds.DRONE))
        description = {
            "version": VERSION,
            "map": connection.map.name,
            "server": connection.client.get_server_version(),
            "weather": {name: getattr(weather, name) for name in WEATHER_FIELDS},
            "objects": {entity.path: self._object(entity) for entity in shown},
        }
        return {"success": True, "message": json.dumps(description)}

    def _object(self, entity: Entity) -> dict[str, Any]:
        period_s = bridge_period_s(entity)
        withheld = {"sensor_tick": str(period_s)} if period_s else {}
        return {
            "type": entity.type_id,
            "actor_id": entity.id,
            "attributes": entity.attributes | withheld,
            **({"autopilot": self._context.traffic_manager.drives(entity.id)} if entity.is_ego else {}),
        }
