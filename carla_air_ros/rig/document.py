"""Reads a JSON document, so that every error names the file and the place."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any, NoReturn

from carla_air_ros.errors import ConfigError

MAX_FILE_BYTES = 4_000_000


class Section:
    """One JSON object. `place` says where in which file it is, for error messages."""

    def __init__(self, value: Any, place: str) -> None:
        self.place = place
        if not isinstance(value, dict):
            self.refuse(f"expected an object in braces, found {json.dumps(value)[:40]}")
        self.values: dict[str, Any] = value

    def refuse(self, cause: str) -> NoReturn:
        raise ConfigError(f"{self.place}: {cause}")

    def number(self, key: str, default: float = 0.0) -> float:
        """A finite number, in quotes or not."""
        if key not in self.values:
            return default
        value = self.values[key]
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(str(value))):
                return number
        self.refuse(f"'{key}' is {json.dumps(value, ensure_ascii=False)[:40]}, which is not a number")

    def flag(self, key: str, default: bool) -> bool:
        return str(self.values.get(key, default)).lower() in ("true", "1")

    def section(self, key: str) -> "Section":
        value = self.values.get(key)
        return Section({} if value is None else value, f"{self.place}, {key}")

    def sections(self, key: str) -> list["Section"]:
        """The objects in a list."""
        items = self.values.get(key)
        if not isinstance(items, list | None):
            self.refuse(f"'{key}' must be a list in square brackets")
        return [Section(item, f"{self.place}, {key}[{index}]") for index, item in enumerate(items or [])]


class ServerSection(Section):
    """A section of AirSim's settings, read as leniently as AirSim does: any non-object counts as empty."""

    def __init__(self, value: Any, place: str) -> None:
        super().__init__(value if isinstance(value, dict) else {}, place)
        self.is_present = isinstance(value, dict | list)

    def number(self, key: str, default: float = 0.0) -> float:
        value = self.values.get(key)
        return float(value) if isinstance(value, bool) else super().number(key, default)

    def text(self, key: str) -> str:
        return str(self.values.get(key, ""))

    def section(self, key: str) -> "ServerSection":
        return ServerSection(self.values.get(key), f"{self.place}, {key}")

    def entries(self) -> dict[str, "ServerSection"]:
        """Its sections, sorted by name as AirSim keeps them."""
        return {name: self.section(name) for name in sorted(self.values)}

    def items(self, key: str) -> list["ServerSection"]:
        """The objects in a list."""
        listed = self.values.get(key)
        items = enumerate(listed if isinstance(listed, list) else [])
        sections = (ServerSection(item, f"{self.place}, {key}[{index}]") for index, item in items)
        return [section for section in sections if section.is_present]


def parse(data: bytes, source: str, allows_repeats: bool = False) -> Section:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if values.setdefault(key, value) != value and value == value:
                raise ConfigError(f"{source}: one object gives '{key}' two different values")
        return values

    try:
        return Section(
            json.loads(data, object_pairs_hook=dict if allows_repeats else without_repeats), source
        )
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg} "
            "(JSON allows no comments, and no comma before a closing bracket)"
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{source}: not in an encoding of JSON; save it as UTF-8") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{source}: not valid JSON: {error}") from None


def read(path: Path) -> Section:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 1_000_000} MB")
    return parse(data, str(path))
