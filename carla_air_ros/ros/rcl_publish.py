"""Hands a large message to rcl itself. rclpy would copy it once more, and hold the GIL while it is sent."""

import ctypes
import importlib.metadata
from typing import Any

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.publisher import Publisher


class SerializedMessage(ctypes.Structure):
    """rcl's struct `rcl_serialized_message_t`. Publishing does not use its allocator."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("length", ctypes.c_size_t),
        ("capacity", ctypes.c_size_t),
        ("allocator", ctypes.c_void_p * 5),
    )


class _Array(ctypes.Structure):
    """A string or a sequence in the C form of a message."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("capacity", ctypes.c_size_t))


class NativeImage(ctypes.Structure):
    """The C struct of `sensor_msgs/Image`. It points to its pixels, so they need no copy into a message."""

    _fields_ = (
        *(("sec", ctypes.c_int32), ("nanosec", ctypes.c_uint32), ("frame_id", _Array)),
        *(("height", ctypes.c_uint32), ("width", ctypes.c_uint32), ("encoding", _Array)),
        *(("is_bigendian", ctypes.c_uint8), ("step", ctypes.c_uint32), ("data", _Array)),
    )

    @classmethod
    def like(cls, image: Any) -> "NativeImage":
        frame_id, encoding = (
            _Array(text, len(text), len(text) + 1)
            for text in (image.header.frame_id.encode(), image.encoding.encode())
        )
        return cls(0, 0, frame_id, image.height, image.width, encoding, 0, image.step)


def find_rcl(library: str) -> ctypes.CDLL | None:
    """rcl's functions as `library` sees them, or None if it hides them, as a static build of rclpy would."""
    try:
        rcl = ctypes.CDLL(library)
        arguments = (ctypes.c_void_p, ctypes.POINTER(SerializedMessage), ctypes.c_void_p)
        rcl.rcl_publish_serialized_message.argtypes = arguments
        rcl.rcl_publish.argtypes = (ctypes.c_void_p, ctypes.POINTER(NativeImage), ctypes.c_void_p)
        rcl.rcutils_reset_error.restype = None
    except (OSError, AttributeError):
        return None
    return rcl


# By way of rclpy's own module, so that this is the very rcl that made the publishers.
RCL = find_rcl(rclpy_implementation.__file__)
# The layout of `NativeImage` is that of Humble to Kilted, which has rclpy 9. A later release may change it.
CAN_PUBLISH_NATIVE_IMAGES = (
    RCL is not None
    and hasattr(rclpy_implementation.Publisher, "pointer")
    and int(importlib.metadata.version("rclpy").split(".")[0]) <= 9
)


def publish(publisher: Publisher, message: np.ndarray, rcl: ctypes.CDLL | None = RCL) -> bool:
    """Whether the middleware took these bytes. Raises `InvalidHandle` if the publisher is destroyed."""
    # Neither rcl's symbols nor the handle's address are rclpy's public interface.
    if rcl is None or not hasattr(type(publisher.handle), "pointer"):
        return _publish_through_rclpy(publisher, message)
    with publisher.handle:  # puts off its destruction by another thread
        serialized = SerializedMessage(message.ctypes.data, message.nbytes, message.nbytes)
        if rcl.rcl_publish_serialized_message(publisher.handle.pointer, serialized, None) == 0:
            return True
    rcl.rcutils_reset_error()
    return False


def publish_image(
    publisher: Publisher, image: NativeImage, stamp: tuple[int, int], pixels: np.ndarray
) -> bool:
    """As `publish`, for pixels where they lie. It needs `CAN_PUBLISH_NATIVE_IMAGES`."""
    assert RCL is not None
    image.sec, image.nanosec = stamp
    pixels = np.ascontiguousarray(pixels)
    image.data = _Array(pixels.ctypes.data, pixels.nbytes, pixels.nbytes)
    with publisher.handle:
        if RCL.rcl_publish(publisher.handle.pointer, image, None) == 0:
            return True
    RCL.rcutils_reset_error()
    return False


def _publish_through_rclpy(publisher: Publisher, message: np.ndarray) -> bool:
    try:
        publisher.publish(message.tobytes())
    except rclpy_implementation.RCLError:  # a reliable writer that is full
        return False
    return True
