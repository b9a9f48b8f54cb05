"""Hands a packed message to rcl itself. rclpy would copy it once more, and hold the GIL while it is sent."""

import ctypes

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.publisher import Publisher


class _SerializedMessage(ctypes.Structure):
    """rcl_serialized_message_t. Publishing does not use its allocator."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("length", ctypes.c_size_t),
        ("capacity", ctypes.c_size_t),
        ("allocator", ctypes.c_void_p * 5),
    )


# By way of rclpy's own module, so that this is the very rcl that made the publishers.
_rcl = ctypes.CDLL(rclpy_implementation.__file__)
_publish = _rcl.rcl_publish_serialized_message
_publish.argtypes = (ctypes.c_void_p, ctypes.POINTER(_SerializedMessage), ctypes.c_void_p)


def publish(publisher: Publisher, message: np.ndarray) -> bool:
    """Whether the middleware took these bytes. Raises `InvalidHandle` if the publisher is destroyed."""
    with publisher.handle:  # puts off its destruction by another thread
        serialized = _SerializedMessage(message.ctypes.data, message.nbytes, message.nbytes)
        if _publish(publisher.handle.pointer, serialized, None) == 0:
            return True
    _rcl.rcutils_reset_error()
    return False
