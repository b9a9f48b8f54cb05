"""The biases that each type of message can have."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pyproj import Geod

from carla_air_ros.frames import Vector
from carla_air_ros.ros.json_command import JsonCommand

MAX_BIAS = 1e6
_EARTH = Geod(ellps="WGS84")


class _Offset(NamedTuple):
    """One quantity of a message that a bias can shift."""

    add: Callable[[Any, Any], None]
    is_vector: bool


def _shift_fix(fix: Any, east_north_up_m: Vector) -> None:
    east_m, north_m, up_m = east_north_up_m
    bearing_deg, distance_m = math.degrees(math.atan2(east_m, north_m)), math.hypot(east_m, north_m)
    fix.longitude, fix.latitude, _ = _EARTH.fwd(fix.longitude, fix.latitude, bearing_deg, distance_m)
    fix.altitude += up_m


def _number(field: str) -> _Offset:
    return _Offset(lambda message, offset: setattr(message, field, getattr(message, field) + offset), False)


def _vector(field: str) -> _Offset:
    def add(message: Any, offset: Vector) -> None:
        for axis, part in zip("xyz", offset, strict=True):
            _number(axis).add(getattr(message, field), part)

    return _Offset(add, True)


# By the name of the message's type, and then by the key in a command.
OFFSETS = {
    "NavSatFix": {"position_m": _Offset(_shift_fix, True)},
    "Imu": {
        "angular_velocity_rad_s": _vector("angular_velocity"),
        "linear_acceleration_m_s2": _vector("linear_acceleration"),
    },
    "MagneticField": {"magnetic_field_tesla": _vector("magnetic_field")},
    "Altimeter": {"altitude_m": _number("altitude"), "pressure_pa": _number("pressure")},
    "Range": {"range_m": _number("range")},
    "Float32": {"speed_m_s": _number("data")},
}


def read_bias(bias: JsonCommand, topic: str, type_name: str) -> Callable[[Any], None]:
    """The function that adds this bias to a message of the topic."""
    if (offsets := OFFSETS.get(type_name)) is None:
        bias.refuse(
            f"{topic} ({type_name}) cannot have a bias. Only a GNSS or GPS, an IMU, a magnetometer, a "
            "barometer, a range sensor and a speedometer can"
        )
    if not bias.values or not bias.values.keys() <= offsets.keys():
        given = ", ".join(bias.values)[:80] or "nothing"
        bias.refuse(f"the bias of {topic} takes {' or '.join(offsets)}, but it has {given}")
    values = {
        key: bias.vector(key, MAX_BIAS) if offsets[key].is_vector else bias.within(key, -MAX_BIAS, MAX_BIAS)
        for key in bias.values
    }

    def add_bias(message: Any) -> None:
        for key, value in values.items():
            offsets[key].add(message, value)

    return add_bias
