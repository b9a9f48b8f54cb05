"""Large messages reach a subscriber through rcl itself, and through rclpy where rcl is out of reach."""

import ctypes.util

import numpy as np
import pytest
from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.serialization import serialize_message
from std_msgs.msg import String

from carla_air_ros.ros import rcl_publish
from support.domains import new_domain
from support.ros import Ros


@pytest.mark.parametrize(
    ("library", "has_rcl"),
    [(rclpy_implementation.__file__, True), (ctypes.util.find_library("m"), False), ("no-library.so", False)],
    ids=["rclpy", "without_rcl", "absent"],
)
def test_a_message_arrives_whole_either_way(library, has_rcl):
    rcl = rcl_publish.find_rcl(library)
    assert (rcl is not None) == has_rcl
    text = " ".join(map(str, range(20_000)))
    message = np.frombuffer(serialize_message(String(data=text)), np.uint8)
    ros = Ros(new_domain())
    try:
        publisher = ros.node.create_publisher(String, "/large", 1)
        heard = ros.listen("/large")
        ros.wait(publisher.get_subscription_count)
        assert rcl_publish.publish(publisher, message, rcl)
        assert heard[0].data == text
        ros.node.destroy_publisher(publisher)
        with pytest.raises(InvalidHandle):
            rcl_publish.publish(publisher, message, rcl)
    finally:
        ros.close()
