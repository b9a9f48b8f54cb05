"""The fast ways to publish must deliver what `publish` does, which lets rclpy serialize the message."""

import contextlib

import numpy as np
import pytest
from sensor_msgs.msg import Image, NavSatFix

from carla_air_ros.ros import rcl_publish
from carla_air_ros.ros.fields import fill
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


@pytest.mark.parametrize("is_native", [True, False])
def test_pixels_arrive_whole_with_and_without_a_copy(is_native, monkeypatch):
    assert rcl_publish.CAN_PUBLISH_NATIVE_IMAGES
    monkeypatch.setattr(rcl_publish, "CAN_PUBLISH_NATIVE_IMAGES", is_native)
    fixed = {"header": {"frame_id": "car/eye"}, "height": 150, "width": 200, "encoding": "rgb8", "step": 600}
    bytes_ = np.random.default_rng(3).integers(256, size=180_000, dtype=np.uint8)
    with contextlib.closing(Ros(new_domain())) as ros:
        publisher = LazyPublisher(ros.node.create_publisher(Image, "image", 5))
        publisher.with_template(fixed, ("header.stamp",), "data")
        heard = ros.listen("/image")
        ros.wait(lambda: publisher.has_subscribers)
        for index, pixels in enumerate((bytes_[:90_000], bytes_[::2])):
            publisher.publish_pixels((index, 7), pixels)
            expected = fill(Image(data=pixels.tobytes()), fixed)
            expected.header.stamp.sec, expected.header.stamp.nanosec = index, 7
            assert heard[index] == expected
        ros.node.destroy_publisher(publisher.ros_publisher)
        publisher.publish_pixels((2, 7), bytes_[:90_000])
        assert (publisher.sent, publisher.has_subscribers) == (2, False)
