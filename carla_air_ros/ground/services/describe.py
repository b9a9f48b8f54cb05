"""The weather and each sensor's attributes: `carla/describe` as JSON, and `carla/get_description` typed."""

import json
from typing import Any

from carla_air_ros.ground.client.weather import WEATHER_FIELDS
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.sensors.base import bridge_period_s
from carla_air_ros.labels.schema import drone_id
from carla_air_ros.messages.commands import failure
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import Fields

VERSION = 1


class DescribeService:
    """The server of both services."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group = context.ros.group("carla")
        group.create_service("describe", "std_srvs/srv/Trigger", self._as_json, failure)
        group.create_service("get_description", "carla_air_msgs/srv/GetDescription", self._as_fields, failure)

    def _as_json(self, _: Any) -> Fields:
        further_drones = {name: drone_id(name) for name in self._context.link.fleet_info.drones[1:]}
        description = {"version": VERSION, **self._describe(), "further_drones": further_drones}
        return {"success": True, "message": json.dumps(description)}

    def _as_fields(self, _: Any) -> Fields:
        description = self._describe()
        objects = [
            {
                **item,
                "name": name,
                "attributes": [{"key": k, "value": v} for k, v in item["attributes"].items()],
            }
            for name, item in description["objects"].items()
        ]
        return {"success": True, **description, "objects": objects}

    def _describe(self) -> dict[str, Any]:
        connection = self._context.connection
        weather = connection.world.get_weather()
        entities = self._context.entities
        shown = (e for e in entities if e.is_ego or e.type_id in kinds.SENSORS or e is entities.drone)
        return {
            "map": connection.map.name,
            "server": connection.client.get_server_version(),
            "weather": {name: getattr(weather, name) for name in WEATHER_FIELDS},
            "objects": {entity.path: self._object(entity) for entity in shown},
        }

    def _object(self, entity: Entity) -> dict[str, Any]:
        period_s = bridge_period_s(entity)
        withheld = {"sensor_tick": str(period_s)} if period_s else {}
        return {
            "type": entity.type_id,
            "actor_id": entity.id,
            "attributes": entity.attributes | withheld,
            **({"autopilot": self._context.traffic_manager.drives(entity.id)} if entity.is_ego else {}),
        }
