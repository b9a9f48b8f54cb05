"""Packs messages straight into CDR, ROS 2's wire format, which costs a fraction of building message objects.

A prototype message is laid out once, from its own type's description, so the bytes suit whichever ROS 2 is
installed. Only the fields named as slots, and at most one byte sequence, change from message to message.
"""

import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from carla_air_ros.ros.fields import field_types, fill

_ENCAPSULATION = b"\x00\x01\x00\x00"  # little-endian CDR; alignment counts from after it
_COUNT = struct.Struct("<I")
CODES = {
    **{"boolean": "?", "float": "f", "double": "d", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H"},
    **{"int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"},
}


class _Layout:
    """A message's bytes when it begins at offset `start`, and where the numbers under each slot lie."""

    def __init__(self, message: Any, slots: Sequence[str], blob: str | None = None, start: int = 0) -> None:
        self.data = bytearray()
        self.numbers: dict[str, list[tuple[int, str]]] = {slot: [] for slot in slots}
        self.blob_at = 0
        self._start, self._blob = start, blob
        self._walk(message, "", None)
        if empty := [slot for slot, numbers in self.numbers.items() if not numbers]:
            raise ValueError(f"{type(message).__name__} has no numbers under {empty}")

    def _put(self, code: str, value: Any, slot: str | None = None) -> None:
        self.data += bytes(-(self._start + len(self.data)) % struct.calcsize(code))
        if slot is not None:
            self.numbers[slot].append((len(self.data), code))
        self.data += struct.pack("<" + code, value)

    def _walk(self, message: Any, prefix: str, outer_slot: str | None) -> None:
        for name, (element, shape) in field_types(message.__class__).items():
            path, value = prefix + name, getattr(message, name)
            slot = path if path in self.numbers else outer_slot
            if shape == "sequence":
                self._put("I", len(value))
            if path == self._blob:
                self.blob_at = len(self.data)
            for item in [value] if shape == "one" else value:
                if "/" in element:
                    self._walk(item, path + ".", slot)
                elif element == "string":
                    text = item.encode() + b"\0"
                    self._put("I", len(text))
                    self.data += text
                else:
                    self._put(CODES[element], item, slot)


class Template:
    """A packed message in which only some numbers change.

    `blob` names a sequence of bytes that only single bytes follow, such as an image's data.
    """

    def __init__(self, prototype: Any, slots: Sequence[str], blob: str | None = None) -> None:
        layout = _Layout(prototype, slots, blob)
        data = _ENCAPSULATION + layout.data
        end = len(_ENCAPSULATION) + layout.blob_at if blob else len(data)
        self._head, self._tail = data[:end], data[end:]
        numbers = [number for slot in slots for number in layout.numbers[slot]]
        self._count, self._name = len(numbers), type(prototype).__name__
        # One call packs it all. The bytes between the numbers are further values, after the numbers.
        codes, order, at = "<", [], 0
        self._fixed: list[bytes] = []
        places = sorted((len(_ENCAPSULATION) + start, code, [n]) for n, (start, code) in enumerate(numbers))
        for start, code, index in [*places, (end, "", [])]:
            if start > at:
                codes += f"{start - at}s"
                order.append(self._count + len(self._fixed))
                self._fixed.append(self._head[at:start])
            codes, at = codes + code, start + struct.calcsize(code)
            order += index
        self._pack, self._in_order = struct.Struct(codes).pack, operator.itemgetter(*order)

    def pack(self, values: Sequence[Any]) -> bytes:
        """`values` are the numbers under each slot in turn."""
        if len(values) != self._count:
            raise ValueError(f"this {self._name} takes {self._count} values, not {len(values)}")
        return self._pack(*self._in_order((*values, *self._fixed))) if self._count else self._head

    def pack_with(self, values: Sequence[Any], blob: np.ndarray) -> bytes:
        return b"".join(
            (self.pack(values)[: -_COUNT.size], _COUNT.pack(blob.nbytes), blob.tobytes(), self._tail)
        )

    def size(self, blob_size: int) -> int:
        return len(self._head) + blob_size + len(self._tail)

    def blob_of(self, message: np.ndarray) -> np.ndarray:
        """The blob's place among a message's bytes, for whoever can write straight there."""
        return message[len(self._head) : len(message) - len(self._tail)]

    def pack_around(self, values: Sequence[Any], message: np.ndarray) -> None:
        """Write all of a message's bytes but its blob."""
        start, end = len(self._head), len(message) - len(self._tail)
        message.data[:start] = self.pack(values)
        _COUNT.pack_into(message.data, start - _COUNT.size, end - start)
        message.data[end:] = self._tail


def pack_point_lists(prototypes: Sequence[Any], point_lists: Sequence[np.ndarray]) -> bytes:
    """A message that is one sequence, such as a `MarkerArray`. Each array fills an element's `points`."""
    data = bytearray(_COUNT.pack(len(prototypes)))
    for prototype, points in zip(prototypes, point_lists, strict=True):
        # A point is 24 bytes, so any number of points leaves the same padding as one does.
        layout = _Layout(fill(prototype, {"points": [(0, 0, 0)]}), ("points",), "points", len(data))
        _COUNT.pack_into(layout.data, layout.blob_at - _COUNT.size, len(points))
        start, _ = layout.numbers["points"][0]
        layout.data[start : start + 24] = points.astype("<f8").tobytes()
        data += layout.data
    return _ENCAPSULATION + data


class Element:
    """A packed item of a sequence. Its padding depends on where it begins, so it has a layout per offset."""

    def __init__(self, prototype: Any, slots: Sequence[str] = ()) -> None:
        self._prototype = prototype
        self.slots = slots
        self._layouts: dict[int, tuple[bytes, np.ndarray]] = {}
        self.row_type: np.dtype = np.dtype([])

    def at(self, offset: int) -> tuple[bytes, np.ndarray]:
        """Its bytes, and the index of each byte of its slots among them."""
        if offset % 8 not in self._layouts:
            layout = _Layout(self._prototype, self.slots, start=offset % 8)
            numbers = [number for slot in self.slots for number in layout.numbers[slot]]
            index = [start + byte for start, code in numbers for byte in range(struct.calcsize(code))]
            self._layouts[offset % 8] = bytes(layout.data), np.array(index, np.intp)
            self.row_type = np.dtype(
                [(slot, "<" + found[0][1], (len(found),)) for slot, found in layout.numbers.items()]
            )
        return self._layouts[offset % 8]


class Rows:
    """A packed message that ends in a sequence. Its elements all have the same slots, or none."""

    def __init__(self, container: Any, slots: Sequence[str], elements: Sequence[Element]) -> None:
        self._container = Template(container, slots)
        offset = self._start = len(_Layout(container, slots).data)
        parts, indices = [_COUNT.pack(len(elements))], [np.empty(0, np.intp)]
        for element in elements:
            data, index = element.at(offset)
            parts.append(data)
            indices.append(index + (offset - self._start + _COUNT.size))
            offset += len(data)
        self._body = np.frombuffer(bytearray(b"".join(parts)), np.uint8)
        self._index = np.concatenate(indices)
        varying = [element for element in elements if element.slots]
        self._rows = np.empty(len(varying), varying[0].row_type) if varying else None
        # Copying whole words is four times as fast. Numbers of at least 4 bytes are aligned to them.
        row = varying[0].row_type if varying else np.dtype([])
        size = 4 if all(row[slot].base.itemsize >= 4 for slot in row.names or ()) else 1
        self._words = self._body[: len(self._body) // size * size].view(f"u{size}")
        self._word_index = self._index[::size] // size

    def pack(self, values: Sequence[Any], columns: Sequence[Any]) -> bytes:
        """`values` fill the container's slots. Each column fills an elements' slot: a row each, or one."""
        if self._rows is not None:
            for slot, column in zip(self._rows.dtype.names or (), columns, strict=True):
                self._rows[slot] = column
            self._words[self._word_index] = self._rows.view(self._words.dtype)
        return b"".join((self._container.pack(values)[: -_COUNT.size], self._body.data))

    def unpack(self, data: bytes) -> np.ndarray:
        """The elements' slots, a row each, of a message that is laid out as this one."""
        if self._rows is None:
            raise ValueError("no element has slots")
        body = np.frombuffer(data, np.uint8, offset=len(_ENCAPSULATION) + self._start - _COUNT.size)
        return body[self._index].view(self._rows.dtype)
