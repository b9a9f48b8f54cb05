"""Turns an object's description into one of the server's blueprints, or says why it cannot be one."""

import math
import random
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import suggestion
from carla_air_ros.rig import kinds
from carla_air_ros.rig.objects import ObjectSpec

_COMMON_RANGES = {"sensor_tick": (0, 86_400)}
_NEEDS_CARLA_AIR = (
    ". Only CARLA-Air has this sensor, and only CARLA-Air's own carla module can read it, also from the "
    'sandbox. See "The carla module" in docs/install.md.'
)


def _validated(attribute: Any, text: str, kind: kinds.CarlaKind | None) -> str:
    """An attribute's value in the form that CARLA reads. Raises `ValueError` if the value is invalid.

    CARLA itself would read an invalid number as 0, and would replace an unknown choice by its default.
    """
    ranges = {**_COMMON_RANGES, **(kind.ranges if kind else {})}
    if kind and (choices := kind.choices.get(attribute.id)) and text.lower() not in choices:
        raise ValueError(f"it must be one of {', '.join(choices)}")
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
    """The blueprint of an object, and any warnings. A `*` in the type picks a random match."""
    kind = kinds.CARLA_KINDS.get(spec.type_id)
    known = sorted(blueprint.id for blueprint in library)
    matches = sorted(b.id for b in library.filter(spec.type_id)) if "*" in spec.type_id else [spec.type_id]
    if not matches or matches[0] not in known:
        hint = _NEEDS_CARLA_AIR if kind and kind.needs_carla_air else suggestion(spec.type_id, known)
        raise ConfigError(f"{spec.place}: the server has no blueprint '{spec.type_id}'{hint}")
    blueprint = library.find(rng.choice(matches))
    warnings = []
    if blueprint.has_attribute("role_name"):
        blueprint.set_attribute("role_name", spec.name)
    for key, text in spec.attributes.items():
        if blueprint.has_attribute(key):
            try:
                blueprint.set_attribute(key, _validated(blueprint.get_attribute(key), text, kind))
            except (ValueError, RuntimeError, IndexError) as error:
                raise ConfigError(f"{spec.place}: '{key}' cannot be '{text}': {error}") from None
            continue
        problem = f"{spec.place}: {blueprint.id} has no attribute '{key}'"
        if meant := suggestion(key, [attribute.id for attribute in blueprint], cutoff=0.85):
            raise ConfigError(problem + meant)
        # The rigs of some forks of ros-bridge name a sensor's frame by this key.
        hint = "; to rename the object's frame, use the parameter frame_renames" if key == "frame_id" else ""
        warnings.append(f"{problem}, so it is ignored{hint}")
    for key in spec.attributes:
        if key.startswith(kinds.NOISE_ADDED_BY_BRIDGE.get(spec.type_id, ())) and blueprint.has_attribute(key):
            blueprint.set_attribute(key, "0")
    if kind and kind.is_rate_limited_by_bridge:
        blueprint.set_attribute("sensor_tick", "0")
    return blueprint, warnings
