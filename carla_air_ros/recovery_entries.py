"""What a recovery file of format 1 may hold, and how to read one that holds anything else."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

FORMAT_VERSION = 1
MAX_ACTOR_ID = 2**31
_MAX_MAGNITUDE = 1e9
_MAX_CUTS = 50  # more than the longest entry that is not a list has commas

Check = Callable[[Any], bool]


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.isprintable()


def _integer(low: int, high: int) -> Check:
    return lambda value: type(value) is int and low <= value <= high


def _number(low: float) -> Check:
    return lambda value: type(value) in (int, float) and low <= value <= _MAX_MAGNITUDE


def _is_spawning(value: Any) -> bool:
    """Nothing, or a type, a role and the highest actor id before the spawn."""
    checks = (_is_text, lambda role: isinstance(role, str), _integer(0, MAX_ACTOR_ID))
    return value is None or (
        isinstance(value, list)
        and len(value) == len(checks)
        and all(check(item) for check, item in zip(checks, value, strict=True))
    )


# A function checks a value, a list its items, and a dict its values by name. The key None is any name.
_TIMING = {
    "synchronous_mode": _is_flag,
    "fixed_delta_seconds": lambda value: value is None or _number(0)(value),
    "max_substep_delta_time": _number(1e-9),
    "max_substeps": _integer(1, 10**6),
}
_ENTRIES = {
    "version": _integer(FORMAT_VERSION, FORMAT_VERSION),
    "address": lambda value: _is_text(value) and re.fullmatch(r".*:[0-9]{1,5}", value) is not None,
    # Of the ground node:
    "run": _is_text,
    "claim": lambda value: value is None or type(value) is int,  # written by earlier releases
    "episode": _integer(0, 2**64),
    "settings": _TIMING,
    "applied": _TIMING,
    "weather": {None: _number(-_MAX_MAGNITUDE)},
    "spawning": _is_spawning,
    "actors": [_integer(1, MAX_ACTOR_ID)],
    "without_physics": [_integer(1, MAX_ACTOR_ID)],
    "frozen_lights": _is_flag,
    "controlled": [_is_text],
    # Of the aerial node:
    "paused": _is_flag,
    "wind": _is_flag,
    "had_control": {None: _is_flag},
}
_INVALID = object()


class Reading(NamedTuple):
    """The valid entries of a text, and what is wrong with the rest, if anything."""

    entries: dict[str, Any]
    fault: str = ""


def _valid_part(value: Any, rule: Any) -> Any:
    if isinstance(rule, list) and isinstance(value, list):
        return [item for item in value if rule[0](item)]
    if isinstance(rule, dict) and isinstance(value, dict):
        parts = ((key, _valid_part(item, rule.get(key, rule.get(None)))) for key, item in value.items())
        return {key: part for key, part in parts if part is not _INVALID and _is_text(key)}
    return value if callable(rule) and rule(value) else _INVALID


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _INVALID


def _complete_start(text: str) -> Any:
    """The entries before the last comma of a text that was cut off. A number after it may lack digits."""
    for _ in range(_MAX_CUTS):
        text = text.rpartition(",")[0]
        for end in ("}", "]}", "}}"):
            if (value := _loads(text + end)) is not _INVALID:
                return value
    return {}


def read(text: str) -> Reading | None:
    """Read any text. Return None for a later format, which is left to the release that knows it."""
    stored, fault = _loads(text), ""
    if stored is _INVALID:
        stored, fault = _complete_start(text), "it is not complete JSON"
    if not isinstance(stored, dict):
        return Reading({}, "it holds no JSON object")
    if _integer(FORMAT_VERSION + 1, 1000)(stored.get("version")):
        return None
    entries = _valid_part(stored, _ENTRIES)
    names = dict.fromkeys(["version", "address", *stored])
    if bad := [name for name in names if name not in entries or entries[name] != stored[name]]:
        fault = fault or f"these entries are missing or invalid: {', '.join(bad)[:200]!a}"
    return Reading(entries, fault)
