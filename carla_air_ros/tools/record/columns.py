"""Messages as named arrays."""

import array
import struct
from typing import Any, NamedTuple
from urllib.parse import quote

import cv2
import numpy as np

from carla_air_ros.client import cloud_array
from carla_air_ros.ros.fields import field_types
from carla_air_ros.tools.record.streams import Stream, Timing

_TO_RGB = {"bgra8": cv2.COLOR_BGRA2RGB, "bgr8": cv2.COLOR_BGR2RGB}
_TO_BGR = {"bgra8": cv2.COLOR_BGRA2BGR, "rgb8": cv2.COLOR_RGB2BGR}
_VECTORS = ("geometry_msgs/Vector3", "geometry_msgs/Point", "geometry_msgs/Quaternion")


class Ragged(NamedTuple):
    """A column whose length differs from sample to sample."""

    rows: np.ndarray


def _after_text(raw: bytes, at: int) -> tuple[str, int]:
    (length,) = struct.unpack_from("<I", raw, at)
    return raw[at + 4 : at + 3 + length].decode(), at + 4 + length


def _header_end(raw: bytes) -> int:
    """Where the field after a serialized message's header begins, if it is aligned to four bytes."""
    return -(-_after_text(raw, 12)[1] // 4) * 4


def frame_of(raw: bytes) -> str:
    """The frame in a serialized message's header."""
    return _after_text(raw, 12)[0]


def image_view(raw: bytes) -> tuple[str, np.ndarray]:
    """The encoding of a serialized Image, and its pixels in place. rclpy would copy them several times."""
    at = _header_end(raw)
    height, width = struct.unpack_from("<II", raw, at)
    encoding, at = _after_text(raw, at + 8)
    at = -(-(at + 1) // 4) * 4
    row_bytes = struct.unpack_from("<I", raw, at)[0]
    data = np.frombuffer(raw, np.uint8, height * row_bytes, at + 8)
    pixels = data.view("<f4" if encoding.startswith("32F") else "u1").reshape(height, width, -1)
    return encoding, pixels[..., 0] if pixels.shape[2] == 1 else pixels


def pixels_of(raw: bytes, as_bgr: bool = False) -> np.ndarray:
    """The pixels of a serialized Image, as RGB or floats. OpenCV's encoders take BGR."""
    encoding, pixels = image_view(raw)
    conversion = (_TO_BGR if as_bgr else _TO_RGB).get(encoding)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def compressed_image(image: bytes, description: str, file: np.ndarray) -> bytes:
    """A serialized CompressedImage with the header of a serialized Image."""
    text = f"{description}\0".encode()
    padding = bytes(-len(text) % 4)
    head = image[: _header_end(image)] + struct.pack("<I", len(text)) + text + padding
    return b"".join((head, struct.pack("<I", len(file)), file.data))


def file_in(raw: bytes) -> np.ndarray:
    """The JPEG or PNG file in a serialized CompressedImage."""
    at = -(-_after_text(raw, _header_end(raw))[1] // 4) * 4
    return np.frombuffer(raw, np.uint8, struct.unpack_from("<I", raw, at)[0], at + 4)


def _flatten(message: Any, path: tuple[str, ...], columns: dict[str, Any]) -> None:
    for name, (element, _) in field_types(message.__class__).items():
        if name == "header" or "covariance" in name:
            continue
        value, own = getattr(message, name), path if path[-1:] == (name,) else (*path, name)
        if element in _VECTORS:
            columns["_".join(own)] = [getattr(value, axis) for axis in field_types(value.__class__)]
        elif "/" in element:
            _flatten(value, own, columns)
        else:
            columns["_".join(own)] = Ragged(np.asarray(value)) if isinstance(value, array.array) else value


def columns_of(stream: Stream, raw: bytes) -> dict[str, Any]:
    """The columns of any message but an image."""
    message = stream.decode(raw)
    if stream.kind == "PointCloud2":
        return {"points": Ragged(cloud_array(message))}
    if stream.kind == "JointState":  # the user's names must not nest, or pass for one of our columns
        pairs = zip(message.name, message.position, strict=False)
        return {f"{quote(name, safe='')}_value": value for name, value in pairs}
    columns: dict[str, Any] = {}
    _flatten(message, (), columns)
    if stream.timing is Timing.COMMAND and hasattr(message, "header"):
        columns["frame_id"] = message.header.frame_id
    return columns
