"""The values of settings.json, read as strictly and as leniently as AirSim reads them."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

from ..options import Refusal


class JsonSection:
    """One object or list of settings.json, and its path for error messages. Wrong types are refused."""

    def __init__(self, value: Any = None, place: str = "", used: set[tuple[int, str]] | None = None) -> None:
        self.place = place
        self._used = set() if used is None else used  # of the whole file: each read key, with its object's id
        self.is_present = isinstance(value, dict | list)  # anything else counts as left out
        self._value = value if self.is_present else {}
        self._keys: dict[str, Any] = value if isinstance(value, dict) else {}

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def refuse(self, cause: str) -> NoReturn:
        raise Refusal(self.place + cause)

    def _typed(self, key: str, default: Any, kind: Any, wanted: str) -> Any:
        value = self._keys.get(key, default)
        self._used.add((id(self._keys), key))
        if not isinstance(value, kind):
            self.refuse(f"{key} must be {wanted}, not {json.dumps(value)[:40]}")
        return value

    def number(self, key: str, default: float, low: float = -1e30, high: float = 1e30) -> float:
        """Read a number from `low` to `high`. As in AirSim, `true` counts as 1."""
        value = self._typed(key, default, int | float, "a number")
        if not low <= value <= high:
            self.refuse(f"{key} must be a number from {low:g} to {high:g}, not {value}")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        return bool(self._typed(key, default, bool, "true or false"))

    def text(self, key: str) -> str:
        return str(self._typed(key, "", str, "text in quotes"))

    def choice(self, key: str, *choices: str, any_case: bool = False) -> str:
        """Read a text that must be one of `choices`. The first choice is the default."""
        given = self.text(key) or choices[0]
        for choice in choices:
            if given == choice or (any_case and given.lower() == choice.lower()):
                return choice
        self.refuse(f"{key} must be one of {', '.join(choices)}, not {given}")

    def check(self, numbers: str = "", flags: str = "", texts: str = "") -> None:
        """Check the types of these keys, which are separated by spaces, without using them now."""
        for key in numbers.split():
            self.number(key, 0)
        for key in flags.split():
            self.flag(key, False)
        for key in texts.split():
            self.text(key)

    def section(self, key: str) -> "JsonSection":
        self._used.add((id(self._keys), key))
        return JsonSection(self._keys.get(key), f"{self.place}{key}: ", self._used)

    def unread_keys(self) -> Iterator[tuple[str, str]]:
        """The place and the name of each key that nothing has read, in the sections that have been read."""
        if not self._keys:
            for item in self.items():
                yield from item.unread_keys()
        for key in self._keys:
            if (id(self._keys), key) not in self._used:
                yield self.place, key
            else:
                yield from self.section(key).unread_keys()

    def entries(self) -> dict[str, "JsonSection"]:
        """The sections in an object, sorted by name."""
        if self._value and not self._keys:
            self.refuse("this must be an object in braces, not a list")
        return {name: self.section(name) for name in sorted(self._keys)}

    def items(self) -> list["JsonSection"]:
        """The sections in a list."""
        if self._keys:
            self.refuse("this must be a list in square brackets, not an object")
        return [
            section
            for section in (JsonSection(item, self.place, self._used) for item in self._value)
            if section.is_present
        ]


def parse(text: str) -> JsonSection:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"AirSim cannot read {word}; leave the key out")

    document = json.loads(text, parse_constant=refuse)
    if not isinstance(document, dict):
        raise Refusal("it must hold a JSON object")
    return JsonSection(document)
