"""`publish_packed` must deliver what `publish` does, which lets rclpy serialize the message."""

import contextlib

import pytest
from sensor_msgs.msg import NavSatFix

from carla_air_ros.ros.publisher import LazyPublisher
from support.domains import new_domain
from support.ros import Ros


def fix(n, frame):
    return {  # not in the order of the message's definition
        "altitude": 500 + n,
        "header": {"frame_id": frame, "stamp": (n, 7 * n)},
        "position_covariance": [n + index / 10 for index in range(9)],
        "status": {"service": 2, "status": -1},
        "latitude": 48.1 * n,
    }


def test_packed_messages_equal_built_ones_also_after_a_text_or_a_field_has_changed():
    sent = [fix(1, "a"), fix(2, "a"), fix(3, "longer/frame"), {"longitude": 11.5}, {"altitude": 3.25}]
    with contextlib.closing(Ros(new_domain())) as ros:
        publisher, received = LazyPublisher(ros.node.create_publisher(NavSatFix, "fix", 20)), []
        ros.node.create_subscription(NavSatFix, "fix", lambda message: received.append(str(message)), 20)
        ros.wait(lambda: publisher.has_subscribers)
        for publish in (publisher.publish, publisher.publish_packed):
            for fields in sent:
                publish(fields)
        ros.wait(lambda: len(received) == 10)
        assert received[5:] == received[:5] and len(set(received)) == 5
        with pytest.raises(ValueError, match="sec, nanosec, not 3"):
            publisher.publish_packed({"header": {"stamp": (1, 2, 3)}})
