"""What the bare clients share. Their first argument is the way in which they publish.

The way is `rclpy`, with its fastest public call, or `rcl`, which saves a copy. The cheaper one is the floor.
"""

import os
import signal
import struct
import sys

import numpy as np
import rclpy
from rclpy.serialization import serialize_message
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from carla_air_ros.ros import rcl_publish
from carla_air_ros.ros.buffer_pool import borrow_buffer
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory

EMPTY = serialize_message(Image())


def publish(publisher, seconds, buffer):
    """Publish the bytes, unconverted, as the data of an `Image`."""
    stamp = struct.pack("<iI", *divmod(round(seconds * 1e9), 10**9))
    head = b"".join((EMPTY[:4], stamp, EMPTY[12:-4], struct.pack("<I", len(buffer))))
    if sys.argv[1] == "rclpy":
        return publisher.publish(b"".join((head, buffer)))
    with borrow_buffer(len(head) + len(buffer)) as message:
        message[: len(head)], message[len(head) :] = np.frombuffer(head, "u1"), np.frombuffer(buffer, "u1")
        rcl_publish.publish(publisher, message)


def run(client):
    """Call `client` with a ROS node and the other arguments, until Ctrl+C."""
    use_large_shared_memory()
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    client(rclpy.create_node("floor"), *sys.argv[2:])
