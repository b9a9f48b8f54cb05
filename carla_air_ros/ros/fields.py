"""Message objects from plain values, and plain values from message objects."""

import functools
import importlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.serialization import deserialize_message

from carla_air_ros.frames import Pose, Quaternion, Vector

Stamp = tuple[int, int]  # seconds and nanoseconds
Fields = dict[str, Any]  # a message's values by field name, as `fill` takes them

# Far beyond any world or vehicle, yet sums and squares stay finite in the simulators' float32.
MAX_MAGNITUDE = 1e9
# Everyone knows the order of these types' fields.
_VALUE_TYPES = {"Vector3", "Point", "Quaternion", "Pose", "Transform", "Time", "Duration", "ColorRGBA"}


class BadInput(Exception):
    """A command that must not reach the simulator. The text says why."""


def stamp_of(time_ns: int) -> Stamp:
    return divmod(time_ns, 1_000_000_000)


@functools.cache
def find_type(name: str) -> Any:
    """The class of `package/msg/Name`, `package/srv/Name` or `package/Name`, or None without the package."""
    package, *kind, short_name = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{kind[0] if kind else 'msg'}"), short_name, None)
    except ModuleNotFoundError:
        return None


@functools.cache
def field_types(message_type: Any) -> dict[str, tuple[str, str]]:
    """Each field's element type, and whether it is `one`, an `array` of fixed length or a `sequence`."""
    fields = {}
    for name, text in message_type.get_fields_and_field_types().items():
        shape = "sequence" if text.startswith("sequence<") else "array" if text.endswith("]") else "one"
        element = text.removeprefix("sequence<")
        fields[name] = (element[: min(i for c in "<>,[" if (i := (element + c).find(c)) >= 0)], shape)
    return fields


def fill(message: Any, values: Fields | Sequence[Any]) -> Any:
    """Set a message's fields from nested dicts of field names, and return the message.

    A vector, quaternion, pose, time or colour may also be a sequence of all its values, in order.
    """
    types = field_types(message.__class__)
    for name, value in values.items() if isinstance(values, dict) else _named(message, values):
        element, shape = types[name]
        if "/" in element and shape == "one":
            fill(getattr(message, name), value)
        elif "/" in element:
            setattr(message, name, [fill(find_type(element)(), item) for item in value])
        elif element in ("float", "double") and isinstance(value, list | tuple):
            setattr(message, name, [float(item) for item in value])
        elif element in ("float", "double") and shape == "one":
            setattr(message, name, float(value))
        else:
            setattr(message, name, value)
    return message


def _named(message: Any, values: Sequence[Any]) -> Iterable[tuple[str, Any]]:
    kind, names = type(message).__name__, field_types(message.__class__)
    if kind not in _VALUE_TYPES:
        raise TypeError(f"a {kind} is given as a dict of its fields: {', '.join(names)}")
    if len(values) != len(names):
        raise ValueError(f"a {kind} has the {len(names)} values {', '.join(names)}, not {len(values)}")
    return zip(names, values, strict=True)


def build(type_name: str, values: Fields) -> Any:
    """Make a message of this type with `fill`."""
    return fill(find_type(type_name)(), values)


def bad_number(name: str, value: object) -> BadInput:
    return BadInput(
        f"{name} is {value}, but it must be a number between {-MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"
    )


def bad_bytes(type_name: str) -> BadInput:
    return BadInput(
        f"its bytes are not a {type_name}. Build the publisher with the bridge's version of that type"
    )


def check_numbers(message: Any, path: str = "") -> None:
    """Refuse a message that holds NaN, infinity or an absurd magnitude anywhere but in a covariance."""
    for name, (element, shape) in field_types(message.__class__).items():
        if ("/" not in element and element not in ("float", "double")) or name == "covariance":
            continue
        value = getattr(message, name)
        for item in [value] if shape == "one" else value:
            if "/" in element:
                check_numbers(item, f"{path}{name}.")
            elif not abs(item) <= MAX_MAGNITUDE:
                raise bad_number(path + name, item)


def decode_message(message_type: Any, data: bytes) -> Any:
    """The message in these bytes, if `check_numbers` accepts it."""
    try:
        message = deserialize_message(data, message_type)
    except (rclpy_implementation.RMWError, UnicodeError):
        raise bad_bytes(message_type.__name__) from None
    check_numbers(message)
    return message


def vector_of(message: Any) -> Vector:
    return (message.x, message.y, message.z)


def normalised(x: float, y: float, z: float, w: float) -> Quaternion:
    """The unit quaternion. All zeros, as an unset field in some libraries has, means no rotation."""
    norm = math.hypot(x, y, z, w)
    if norm < 1e-9:
        return Pose().orientation
    return (x / norm, y / norm, z / norm, w / norm)


def quaternion_of(message: Any) -> Quaternion:
    return normalised(message.x, message.y, message.z, message.w)


def pose_of(message: Any) -> Pose:
    return Pose(vector_of(message.position), quaternion_of(message.orientation))


def seconds_of(message: Any) -> float:
    """The seconds of a Time or a Duration."""
    return message.sec + message.nanosec / 1e9
