"""The scene truth of a row, from messages that are made here."""

import pytest
from rclpy.serialization import serialize_message

from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.scene import Scene
from carla_air_ros.tools.record.streams import MARKERS, OBJECTS, Stream, Timing
from support.ros import make

CAMERA = Stream("carla/car/eye/image", "sensor_msgs/msg/Image", "sensors/car/eye", Timing.PROMPT)


def sample(topic, type_name, fields):
    stream = Stream(topic, type_name, topic, Timing.PROMPT)
    return Sample(stream, 7, 0, serialize_message(make(type_name, fields)))


def scene_streams(distortion_model):
    """The camera's optical frame is `map` itself, so it looks along z at a box whose near side is at 10 m."""
    lens = {"header.frame_id": "map", "width": 200, "height": 100, "distortion_model": distortion_model}
    lens |= {"k": [50.0, 0.0, 100.0, 0.0, 50.0, 50.0, 0.0, 0.0, 1.0], "d": [0.25, 0.0, 0.0, 0.0]}
    body = {"id": 31, "pose.position": (0, 0, 10), "shape.dimensions": [4.0, 2.0, 3.0]}
    objects = {"header.frame_id": "map", "objects": [make("derived_object_msgs/msg/Object", body)]}
    marker = make("visualization_msgs/msg/Marker", {"id": 31, "pose.position": (0, 0, 11.5)})
    samples = [
        sample("carla/car/eye/camera_info", "sensor_msgs/msg/CameraInfo", lens),
        sample(OBJECTS, "derived_object_msgs/msg/ObjectArray", objects),
        sample(MARKERS, "visualization_msgs/msg/MarkerArray", {"markers": [marker]}),
    ]
    scene, row = Scene([CAMERA], {}), Row(7, 0, samples)
    scene.take(row)
    return dict(scene.streams_of(row)), scene.new_calibration()["cameras"][CAMERA.name]


def test_a_pinhole_camera_has_2d_boxes():
    streams, _ = scene_streams("plumb_bob")
    (box,) = streams["scene/boxes_2d/car/eye"]["boxes"].rows
    assert box["id"] == 31 and box["box_px"] == pytest.approx((90, 45, 110, 55))


def test_a_fisheye_camera_has_its_calibration_but_no_2d_boxes():
    streams, calibration = scene_streams("equidistant")
    assert "scene/boxes_3d" in streams and "scene/boxes_2d/car/eye" not in streams
    assert (calibration["distortion_model"], calibration["D"]) == ("equidistant", [0.25, 0, 0, 0])
