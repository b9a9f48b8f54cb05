"""CARLA's weather presets, and a way to set a weather so that no earlier one stays on the cameras."""

from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import suggestion

WEATHER_FIELDS = tuple(
    name for name, value in vars(carla.WeatherParameters).items() if isinstance(value, property)
)
_ON_LENSES = ("precipitation", "dust_storm")
_TRACE = 0.0001


def weather_preset(name: str) -> Any:
    presets = {key: getattr(carla.WeatherParameters, key) for key in dir(carla.WeatherParameters)}
    presets = {key: value for key, value in presets.items() if isinstance(value, carla.WeatherParameters)}
    if name not in presets:
        hint = suggestion(name, presets) or f"; the presets are {', '.join(presets)}"
        raise ConfigError(f"parameter weather: there is no preset '{name}'{hint}")
    return presets[name]


def set_weather(world: Any, weather: Any) -> None:
    """Set the weather. At 0 the server leaves rain and dust on a lens, so they are turned down first."""
    values = {name: getattr(weather, name) for name in WEATHER_FIELDS}
    if traces := {name: _TRACE for name in _ON_LENSES if values[name] <= 0}:
        world.set_weather(carla.WeatherParameters(**{**values, **traces}))
        world.get_weather()  # a round trip, so that the next call cannot overtake that one
    world.set_weather(weather)
