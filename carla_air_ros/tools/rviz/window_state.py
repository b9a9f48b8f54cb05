"""rviz2's `QMainWindow State`. Without it, rviz2 gives the 3D view a third of the window.

The format is that of `QMainWindow::saveState` in Qt 5 and 6.
"""

import struct
from collections.abc import Mapping, Sequence

WIDTH_PX, HEIGHT_PX = 1600, 1000
_COLUMN_PX, _IMAGE_PX, _BARS_PX = 340, 270, 100
_VERSION, _DOCKS, _SEQUENCE, _WIDGET, _TABS = b"\0\0\0\xff\0\0\0\0", b"\xfd", b"\xfc", b"\xfb", b"\xfa"
_LEFT, _TOP, _BOTTOM = 0, 4, 8  # the index of a dock area, and the flags of the two that own the corners
_TOOL_BARS, _TOP_ROW = b"\xfc", 2
_HORIZONTAL, _VERTICAL = b"\x01", b"\x02"


def _integers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}i", *values)


def _extent(size_px: int) -> bytes:
    """An item's position, which Qt computes anew, and its size, least size and largest size."""
    return _integers(0, size_px, 0, 0xFFFFFF)


def _text(text: str) -> bytes:
    return _integers(2 * len(text)) + text.encode("utf-16-be")


def _dock(name: str, size_px: int, is_visible: bool = True) -> bytes:
    return _WIDGET + _text(name) + bytes([is_visible]) + _extent(size_px)


def _tool_bar() -> bytes:
    """One row with one visible bar, which does not float. A bar that the state omits gets no place."""
    return _TOOL_BARS + _integers(1, _TOP_ROW, 1) + _text("Tools") + b"\x01" + _integers(0, -1, 0, 0)


def _items(orientation: bytes, items: Sequence[bytes]) -> bytes:
    return orientation + _integers(len(items)) + b"".join(items)


def window_state(images: Mapping[str, bool], panels: Sequence[str]) -> str:
    """One narrow column: the images, each by its name and whether it is shown, and the panels as tabs."""
    height_px = HEIGHT_PX - _BARS_PX
    tabs = _TABS + _integers(0) + _items(_HORIZONTAL, [_dock(name, _COLUMN_PX) for name in panels])
    column = [
        *(_dock(name, _IMAGE_PX, is_shown) for name, is_shown in images.items()),
        _SEQUENCE + _extent(height_px - _IMAGE_PX * sum(images.values())) + tabs,
    ]
    left = _integers(_LEFT, _COLUMN_PX, height_px) + _SEQUENCE + _items(_VERTICAL, column)
    view_and_corners = _integers(WIDTH_PX - _COLUMN_PX, height_px, _TOP, _TOP, _BOTTOM, _BOTTOM)
    return (_VERSION + _DOCKS + _integers(1) + left + view_and_corners + _tool_bar()).hex()
