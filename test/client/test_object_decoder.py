"""The quick decoder of ObjectArray, against rclpy's own serializer."""

import numpy as np
from derived_object_msgs.msg import Object, ObjectArray
from rclpy.serialization import serialize_message

from carla_air_ros.client import ObjectDecoder


def test_the_decoder_agrees_with_rclpy_for_any_number_of_objects():
    decoder = ObjectDecoder()
    for count, frame in ((3, "map"), (0, "map"), (2, "a_world")):
        message = ObjectArray(objects=[Object(id=7 + n, classification=4 + n) for n in range(count)])
        message.header.frame_id, message.header.stamp.sec = frame, 5
        for n, item in enumerate(message.objects):
            item.header.frame_id, item.shape.dimensions = frame, [1.0, 2.0 + n, 3.0]
            item.pose.position.y, item.twist.linear.x, item.twist.angular.z = 1.5 * n, -2.0 * n, 0.25 * n
        objects, numbers = decoder.decode(serialize_message(message)), np.arange(count)
        assert (objects.stamp_ns, objects.frame_id) == (5 * 10**9, frame)
        found = (objects.ids, objects.classes, objects.sizes[:, 1], objects.positions[:, 1])
        assert np.array_equal(found, [7 + numbers, 4 + numbers, 2 + numbers, 1.5 * numbers])
        assert np.array_equal(objects.velocities[:, 0], -8 * objects.angular_velocities[:, 2])
        assert np.array_equal(objects.velocities[:, 0], -2 * numbers) and objects.yaws_rad.shape == (count,)
