"""The link's requests and replies as JSON, for nodes in separate processes.

A decoder follows the type annotations in `protocol.py`, and raises `ValueError` for data that does not fit,
or that cannot be true.
"""

import enum
import functools
import json
import math
import re
import reprlib
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from carla_air_ros.frames import Pose
from carla_air_ros.geo import Fix, Geography, Reference
from carla_air_ros.link.protocol import END_OF_ROS_TIME_NS, FleetInfo, GroundTick, Prepare, Request, Spawn
from carla_air_ros.names import is_token

MAX_NUMBER = 1e9
MAX_STEP_S = 1.0  # the limit of `fixed_delta_seconds`

T = TypeVar("T")
_Decoder = Callable[[Any], Any]
_REQUESTS = {kind.__name__: kind for kind in Request.__subclasses__()}


class RequestMessage(NamedTuple):
    """A request on its topic. `arguments` are the fields of the request class called `kind`."""

    number: int
    kind: str
    arguments: list


class ReplyMessage(NamedTuple):
    """The reply to the request of the same number: a value, or the text of an error."""

    number: int
    value: object = None
    error: str | None = None
    is_unavailable: bool = False


_JSON_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "a text",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def _shown(value: Any) -> str:
    """A value as short ASCII text, which any log can take."""
    return reprlib.repr(value).encode("ascii", "backslashreplace").decode()


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"it has {_shown(value)} where {_JSON_NAMES[kind]} belongs")
    return value


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < MAX_NUMBER:
        raise ValueError(f"it has {_shown(value)} where a number below {MAX_NUMBER:g} belongs")
    return float(value)


def _text(value: Any) -> str:
    if not _checked(value, str).isascii() and re.search("[\ud800-\udfff]", value):
        raise ValueError(f"its text {_shown(value)} is not Unicode")
    return value.replace("\0", " ")


@functools.lru_cache(maxsize=8)
def _is_projection(reference: Reference) -> bool:
    try:
        return all(map(math.isfinite, Geography(reference).origin))
    except RuntimeError:  # pyproj's errors
        return False


def _is_tick(tick: GroundTick) -> bool:
    times_fit = 0 <= tick.stamp_ns < END_OF_ROS_TIME_NS and 0 <= tick.step_ns < END_OF_ROS_TIME_NS
    return times_fit and 0 <= tick.episode < 2**64 and 0 <= tick.id < 2**64


def _is_fleet(fleet: FleetInfo) -> bool:
    steps = [step for frame in fleet.frames for step in frame.split("/")]
    has_default = fleet.default in fleet.drones if fleet.drones else not fleet.default
    return (
        has_default and all(map(is_token, fleet.drones)) and all(re.fullmatch(r"\w+", s, re.A) for s in steps)
    )


# For each type that not every value of its fields fits: what it must be, and the test of that.
_RULES: dict[type, tuple[str, Callable[[Any], bool]]] = {
    Pose: ("a pose with a unit quaternion", lambda pose: abs(math.hypot(*pose.orientation) - 1) < 1e-3),
    Fix: ("a place on Earth", lambda fix: abs(fix.latitude_deg) <= 90 and abs(fix.longitude_deg) <= 360),
    Reference: ("a map projection", _is_projection),
    GroundTick: ("a tick with possible numbers and times", _is_tick),
    FleetInfo: ("a fleet with valid names", _is_fleet),
    Prepare: (
        f"a step of at most {MAX_STEP_S:g} s",
        lambda prepare: prepare.step_s is None or 0 < prepare.step_s <= MAX_STEP_S,
    ),
    Spawn: ("a spawn with a valid name", lambda spawn: is_token(spawn.name)),
}


def _sequence(kinds: typing.Iterable[Any], make: Callable[..., Any]) -> _Decoder:
    decoders = [decoder(kind) for kind in kinds]
    wanted, is_possible = _RULES.get(make, ("", None))  # type: ignore[call-overload]

    def decode_items(items: Any) -> Any:
        if len(_checked(items, list)) != len(decoders):
            raise ValueError(f"it has {_shown(items)} where a list of {len(decoders)} values belongs")
        value = make(*[each(item) for each, item in zip(decoders, items, strict=True)])
        if is_possible and not is_possible(value):
            raise ValueError(f"it has {_shown(items)} where {wanted} belongs")
        return value

    return decode_items


def _make_decoder(kind: Any) -> _Decoder:
    """Return a function that turns what `json.loads` gives into a value of this type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # X | None
        present = decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is dict:
        each = decoder(arguments[1])
        return lambda items: {_text(key): each(item) for key, item in _checked(items, dict).items()}
    if origin is tuple and arguments[-1] is ...:
        return lambda items: tuple(map(decoder(arguments[0]), _checked(items, list)))
    if origin is tuple:
        return _sequence(arguments, lambda *items: items)
    if kind is float:
        return _number
    if kind is str:
        return _text
    if kind is object:
        return lambda value: value
    if issubclass(kind, enum.Enum):
        return lambda value: kind(_text(value)[:40])
    if issubclass(kind, tuple | Request):
        hints = typing.get_type_hints(kind).values()
        return _sequence((hint for hint in hints if typing.get_origin(hint) is not typing.ClassVar), kind)
    return lambda value: _checked(value, kind)


decoder: Callable[[Any], _Decoder] = functools.cache(_make_decoder)


def decode(kind: type[T], text: str) -> T:
    try:
        return decoder(kind)(json.loads(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode_request(number: int, request: Request) -> str:
    return json.dumps(RequestMessage(number, type(request).__name__, list(vars(request).values())))


def decode_request(text: str) -> tuple[int, Request]:
    number, kind, arguments = decode(RequestMessage, text)
    if kind not in _REQUESTS:
        raise ValueError(f"there is no request {_shown(kind)}")
    return number, decoder(_REQUESTS[kind])(arguments)


def decode_reply(request: Request, value: object) -> Any:
    """The value of a `ReplyMessage`, as the type that its request declares."""
    (reply_type,) = typing.get_args(vars(type(request))["__orig_bases__"][0])
    return decoder(reply_type)(value)
