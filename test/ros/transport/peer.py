"""A publisher or subscriber of images, in a process of its own. It reports in lines of JSON.

The publisher takes commands on stdin: `match N` waits for N subscribers, `send N` publishes N ticks.
"""

import argparse
import array
import json
import sys
import time

import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from carla_air_ros.ros.fastdds_profile import use_large_shared_memory

TICK_S = 0.05
STAMP = slice(4, 8)  # header.stamp.sec in the serialised image; it carries the tick's number


def report(**facts):
    print(json.dumps(facts), flush=True)


def publish(node, topics, arguments):
    publishers = [node.create_publisher(Image, topic, 10) for topic in topics]
    pixels = array.array("B", bytes(arguments.width * arguments.height * 4))
    image = serialize_message(Image(width=arguments.width, height=arguments.height, data=pixels))
    tick = 0
    report(ready=True)
    for line in sys.stdin:
        command, count = line.split()
        durations_s = [0.0]
        if command == "match":
            while any(publisher.get_subscription_count() < int(count) for publisher in publishers):
                time.sleep(0.02)
        else:
            for _ in range(int(count)):
                tick += 1
                image = image[: STAMP.start] + tick.to_bytes(4, sys.byteorder) + image[STAMP.stop :]
                due = time.monotonic() + TICK_S
                for publisher in publishers:
                    start = time.monotonic()
                    publisher.publish(image)
                    durations_s.append(time.monotonic() - start)
                time.sleep(max(0.0, due - time.monotonic()))
        report(done=command, tick=tick, longest_publish_s=max(durations_s), total_publish_s=sum(durations_s))


def subscribe(node, topics, arguments):
    reliability = ReliabilityPolicy.RELIABLE if arguments.reliable else ReliabilityPolicy.BEST_EFFORT
    qos = QoSProfile(depth=arguments.depth, reliability=reliability)

    def receive(data):
        report(size=len(data), tick=int.from_bytes(data[STAMP], sys.byteorder))

    for topic in topics:
        node.create_subscription(Image, topic, receive, qos, raw=True)
    report(ready=True)
    while not all(node.count_publishers(topic) for topic in topics):
        time.sleep(0.02)
    report(matched=True)
    rclpy.spin(node)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("role", choices=["publish", "subscribe"])
    parser.add_argument("--large", action="store_true", help="call use_large_shared_memory()")
    parser.add_argument("--reliable", action="store_true")
    for name, default in {"cameras": 1, "width": 1280, "height": 720, "depth": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if arguments.large:
        use_large_shared_memory()
    rclpy.init()
    node = rclpy.create_node(arguments.role)
    topics = [f"camera{number}" for number in range(arguments.cameras)]
    (publish if arguments.role == "publish" else subscribe)(node, topics, arguments)


if __name__ == "__main__":
    main()
