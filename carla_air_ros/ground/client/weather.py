"""Sets CARLA's weather so that no earlier one stays on the cameras."""

from typing import Any

import carla

WEATHER_FIELDS = tuple(
    name for name, value in vars(carla.WeatherParameters).items() if isinstance(value, property)
)
_ON_LENSES = ("precipitation", "dust_storm")
_TRACE = 0.0001


def set_weather(world: Any, weather: Any) -> None:
    """At 0 the server leaves rain and dust on a lens as they were, so they are first turned down."""
    values = {name: getattr(weather, name) for name in WEATHER_FIELDS}
    if traces := {name: _TRACE for name in _ON_LENSES if values[name] <= 0}:
        world.set_weather(carla.WeatherParameters(**{**values, **traces}))
        world.get_weather()  # a round trip, so that the next call cannot overtake that one
    world.set_weather(weather)
