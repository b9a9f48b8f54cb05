"""Sends `cmd_vel` to each of a number of drones at 20 Hz.

It prints `ready` once all drones fly. After a line of input, it sends each drone one distant goal instead.
When its input ends, it prints how far the drones' odometry has moved, and how fast it still is, both at the
least. In between it reads nothing.
"""

import math
import select
import sys
import time

import loads
import rclpy
from floors.fleet_flight import velocity_at
from geometry_msgs.msg import PoseStamped, Twist
from nav_msgs.msg import Odometry

from carla_air_ros.ros.fields import fill

PERIOD_S, FLYING_M_S = 0.05, 1.5


def main(names):
    node, command = rclpy.create_node("pilot", start_parameter_services=False), Twist()
    publishers = [node.create_publisher(Twist, f"/airsim_node/{name}/cmd_vel", 1) for name in names]
    goals = [node.create_publisher(PoseStamped, f"/airsim_node/{name}/goal_pose", 1) for name in names]

    def fly_until(is_done):
        due = time.monotonic()
        while not is_done():
            due = max(due + PERIOD_S, time.monotonic())
            time.sleep(max(0.0, due - time.monotonic()))
            command.linear.x, command.linear.z, command.angular.z = velocity_at(due)
            for publisher in publishers:
                publisher.publish(command)

    def places_in_flight(least_m_s):
        """Each drone's position and speed, once its odometry shows at least this speed."""
        readers = [node.create_subscription(Odometry, f"/airsim_node/{n}/odometry", id, 1) for n in names]
        found = {}

        def has_all():
            for number, reader in enumerate(readers):
                if taken := reader.handle.take_message(Odometry, False):
                    at, linear = taken[0].pose.pose.position, taken[0].twist.twist.linear
                    if (speed_m_s := math.hypot(linear.x, linear.y, linear.z)) >= least_m_s:
                        found[number] = (at.x, at.y, at.z), speed_m_s
            return len(found) == len(names)

        fly_until(has_all)
        for reader in readers:
            node.destroy_subscription(reader)
        return zip(*(found[number] for number in range(len(names))), strict=True)

    starts, _ = places_in_flight(FLYING_M_S)
    print("ready", flush=True)
    fly_until(lambda: select.select([sys.stdin], [], [], 0)[0])
    if sys.stdin.readline():
        publishers.clear()
        time.sleep(4 * PERIOD_S)  # or a late velocity would replace a goal
        for publisher, (x, y, z) in zip(goals, starts, strict=True):
            publisher.publish(fill(PoseStamped(), {"pose": {"position": (x + 1000, y, z + 30)}}))
        sys.stdin.read()
    ends, speeds_m_s = places_in_flight(0.0)
    print(f"result {[min(map(math.dist, starts, ends)), min(speeds_m_s)]}")


if __name__ == "__main__":
    rclpy.init()
    main(list(loads.drones(int(sys.argv[1])).settings["Vehicles"]))
