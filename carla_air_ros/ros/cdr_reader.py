"""Reads a large serialized message piece by piece. rclpy decodes a whole message at once, with the GIL."""

import functools
import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros.ros.cdr import CODES
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, bad_bytes, bad_number, field_types, find_type

_START = 4  # alignment counts from after the encapsulation header


def check_array(numbers: np.ndarray, name: str) -> None:
    """As `check_numbers`, for an array."""
    if (bad := numbers[~(np.abs(numbers) <= MAX_MAGNITUDE)]).size:
        raise bad_number(name, bad[0])


@functools.cache
def _as_row(element: str) -> tuple[str, int] | None:
    """The code and the count of a type's numbers, if it has only numbers of one kind, as a Point has."""
    if "/" not in element:
        return (CODES[element], 1) if element in CODES else None
    kinds = list(field_types(find_type(element)).values())
    (first, shape), is_uniform = kinds[0], len(set(kinds)) == 1
    return (CODES[first], len(kinds)) if is_uniform and first in CODES and shape == "one" else None


class Rows(NamedTuple):
    """Rows of sequences. `starts` and `counts` have a column for each sequence; a start indexes `doubles`."""

    doubles: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    seconds: np.ndarray

    def items(self, column: int, width: int) -> np.ndarray:
        """The items of one sequence of all rows, with one item in each row of the result."""
        counts = self.counts[:, column]
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        firsts = np.repeat(self.starts[:, column], counts) + width * within
        return self.doubles[firsts[:, None] + np.arange(width)]


class CdrReader:
    """A position in a serialized message. As a context manager, it turns malformed bytes into `BadInput`."""

    def __init__(self, data: bytes, type_name: str) -> None:
        self._data, self._type_name, self.position = data, type_name, _START
        self._order = "<" if data[1:2] == b"\x01" else ">"
        self._count = struct.Struct(self._order + "I").unpack_from

    def __enter__(self) -> "CdrReader":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, struct.error | ValueError | IndexError) or (
            error is None and self.position > len(self._data)
        ):
            raise bad_bytes(self._type_name) from None

    def _advance(self, alignment: int, size: int) -> int:
        start = self.position + (_START - self.position) % alignment
        self.position = start + size
        return start

    def count(self, items: str = "", most: int = 2**32) -> int:
        """The length of the sequence that follows."""
        (count,) = self._count(self._data, self._advance(4, 4))
        if count > most:
            raise BadInput(f"it has {count} {items}, and the limit is {most}")
        return count

    def unpack(self, codes: str, alignment: int = 4) -> tuple[Any, ...]:
        """The numbers that follow, by the codes of `struct`. They are not checked."""
        codes = self._order + codes
        return struct.unpack_from(codes, self._data, self._advance(alignment, struct.calcsize(codes)))

    def text(self) -> str:
        start = self._advance(1, self.count())
        return self._data[start : self.position - 1].decode()

    def rows(self, count: int, widths: tuple[int, ...]) -> Rows:
        """Read rows that each have sequences of items of `widths` float64, and then a Duration."""
        body = memoryview(self._data)[_START:]
        words = np.frombuffer(body, self._order + "u4", len(body) // 4).astype(np.uint32)
        word, at = words.data, (self.position - _START) // 4
        found: list[int] = []
        for _ in range(count):  # calls and slices here would double the time
            for width in widths:
                items = word[at]
                at += 1 + (items and (at + 1) % 2)
                found += (at // 2, items)
                at += 2 * width * items
            found += (at, 0)
            at += 2
        self.position = _START + 4 * at
        table = np.array(found, np.int64).reshape(count, len(widths) + 1, 2)
        ends = table[:, -1, 0]
        doubles = np.frombuffer(body, self._order + "d", len(body) // 8)
        seconds = words[ends].view(np.int32) + words[ends + 1] / 1e9
        return Rows(doubles, table[:, :-1, 0], table[:, :-1, 1], seconds)

    def message(self, message_type: Any, path: str = "") -> Any:
        """A message, with its numbers checked. A sequence of numbers, points or colours is an array."""
        fields = {}
        for name, (element, shape) in field_types(message_type).items():
            if shape == "one":
                fields[name] = self._value(element, path + name)
            elif shape == "sequence" and (row := _as_row(element)):
                fields[name] = self._array(*row, path + name)
            else:
                raise TypeError(f"{path}{name} is not a single value, nor a sequence of plain numbers")
        return SimpleNamespace(**fields)

    def _value(self, element: str, path: str) -> Any:
        if "/" in element:
            return self.message(find_type(element), path + ".")
        if element == "string":
            return self.text()
        size = struct.calcsize(code := self._order + CODES[element])
        (value,) = struct.unpack_from(code, self._data, self._advance(size, size))
        if isinstance(value, float) and not abs(value) <= MAX_MAGNITUDE:
            raise bad_number(path, value)
        return value

    def _array(self, code: str, width: int, path: str) -> np.ndarray:
        count, kind = self.count() * width, np.dtype(self._order + code)
        start = self._advance(kind.itemsize, kind.itemsize * count) if count else 0
        numbers = np.frombuffer(self._data, kind, count, start)
        if count and kind.kind == "f":
            check_array(numbers, f"a number in {path}")
        return numbers.reshape(-1, width)


def plain_decoder(type_name: str) -> Callable[[bytes], Any]:
    """A replacement for `decode_message` that builds no message objects, for the commands of every tick."""

    def decode(data: bytes) -> Any:
        with CdrReader(data, type_name.rpartition("/")[2]) as reader:
            return reader.message(find_type(type_name))

    return decode
