"""The floor: a bare client that ticks, and publishes each sensor's buffer once, unconverted.

floor.py WAY ground PORT RIG TICKS_PER_S     CARLA's sensors of a rig
floor.py WAY aerial PORT                     the colour images of AirSim's `front_center`

The way is `rclpy`, its public and fastest, or `rcl`, the bridge's own, which saves a copy.
"""

import os
import queue
import signal
import socket
import struct
import sys
import time

import carla
import msgpack
import numpy as np
import rclpy
from rclpy.serialization import serialize_message
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from carla_air_ros.ground.client import convert
from carla_air_ros.rig import objects
from carla_air_ros.ros import rcl_publish
from carla_air_ros.ros.buffer_pool import borrow_buffer
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory

EMPTY = serialize_message(Image())
EVENTS = ("dvs", "collision", "lane_invasion")


def publish(publisher, seconds, buffer):
    stamp = struct.pack("<iI", *divmod(round(seconds * 1e9), 10**9))
    head = b"".join((EMPTY[:4], stamp, EMPTY[12:-4], struct.pack("<I", len(buffer))))
    if sys.argv[1] == "rclpy":
        return publisher.publish(b"".join((head, buffer)))
    with borrow_buffer(len(head) + len(buffer)) as message:
        message[: len(head)], message[len(head) :] = np.frombuffer(head, "u1"), np.frombuffer(buffer, "u1")
        rcl_publish.publish(publisher, message)


def ground(node, port, rig, ticks_per_s):
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(30.0)
    world, samples, periodic, actors = client.get_world(), queue.SimpleQueue(), 0, []
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    car = next(spec for spec in objects.load(rig).objects if spec.children)
    for spec in (car, *(child for child in car.children if "pseudo" not in child.type_id)):
        blueprint = world.get_blueprint_library().find(spec.type_id)
        for key, text in {"role_name": spec.name, **spec.attributes}.items():
            blueprint.set_attribute(key, text)
        place = convert.to_transform(spec.pose) if spec.pose else carla.Transform()
        actors.append(world.spawn_actor(blueprint, place, actors[0] if actors else None))
        if spec is not car:
            publisher = node.create_publisher(Image, f"/carla/{car.name}/{spec.name}", 10)
            is_periodic = not spec.type_id.endswith(EVENTS)
            actors[-1].listen(lambda data, p=publisher, counts=is_periodic: samples.put((p, counts, data)))
            periodic += is_periodic
    time.sleep(0.5)  # for the streams to open
    due = time.monotonic()
    while True:
        due = max(due + 1 / float(ticks_per_s), time.monotonic() - 0.25)
        time.sleep(max(0.0, due - time.monotonic()))
        client.apply_batch([], True)  # a tick; `world.tick()` would spin while the server works
        owed = periodic
        while owed:
            publisher, counts, data = samples.get()
            publish(publisher, data.timestamp, getattr(data, "raw_data", bytes(28)))
            owed -= counts


def aerial(node, port):
    publisher = node.create_publisher(Image, "/airsim_node/SimpleFlight/front_center/Scene", 1)
    request = {"camera_name": "front_center", "image_type": 0, "pixels_as_float": False, "compress": False}
    call = msgpack.packb([0, 1, "simGetImages", [[request], "", False]])
    server, unpacker = socket.create_connection(("127.0.0.1", int(port))), msgpack.Unpacker()
    server.sendall(call)
    while not list(unpacker):
        unpacker.feed(server.recv(1 << 20))
    reply = memoryview(bytearray(unpacker.tell()))  # every reply is as long as the first
    while True:
        server.sendall(call)
        server.recv_into(reply, 0, socket.MSG_WAITALL)
        publish(publisher, 0.0, reply)


if __name__ == "__main__":
    use_large_shared_memory()
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    {"ground": ground, "aerial": aerial}[sys.argv[2]](rclpy.create_node("floor"), *sys.argv[3:])
