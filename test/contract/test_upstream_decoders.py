"""ROS's own helpers read what the bridge publishes. PyPI lacks them, so these run where ROS is installed."""

import numpy as np
import pytest

from support.ros import pixels, points
from support.system import CAR, DRONE


@pytest.mark.parametrize(
    "topic", [f"{CAR}/rgb_front/image", f"{CAR}/depth_front/image", f"{DRONE}/front_center/Scene"]
)
def test_cv_bridge_decodes_the_images(system, topic):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    raw, packed = system.capture(system.ros.listen(topic), system.ros.listen(f"{topic}/compressed"))
    assert np.array_equal(bridge.imgmsg_to_cv2(raw), pixels(raw))
    assert bridge.compressed_imgmsg_to_cv2(packed).shape[:2] == (raw.height, raw.width)


@pytest.mark.parametrize("name", ["lidar", "semantic_lidar", "radar_front"])
def test_sensor_msgs_py_decodes_the_clouds(system, name):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    (cloud,) = system.capture(system.ros.listen(f"{CAR}/{name}"))
    decoded = point_cloud2.read_points(cloud)
    assert len(decoded) > 10
    assert all(np.array_equal(decoded[field.name], points(cloud)[field.name]) for field in cloud.fields)


def test_tf_transformations_reads_the_cars_heading(system):
    transformations = pytest.importorskip("tf_transformations")
    (odometry,) = system.capture(system.ros.listen(f"{CAR}/odometry"))
    q = odometry.pose.pose.orientation
    yaw_rad = transformations.euler_from_quaternion([q.x, q.y, q.z, q.w])[2]
    heading_rad = np.radians(system.start_pose[1])
    assert (np.cos(yaw_rad), np.sin(yaw_rad)) == pytest.approx(
        (np.cos(heading_rad), np.sin(heading_rad)), abs=1e-4
    )
