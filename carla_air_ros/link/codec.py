"""The link's requests and replies as JSON, for nodes in separate processes.

A decoder follows the type annotations in `protocol.py`, and raises `ValueError` for data that does not fit.
"""

import enum
import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from carla_air_ros.link.protocol import Request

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


def _checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"a {type(value).__name__} is in the wrong place")
    return value


def _sequence(kinds: typing.Iterable[Any], make: Callable[..., Any]) -> _Decoder:
    decoders = [decoder(kind) for kind in kinds]
    return lambda items: make(*(d(item) for d, item in zip(decoders, _checked(items, list), strict=True)))


def _make_decoder(kind: Any) -> _Decoder:
    """Return a function that turns what `json.loads` gives into a value of this type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # X | None
        present = decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is dict:
        each = decoder(arguments[1])
        return lambda items: {key: each(item) for key, item in _checked(items, dict).items()}
    if origin is tuple and arguments[-1] is ...:
        return lambda items: tuple(map(decoder(arguments[0]), _checked(items, list)))
    if origin is tuple:
        return _sequence(arguments, lambda *items: items)
    if kind is float:
        return lambda value: _checked(value, (int, float))
    if issubclass(kind, enum.Enum):
        return kind
    if issubclass(kind, tuple | Request):
        hints = typing.get_type_hints(kind).values()
        return _sequence((hint for hint in hints if typing.get_origin(hint) is not typing.ClassVar), kind)
    return lambda value: _checked(value, kind)


decoder: Callable[[Any], _Decoder] = functools.cache(_make_decoder)


def decode(kind: type[T], text: str) -> T:
    try:
        return decoder(kind)(json.loads(text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode_request(number: int, request: Request) -> str:
    return json.dumps(RequestMessage(number, type(request).__name__, list(vars(request).values())))


def decode_request(text: str) -> tuple[int, Request]:
    number, kind, arguments = decode(RequestMessage, text)
    if kind not in _REQUESTS:
        raise ValueError(f"there is no request '{kind[:40]}'")
    return number, decoder(_REQUESTS[kind])(arguments)


def decode_reply(request: Request, value: object) -> Any:
    """The value of a `ReplyMessage`, as the type that its request declares."""
    (reply_type,) = typing.get_args(vars(type(request))["__orig_bases__"][0])
    return decoder(reply_type)(value)
