"""What no standard message can say: the whole weather, and each sensor's type and attributes. As JSON."""

import json
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.ground.borrowed import WEATHER_FIELDS
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.sensors.base import thinned_period_s
from carla_air_ros.ground.simulator import weather_preset
from carla_air_ros.ground.stage import Stage
from carla_air_ros.messages.fields import MAX_MAGNITUDE, BadInput
from carla_air_ros.rig import kinds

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
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        group, simulator = stage.hub.group("carla"), stage.simulator
        group.command(
            "set_weather", "std_msgs/msg/String", lambda m: simulator.set_weather(_weather(m.data.strip()))
        )
        group.serve("describe", "std_srvs/srv/Trigger", self._describe, lambda error: (False, str(error)))

    def _describe(self, _: Any) -> tuple:
        simulator = self._stage.simulator
        weather = simulator.world.get_weather()
        shown = (e for e in self._stage.entities if e.is_ego or e.type_id in (*kinds.SENSORS, kinds.DRONE))
        description = {
            "version": VERSION,
            "map": simulator.map.name,
            "server": simulator.client.get_server_version(),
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
            **({"autopilot": self._stage.autopilot.drives(entity.id)} if entity.is_ego else {}),
        }
