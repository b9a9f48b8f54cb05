"""An ordinary rclpy node, which imports nothing from carla_air_ros. It drives the car 5 m and stops.

Start a bridge, then run: scripts/env python examples/plain_node.py
"""

import math

import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.node import Node

DISTANCE_M, TOP_SPEED_M_S = 5.0, 3.0


class DriveAhead(Node):
    """Answers each odometry message with a speed command."""

    def __init__(self):
        super().__init__("drive_ahead")
        self.start = None
        self.has_arrived = False
        self.commands = self.create_publisher(Twist, "carla/ego_vehicle/cmd_vel", 10)
        self.create_subscription(Odometry, "carla/ego_vehicle/odometry", self.on_odometry, 1)

    def on_odometry(self, odometry):
        here = (odometry.pose.pose.position.x, odometry.pose.pose.position.y)
        self.start = self.start or here
        remaining_m = DISTANCE_M - math.dist(self.start, here)
        command = Twist()
        if remaining_m > 0:
            command.linear.x = min(TOP_SPEED_M_S, 0.5 + remaining_m)
        self.commands.publish(command)
        self.has_arrived = remaining_m <= 0 and abs(odometry.twist.twist.linear.x) < 0.05


if __name__ == "__main__":
    rclpy.init()
    node = DriveAhead()
    while not node.has_arrived:
        rclpy.spin_once(node)
    print("The car has arrived.")
