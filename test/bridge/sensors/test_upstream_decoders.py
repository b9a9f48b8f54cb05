"""ROS's own helpers read each kind of image, and AirSim's lidar. They run where ROS is installed."""

import numpy as np
import pytest

from support.optics import outside_m, pixel_of
from support.ros import pixels
from support.sensor_scene import TYPES, capture, on_ground_or_parked
from support.system import CAR, DRONE, moved

BRIDGE = pytest.importorskip("cv_bridge").CvBridge()
point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")


def test_cv_bridge_decodes_each_image_type_of_airsim(system):
    *images, info = capture(system, f"{DRONE}/nose", *TYPES, "Scene/camera_info")
    decoded = dict(zip(TYPES, map(BRIDGE.imgmsg_to_cv2, images), strict=True))
    for (name, array), image in zip(decoded.items(), images, strict=True):
        expected = ((300, 400), np.float32) if "Depth" in name else ((300, 400, 3), np.uint8)
        assert (array.shape, array.dtype) == expected and np.array_equal(array, pixels(image)), name
    camera, ground = system.tree.of(images[0]), np.array([411.0, 304.0, 0.0])
    depth_m = moved(np.linalg.inv(camera), ground)[2]
    assert decoded["DepthPlanar"][pixel_of(ground, camera, info)] == pytest.approx(depth_m, rel=0.02)


def test_cv_bridge_decodes_each_camera_of_carla(system):
    cameras = ("left", "depth", "instance_segmentation", "normals", "optical_flow")
    for image in capture(system, CAR, *(f"{name}/image" for name in cameras)):
        array = BRIDGE.imgmsg_to_cv2(image)
        assert array.shape[:2] == (150, 200) and np.array_equal(array, pixels(image)), image.header.frame_id


@pytest.mark.parametrize("name", ["world", "local"])
def test_sensor_msgs_py_decodes_airsims_lidar(system, name):
    clouds = system.ros.listen(f"{DRONE}/lidar/{name}")
    system.step_until(lambda: len(clouds) > 1)
    points = point_cloud2.read_points_numpy(clouds[-1], field_names=("x", "y", "z"))
    assert points.shape == (clouds[-1].width, 3)
    in_map = moved(system.tree.of(clouds[-1]), points)
    on_ground_or_parked(system, in_map[outside_m(in_map, system.ego) > 1])
