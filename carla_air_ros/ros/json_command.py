"""Commands in JSON: a topic for ROS users, and a hidden service that tells a client the outcome."""

import json
import math
from collections.abc import Callable, Collection
from typing import Any

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Vector
from carla_air_ros.names import suggestion
from carla_air_ros.rig import document
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, Fields
from carla_air_ros.span import Span

SERVICE_TYPE = "diagnostic_msgs/srv/AddDiagnostics"  # the standard service that has text in both directions
MAX_BYTES = 4096
SPAN_KEYS = ("start_s", "start_clock_s", "duration_s")


class NotReady(BadInput):
    """A sound command that the bridge cannot carry out now."""


class JsonCommand(document.Section):
    """A command's JSON object. A key whose value is null counts as absent."""

    def __init__(self, value: Any, place: str) -> None:
        super().__init__(value, place)
        self.values = {key: value for key, value in self.values.items() if value is not None}

    def allow_only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                self.refuse(f"'{key[:40]}' is none of {', '.join(keys)}{suggestion(key, keys)}")

    def text(self, key: str) -> str:
        if not isinstance(value := self.values.get(key), str):
            self.refuse(f"'{key}' must be given, as a text in quotes")
        return value

    def within(self, key: str, least: float, most: float = MAX_MAGNITUDE) -> float:
        if key not in self.values:
            self.refuse(f"'{key}' is missing")
        if not least <= (number := self.number(key)) <= most:
            self.refuse(f"'{key}' is {number:g}, but it must be from {least:g} to {most:g}")
        return number

    def vector(self, key: str, limit: float) -> Vector:
        if not isinstance(items := self.values.get(key), list) or len(items) != 3:
            self.refuse(f"'{key}' must be a list of three numbers, such as [1.0, 2.0, 0.0]")
        x, y, z = (JsonCommand({key: item}, self.place).within(key, -limit, limit) for item in items)
        return x, y, z

    def span(self, now_ns: int) -> Span:
        """The span that `SPAN_KEYS` give. By default it begins at once, and has no end."""
        start_ns = now_ns
        if "start_clock_s" in self.values:
            if "start_s" in self.values:
                self.refuse("give either 'start_s' or 'start_clock_s'")
            start_ns = round(self.within("start_clock_s", 0) * 1e9)
        elif "start_s" in self.values:
            start_ns += round(self.within("start_s", 0) * 1e9)
        duration_s = self.within("duration_s", 0.001) if "duration_s" in self.values else math.inf
        if (span := Span(start_ns, start_ns + duration_s * 1e9)).has_ended(now_ns):
            self.refuse(f"its span has ended already, since the clock is at {now_ns / 1e9:.3f} s")
        return span


def _run(handle: Callable[[JsonCommand], Any], subject: str, text: str, max_bytes: int) -> Any:
    try:
        if len(data := text.encode()) > max_bytes:
            raise ConfigError(f"{subject}: the limit is {max_bytes} bytes")
        return handle(JsonCommand(document.parse(data, subject).values, subject))
    except ConfigError as error:  # it may quote characters that no log can take
        raise BadInput(str(error).encode("unicode_escape").decode()) from None


def _refusal(error: Exception) -> Fields:
    is_mistake = isinstance(error, BadInput) and not isinstance(error, NotReady)
    return {"success": False, "message": json.dumps({"error": str(error), "is_mistake": is_mistake})}


def offer_service(
    group: EndpointGroup,
    name: str,
    subject: str,
    handle: Callable[[JsonCommand], Any],
    max_bytes: int = MAX_BYTES,
) -> None:
    """Offer the hidden service `_<name>`, which gives what `handle` returns. `subject` begins each error."""

    def answer(request: Any) -> Fields:
        return {
            "success": True,
            "message": json.dumps(_run(handle, subject, request.load_namespace, max_bytes)),
        }

    group.create_service(f"_{name}", SERVICE_TYPE, answer, _refusal)


def offer_topic(
    group: EndpointGroup,
    name: str,
    subject: str,
    handle: Callable[[JsonCommand], Any],
    max_bytes: int = MAX_BYTES,
) -> None:
    """Subscribe to the same command as a `String`. Its errors go to the log."""

    def on_message(message: Any) -> None:
        _run(handle, subject, message.data, max_bytes)

    group.subscribe_event(name, "std_msgs/msg/String", on_message, max_bytes=2 * max_bytes)
