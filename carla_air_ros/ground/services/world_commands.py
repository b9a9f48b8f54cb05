"""The commands to the world as a whole: weather, debug markers and rviz2's `initialpose`."""

import json
from collections.abc import Iterator
from typing import Any

import carla

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client.weather import WEATHER_FIELDS, weather_preset
from carla_air_ros.ground.context import GroundContext, claim_topic
from carla_air_ros.ground.services import debug_markers
from carla_air_ros.names import MAP
from carla_air_ros.rig.reserved_names import WEATHER_TOPIC
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, bad_number, field_types, pose_of

# rviz2 gives a pose at height 0, which may be inside the road.
INITIAL_POSE_LIFT_M = 2.0
MAX_WEATHER_CHARACTERS = 4096


def _weather(text: str) -> Any:
    """The weather for a preset's name, or for a JSON object of its fields."""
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
            raise bad_number(name, repr(value))
        setattr(weather, name, value)
    return weather


class WorldCommands:
    """The subscriber of the commands that act on the world as a whole."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group = context.ros.group()
        group.subscribe_setpoint(
            "carla/weather_control", "carla_msgs/msg/CarlaWeatherParameters", self._set_weather
        )
        group.subscribe_setpoint("carla/set_weather", "std_msgs/msg/String", self._set_weather_by_text)
        if claim_topic(context, WEATHER_TOPIC):
            group.subscribe_setpoint(
                f"carla/{WEATHER_TOPIC}", "carla_air_msgs/msg/Weather", self._set_weather
            )
        group.subscribe_event(
            "carla/debug_marker",
            "visualization_msgs/msg/MarkerArray",
            self._draw,
            max_bytes=debug_markers.MAX_BYTES,
            max_waiting_bytes=debug_markers.MAX_WAITING_BYTES,
            decode=bytes,
        )
        group.subscribe_setpoint(
            "initialpose", "geometry_msgs/msg/PoseWithCovarianceStamped", self._place_ego
        )

    def _require_map(self, header: Any) -> None:
        if self._context.ros.frame_names.own(header.frame_id) not in ("", MAP):
            raise BadInput(
                f"its frame is '{header.frame_id}', not '{self._context.ros.frame_names.public(MAP)}'"
            )

    def _set_weather(self, message: Any) -> None:
        values = {name: getattr(message, name) for name in field_types(message.__class__)}
        self._context.connection.set_weather(carla.WeatherParameters(**values))

    def _set_weather_by_text(self, message: Any) -> None:
        self._context.connection.set_weather(_weather(message.data.strip()))

    def _place_ego(self, message: Any) -> None:
        self._require_map(message.header)
        context, role = self._context, self._context.parameters.role_name
        ego = next((e for e in context.entities if e.is_ego and role in ("", e.name)), None)
        if ego is None:
            raise BadInput(
                f"no ego vehicle is called '{role}', as the parameter role_name asks"
                if role
                else "there is no ego vehicle"
            )
        if context.ros.frame_names.is_external(f"{ego.name}/odom"):
            return  # it is meant for the localizer that owns this transform
        position, orientation = pose_of(message.pose.pose)
        lifted = Pose(frames.add(position, (0.0, 0.0, INITIAL_POSE_LIFT_M)), orientation)
        ego.place(context.tick, Motion(lifted))

    def _draw(self, data: bytes) -> Iterator[None]:
        return debug_markers.draw_markers(self._context.connection.world.debug, self._require_map, data)
