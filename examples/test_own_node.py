"""A test of your own node, against a sandbox and a bridge that only this test can see.

Run: scripts/env python -m pytest examples/test_own_node.py
The file conftest.py in this folder loads the fixture.
"""

import math
import runpy
from pathlib import Path

import pytest
import rclpy

# In your own package, this is an ordinary import.
DriveAhead = runpy.run_path(str(Path(__file__).with_name("plain_node.py")))["DriveAhead"]
ODOMETRY = {"type": "sensor.pseudo.odom", "id": "odometry"}
RIG = {"objects": [{"type": "vehicle.tesla.model3", "id": "ego_vehicle", "sensors": [ODOMETRY]}]}


@pytest.fixture
def node(carla_air):
    rclpy.init()  # after carla_air, which sets ROS_DOMAIN_ID
    node = DriveAhead()
    yield node
    node.destroy_node()
    rclpy.shutdown()


@pytest.mark.carla_air(rig=RIG, is_ground_only=True)
def test_the_car_stops_after_5_m(carla_air, node):
    car = carla_air.car()
    start = car.pose.position

    def has_arrived():
        rclpy.spin_once(node, timeout_sec=0.1)
        return node.has_arrived

    assert carla_air.run_until(has_arrived, timeout_s=30.0)
    assert math.dist(start[:2], car.pose.position[:2]) == pytest.approx(5.0, abs=0.7)
