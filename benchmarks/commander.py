"""Sends commands at 20 Hz, and says how they acted. It prints `ready`, and JSON when its input ends.

commander.py car      answers each tick's status with new pedals: the share that the very next tick shows
commander.py drone    streams upstream's short `VelCmd`: the lowest speed as a share of the commanded one
"""

import json
import select
import sys

import rclpy
from airsim_interfaces.msg import VelCmd
from carla_msgs.msg import CarlaEgoVehicleControl, CarlaEgoVehicleStatus
from nav_msgs.msg import Odometry

CLIMB_M_S = 2.0


def car(node, notes):
    publisher = node.create_publisher(CarlaEgoVehicleControl, "/carla/ego_vehicle/vehicle_control_cmd", 1)
    command = CarlaEgoVehicleControl(hand_brake=True)

    def answer(status):
        notes.append(abs(status.control.throttle - command.throttle) < 1e-6)
        command.throttle = len(notes) % 100 / 1000
        publisher.publish(command)

    node.create_subscription(CarlaEgoVehicleStatus, "/carla/ego_vehicle/vehicle_status", answer, 1)
    return lambda kept: sum(kept) / len(kept)


def drone(node, notes):
    publisher, command = (
        node.create_publisher(VelCmd, "/airsim_node/SimpleFlight/vel_cmd_world_frame", 1),
        VelCmd(),
    )
    command.twist.linear.z = -CLIMB_M_S
    node.create_timer(0.05, lambda: publisher.publish(command))
    topic = "/airsim_node/SimpleFlight/odometry"
    node.create_subscription(Odometry, topic, lambda message: notes.append(message.twist.twist.linear.z), 10)
    return lambda kept: min(kept) / CLIMB_M_S


if __name__ == "__main__":
    rclpy.init()
    node, notes, executor = rclpy.create_node("commander"), [], rclpy.executors.SingleThreadedExecutor()
    summary = {"car": car, "drone": drone}[sys.argv[1]](node, notes)
    executor.add_node(node)
    while len(notes) < 60:
        executor.spin_once()
    print("ready", flush=True)
    while len(notes) < 62 or not select.select([sys.stdin], [], [], 0)[0]:
        executor.spin_once()
    print(f"result {json.dumps(summary(notes[60:]))}")
