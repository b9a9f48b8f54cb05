"""Turns an object's description into one of the server's blueprints, or says why it cannot be one."""

import math
import random
from collections.abc import Mapping
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import suggestion
from carla_air_ros.rig import kinds
from carla_air_ros.rig.objects import ObjectSpec

# Outside these, the server crashes or the data means nothing.
_RANGES = {
    "image_size_x": (1, 16384),
    "image_size_y": (1, 16384),
    "fov": (0.01, 179.99),
    "channels": (1, 1024),
    "points_per_second": (1, 20_000_000),
    "rotation_frequency": (0.01, 10_000),
    "range": (0.01, 100_000),
    "horizontal_fov": (0.01, 360),
    "sensor_tick": (0, 86_400),
    "positive_threshold": (0.01, 255),
    "negative_threshold": (0.01, 255),
}
_RADAR_RANGES = {**_RANGES, "horizontal_fov": (0.01, 179), "vertical_fov": (0, 179)}


def _checked(attribute: Any, text: str, ranges: Mapping[str, tuple[float, float]]) -> str:
    """The text as CARLA wants it. CARLA itself reads a number that it cannot parse as 0."""
    if attribute.type == carla.ActorAttributeType.Bool:
        if text.lower() not in ("true", "false"):
            raise ValueError("it must be true or false")
        return text.lower()
    if attribute.type not in (carla.ActorAttributeType.Int, carla.ActorAttributeType.Float):
        return text
    low, high = ranges.get(attribute.id, (-(2**31), 2**31 - 1))
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        raise ValueError("it must be a number" + (f" from {low} to {high}" if attribute.id in ranges else ""))
    if attribute.type == carla.ActorAttributeType.Float:
        return text.strip()
    if number != int(number):
        raise ValueError("it must be a whole number")
    return str(int(number))


def blueprint_for(spec: ObjectSpec, library: Any, rng: random.Random) -> tuple[Any, list[str]]:
    """A `*` in the type picks one of the matches. Also returns warnings."""
    known = sorted(blueprint.id for blueprint in library)
    matches = sorted(b.id for b in library.filter(spec.type_id)) if "*" in spec.type_id else [spec.type_id]
    if not matches or matches[0] not in known:
        hint = suggestion(spec.type_id, known)
        raise ConfigError(f"{spec.place}: the server has no blueprint '{spec.type_id}'{hint}")
    blueprint = library.find(rng.choice(matches))
    ranges = _RADAR_RANGES if blueprint.id == "sensor.other.radar" else _RANGES
    warnings = []
    if blueprint.has_attribute("role_name"):
        blueprint.set_attribute("role_name", spec.name)
    for key, text in spec.attributes.items():
        if blueprint.has_attribute(key):
            try:
                blueprint.set_attribute(key, _checked(blueprint.get_attribute(key), text, ranges))
            except (ValueError, RuntimeError, IndexError) as error:
                raise ConfigError(f"{spec.place}: '{key}' cannot be '{text}': {error}") from None
            continue
        problem = f"{spec.place}: {blueprint.id} has no attribute '{key}'"
        if meant := suggestion(key, [attribute.id for attribute in blueprint], cutoff=0.85):
            raise ConfigError(problem + meant)
        warnings.append(f"{problem}, so it is ignored")
    if blueprint.id in kinds.THINNED_BY_BRIDGE:
        blueprint.set_attribute("sensor_tick", "0")
    return blueprint, warnings
