"""Spawns and destroys a car with sensors, over and over, through hours of simulated time.

`scripts/isolated scripts/env python benchmarks/endurance.py`. It fails on any error, and prints the trends.
"""

import argparse
import json
import math
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
import rclpy
from nav_msgs.msg import Odometry
from sensor_msgs.msg import Image, Imu, PointCloud2
from simulation_interfaces import srv

from carla_air_ros.sandbox import Sandbox

STEP_S = 0.1
LENS = {"spawn_point": {"x": 2, "z": 2}, "image_size_x": 160, "image_size_y": 120}
SENSORS = {
    "rgb/image": (Image, {"type": "sensor.camera.rgb", "id": "rgb", **LENS}),
    "lidar": (PointCloud2, {"type": "sensor.lidar.ray_cast", "id": "lidar", "spawn_point": {"z": 2.4}}),
    "imu": (Imu, {"type": "sensor.other.imu", "id": "imu"}),
    "odometry": (Odometry, {"type": "sensor.pseudo.odom", "id": "odometry"}),
}
CAR = json.dumps(
    {"type": "vehicle.audi.tt", "id": "guest", "sensors": [spec for _, spec in SENSORS.values()]}
)

# The unpaced clock outruns the drone, and on a busy machine the sensors too. Both are warned of.
EXPECTED = ("INFO", "InMemoryMap", "twists", "Samples were dropped")


class Client:
    """A plain ROS node that spawns a car, reads its sensors, and deletes it."""

    def __init__(self):
        self.node, self.heard, self.now_s = rclpy.create_node("endurance"), set(), 0.0
        self._executor = rclpy.executors.SingleThreadedExecutor()
        self._executor.add_node(self.node)
        topics = {f"carla/guest/{name}": kind for name, (kind, _) in SENSORS.items()}
        for topic, kind in topics.items():
            self.node.create_subscription(
                kind, topic, lambda _, topic=topic: self.heard.add(topic), 1, raw=True
            )
        self.node.create_subscription(Odometry, "airsim_node/SimpleFlight/odometry", self._note_time, 1)
        self._spawn = self.node.create_client(srv.SpawnEntity, "spawn_entity")
        self._delete = self.node.create_client(srv.DeleteEntity, "delete_entity")

    def _note_time(self, odometry):
        self.now_s = odometry.header.stamp.sec + odometry.header.stamp.nanosec / 1e9

    def wait(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline:
                raise SystemExit("the bridge has stopped answering")
            self._executor.spin_once(0.1)

    def _call(self, client, request):
        self.wait(client.service_is_ready)
        answer = client.call_async(request)
        self.wait(answer.done)
        if answer.result().result.result != 1:
            raise SystemExit(answer.result().result.error_message)

    def cycle(self, until_s):
        """The car lives until a time, and at least until each of its sensors has been heard."""
        request = srv.SpawnEntity.Request(resource_string=CAR)
        request.initial_pose.pose.position.x, request.initial_pose.pose.position.z = 400.0, 0.2
        self._call(self._spawn, request)
        self.heard.clear()
        self.wait(lambda: len(self.heard) == len(SENSORS) and self.now_s >= until_s)
        self._call(self._delete, srv.DeleteEntity.Request(entity="guest"))
        deleted_s = self.now_s
        self.wait(lambda: self.now_s > deleted_s + 3 * STEP_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--hours", type=float, default=3.0, help="of simulated time (3)")
    options = parser.parse_args()
    rclpy.init()
    client, usage = Client(), []
    with Sandbox(options=["--repeat-frames"]) as sandbox, tempfile.TemporaryFile("a+") as log:
        values = {
            "port": sandbox.carla_port,
            "host_port": sandbox.airsim_port,
            "objects_definition_file": "empty",
        }
        values |= {"real_time_factor": 0, "fixed_delta_seconds": STEP_S, "traffic_vehicles": 2}
        command = [sys.executable, "-m", "carla_air_ros", "bridge", "--ros-args"]
        command += [word for name, value in values.items() for word in ("-p", f"{name}:={value}")]
        bridge = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        try:
            for cycle in range(1, options.cycles + 1):
                client.cycle(3600 * options.hours * cycle / options.cycles)
                usage.append((bridge.memory_info().rss / 1e6, bridge.num_threads(), bridge.num_fds()))
                if cycle % math.ceil(options.cycles / 10) == 0:
                    print(f"{cycle} cycles, {client.now_s / 3600:.2f} h: {usage[-1][0]:.1f} MB", flush=True)
        finally:
            bridge.send_signal(signal.SIGINT)
            code = bridge.wait(60)
            log.seek(0)
            trouble = [line for line in log if not any(words in line for words in EXPECTED)]
            print(*trouble, sep="", end="")
    print("\n| of the bridge | from the second tenth to the last |\n|---|---|")
    tenths = [np.percentile(part, 25, axis=0) for part in np.array_split(np.array(usage), 10)]
    for name, digits, change in zip(
        ("memory, MB", "threads", "open files"), (1, 0, 0), tenths[-1] - tenths[1], strict=True
    ):
        print(f"| {name} | {change:+.{digits}f} |")
    sys.exit(code or bool(trouble))


if __name__ == "__main__":
    main()
