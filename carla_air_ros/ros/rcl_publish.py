"""Hands a packed message to rcl itself. rclpy would copy it once more, and hold the GIL while it is sent."""

import ctypes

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


def find_rcl(library: str) -> ctypes.CDLL | None:
    """rcl's functions as `library` sees them, or None if it hides them, as a static build of rclpy would."""
    try:
        rcl = ctypes.CDLL(library)
        arguments = (ctypes.c_void_p, ctypes.POINTER(SerializedMessage), ctypes.c_void_p)
        rcl.rcl_publish_serialized_message.argtypes = arguments
        rcl.rcutils_reset_error.restype = None
    except (OSError, AttributeError):
        return None
    return rcl


# By way of rclpy's own module, so that this is the very rcl that made the publishers.
RCL = find_rcl(rclpy_implementation.__file__)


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


def _publish_through_rclpy(publisher: Publisher, message: np.ndarray) -> bool:
    try:
        publisher.publish(message.tobytes())
    except rclpy_implementation.RCLError:  # a reliable writer that is full
        return False
    return True
