"""The benchmarks' subscriber: reads every topic that matches a pattern, and notes when each message came.

It prints `ready` once data flows, and `result` with its notes as JSON when its input ends.
"""

import json
import re
import select
import struct
import sys
import time

import rclpy
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import DurabilityPolicy

from carla_air_ros.allocator import keep_freed_memory
from carla_air_ros.ros.fields import find_type

DEPTH = 10


def subscribe(node, pattern, known):
    for topic, (type_name, *_) in node.get_topic_names_and_types():
        sources = node.get_publishers_info_by_topic(topic) if topic not in known else []
        is_stream = sources and sources[0].qos_profile.durability != DurabilityPolicy.TRANSIENT_LOCAL
        if is_stream and re.fullmatch(pattern, topic) and (kind := find_type(type_name)):
            is_stamped = topic == "/clock" or next(iter(kind.get_fields_and_field_types())) == "header"
            known[topic] = (
                node.create_subscription(kind, topic, lambda _: None, DEPTH, raw=True),
                is_stamped,
                [],
            )


def main(pattern):
    keep_freed_memory()  # or page faults would triple its cost in some runs
    rclpy.init()
    node, known = rclpy.create_node("reader", start_parameter_services=False), {}
    quiet_since, is_ready = time.monotonic(), False
    # A plain wait set: an executor would add more delay than the bridge has.
    waiting = rclpy_implementation.WaitSet(1000, 0, 0, 0, 0, 0, node.context.handle)
    while not select.select([sys.stdin], [], [], 0)[0]:
        if not is_ready:
            count = len(known)
            subscribe(node, pattern, known)
            if len(known) > count or not known:
                quiet_since = time.monotonic()
            if is_ready := time.monotonic() > quiet_since + 1.0 and any(
                notes for *_, notes in known.values()
            ):
                print("ready", flush=True)
        if not known:
            time.sleep(0.05)
            continue
        waiting.clear_entities()
        for subscription, _, _ in known.values():
            waiting.add_subscription(subscription.handle)
        waiting.wait(50_000_000)
        ready = set(waiting.get_ready_entities("subscription"))
        for subscription, is_stamped, notes in known.values():
            if subscription.handle.pointer in ready and (
                taken := subscription.handle.take_message(subscription.msg_type, True)
            ):
                seconds, nanoseconds = struct.unpack_from("<iI", taken[0], 4) if is_stamped else (0, 0)
                notes.append((seconds * 1000 + round(nanoseconds / 1e6), time.monotonic()))
    print(f"result {json.dumps({topic: found for topic, (_, *found) in known.items()})}")


if __name__ == "__main__":
    main(sys.argv[1])
