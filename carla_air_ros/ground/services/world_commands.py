"""The commands to the world as a whole: weather, debug markers and rviz2's `initialpose`."""

import json
from typing import Any

import carla
from visualization_msgs.msg import Marker

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.weather import WEATHER_FIELDS, weather_preset
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.names import MAP
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, field_types, pose_of, seconds_of, vector_of

# rviz2 gives a pose at height 0, which may be inside the road.
INITIAL_POSE_LIFT_M = 2.0
MAX_SHAPES = 10_000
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
            raise BadInput(f"{name} is {value!r}")
        setattr(weather, name, value)
    return weather


class WorldCommands:
    """The subscriber of the commands that act on the world as a whole."""

    def __init__(self, context: GroundContext) -> None:
        self._context = context
        group = context.ros.group()
        group.subscribe_command(
            "carla/weather_control", "carla_msgs/msg/CarlaWeatherParameters", self._set_weather
        )
        group.subscribe_command("carla/set_weather", "std_msgs/msg/String", self._set_weather_by_text)
        group.subscribe_command("carla/debug_marker", "visualization_msgs/msg/MarkerArray", self._draw_all)
        group.subscribe_command("initialpose", "geometry_msgs/msg/PoseWithCovarianceStamped", self._place_ego)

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
            raise BadInput(f"there is no ego vehicle {role}".strip())
        if context.ros.frame_names.is_external(f"{ego.name}/odom"):
            return  # it is meant for the localizer that owns this transform
        position, orientation = pose_of(message.pose.pose)
        lifted = Pose(frames.add(position, (0.0, 0.0, INITIAL_POSE_LIFT_M)), orientation)
        ego.place(context.tick, Motion(lifted))

    def _draw_all(self, message: Any) -> None:
        markers = [marker for marker in message.markers if marker.action == marker.ADD]
        if sum(len(marker.points) or 1 for marker in markers) > MAX_SHAPES:
            raise BadInput(f"it has more than {MAX_SHAPES} shapes")
        for marker in markers:
            self._require_map(marker.header)
            if marker.type not in (
                Marker.ARROW,
                Marker.CUBE,
                Marker.LINE_STRIP,
                Marker.LINE_LIST,
                Marker.POINTS,
            ):
                raise BadInput(f"type {marker.type} is none of arrow, cube, line strip, line list and points")
        for marker in markers:
            self._draw(marker)

    def _draw(self, marker: Any) -> None:
        debug, pose, scale = self._context.connection.world.debug, pose_of(marker.pose), marker.scale
        rgba = (marker.color.r, marker.color.g, marker.color.b, marker.color.a)
        style = {
            "color": carla.Color(*(round(255 * min(max(share, 0), 1)) for share in rgba)),
            "life_time": seconds_of(marker.lifetime) or -1.0,
        }
        local = [vector_of(point) for point in marker.points]
        is_plain_arrow = marker.type == Marker.ARROW and len(local) < 2
        points = [
            convert.to_location(frames.compose(pose, Pose(point)).position)
            for point in ([frames.ZERO, (scale.x, 0.0, 0.0)] if is_plain_arrow else local)
        ]
        if marker.type == Marker.ARROW:
            thickness, head = (scale.y, scale.z) if is_plain_arrow else (scale.x, scale.y)
            debug.draw_arrow(*points[:2], thickness=thickness, arrow_size=head, **style)
        elif marker.type == Marker.CUBE:
            transform, half = convert.to_transform(pose), carla.Vector3D(*vector_of(scale)) / 2
            debug.draw_box(carla.BoundingBox(transform.location, half), transform.rotation, **style)
        elif marker.type == Marker.POINTS:
            for point in points:
                debug.draw_point(point, size=scale.x, **style)
        else:
            stride = 2 if marker.type == Marker.LINE_LIST else 1
            for start, end in zip(points[::stride], points[1::stride], strict=False):
                debug.draw_line(start, end, thickness=scale.x, **style)
