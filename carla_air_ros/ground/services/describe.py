"""What no standard message can say: the whole weather, and each sensor's type and attributes. As JSON."""

import json
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.ground.client.connection import weather_preset
from carla_air_ros.ground.client.world_changes import WEATHER_FIELDS
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.sensors.base import thinned_period_s
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput

VERSION = 1
MAX_WEATHER_CHARACTERS = 4096


def _weather(text: str) -> Any:
    if len(text) > MAX_WEATHER_CHARACTERS:
        raise BadInput(f"it is over {MAX_WEATHER_CHARACTERS} characters long")
    try:
        if not text.startswith("{"):
            return weather_preset(text)
        fields = json.loads(text)
    except (ConfigError, ValueError, RecursionError) as error:
        raise BadInput(str(error).removeprefix("parameter weather: ")) from None
    weather = carla.WeatherParameters()
    for name, value in fields.items():
        if name not in WEATHER_FIELDS:
            raise BadInput(f"'{name}' is none of {', '.join(WEATHER_FIELDS)}")
        if not (isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE):
            raise BadInput(f"{name} is {value!r}")
        setattr(weather, name, value)
    return weather


class Description:
    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group, connection = context.ros.group("carla"), context.connection
        group.subscribe_command(
            "set_weather", "std_msgs/msg/String", lambda m: connection.set_weather(_weather(m.data.strip()))
        )
        group.create_service(
            "describe", "std_srvs/srv/Trigger", self._describe, lambda error: (False, str(error))
        )

    def _describe(self, _: Any) -> tuple:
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
        return (True, json.dumps(description))

    def _object(self, entity: Entity) -> dict[str, Any]:
        period_s = thinned_period_s(entity)
        withheld = {"sensor_tick": str(period_s)} if period_s else {}
        return {
            "type": entity.type_id,
            "actor_id": entity.id,
            "attributes": entity.attributes | withheld,
            **({"autopilot": self._context.traffic_manager.drives(entity.id)} if entity.is_ego else {}),
        }
