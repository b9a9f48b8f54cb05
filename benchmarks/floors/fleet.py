"""The bare client for flying drones: it ticks, publishes the clock, TF and odometry, and renews each move.

At each tick it makes three calls for each drone, in one write. One gives the visible drone's pose, one gives
the twist, and one is the move, which changes at every tick. It reads no ROS commands, checks no reply and
converts no axes. While someone reads the drones' sensors, it also fetches and publishes their samples.
"""

import json
import queue
import socket
import struct
import sys
import time
from math import degrees
from operator import itemgetter

import carla
import msgpack
import numpy as np
from fleet_flight import velocity_at
from nav_msgs.msg import Odometry
from publishing import publish, run
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from tf2_msgs.msg import TFMessage

from carla_air_ros.ros import rcl_publish

SENSORS = {  # each topic's call, without the drone's name
    "environment": ("simGetGroundTruthEnvironment",),
    "altimeter/barometer": ("getBarometerData", ""),
    "magnetometer/magnetometer": ("getMagnetometerData", ""),
    "gps/gps": ("getGpsData", ""),
}
COPIES = ("odom_local_ned", "global_gps")  # these need no call of their own
CDR, STAMP, POSE = b"\0\1\0\0", struct.Struct("<iI"), struct.Struct("<7d")
COVARIANCE, TWIST = bytes(288), struct.Struct("<6d288x")
XYZ, XYZW = itemgetter("x_val", "y_val", "z_val"), itemgetter("x_val", "y_val", "z_val", "w_val")
NOT_AWAITED = 2**31  # the id of every move


def send(publisher, *parts):
    if sys.argv[1] == "rclpy":
        return publisher.publish(b"".join(parts))
    rcl_publish.publish(publisher, np.frombuffer(b"".join(parts), "u1"))


class AirSim:
    """A connection to AirSim that makes many calls in one round trip."""

    def __init__(self, port):
        self.socket, self.unpacker = socket.create_connection(("127.0.0.1", port)), msgpack.Unpacker()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def results(self, requests, count):
        """Send packed requests, and wait for those whose ids are below `count`."""
        self.socket.sendall(requests)
        results = {}
        while len(results) < count:
            self.unpacker.feed(self.socket.recv(1 << 16))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # or AirSim waits for 40 ms
            for _, number, _, result in self.unpacker:
                if number < count:
                    results[number] = result
        return results


def packed(calls):
    return b"".join(msgpack.packb([0, number, method, rest]) for number, (method, *rest) in enumerate(calls))


def frame_names(name, offset):
    """The frames `map` and `name` in CDR, after a stamp at this offset, and padded for numbers."""
    texts = b"".join(struct.pack("<I", len(text) + 1) + text + b"\0" for text in (b"map", name.encode()))
    return texts + bytes(-(offset + len(texts)) % 8)


def main(node, carla_port, airsim_port, rig, ticks_per_s):
    client, airsim = carla.Client("127.0.0.1", int(carla_port)), AirSim(int(airsim_port))
    world, snapshots, pack = client.get_world(), queue.SimpleQueue(), msgpack.Packer().pack
    names = list(json.loads(airsim.results(packed([("getSettingsString",)]), 1)[0])["Vehicles"])
    for method in ("enableApiControl", "armDisarm"):
        airsim.results(packed((method, True, name) for name in names), len(names))

    def publishers(kind, *topics):
        return [node.create_publisher(kind, f"/airsim_node/{n}/{t}", 10) for t in topics for n in names]

    clock, tf = node.create_publisher(Clock, "/clock", 10), node.create_publisher(TFMessage, "/tf", 100)
    odometries, copies = publishers(Odometry, "odometry"), publishers(Odometry, *COPIES)
    sensors = publishers(Image, *SENSORS)
    in_odometry = [frame_names(name, 0) for name in names]
    in_tf = [frame_names(names[0], 4), *in_odometry[1:]]
    states = [(method, n) for method in ("simGetVehiclePose", "simGetGroundTruthKinematics") for n in names]
    samples = [(*call, name) for call in SENSORS.values() for name in names]
    getters = {False: (packed(states), len(states)), True: (packed(states + samples), len(states + samples))}
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    world.on_tick(snapshots.put)
    due = time.monotonic()
    while True:
        due = max(due + 1 / float(ticks_per_s), time.monotonic() - 0.25)
        time.sleep(max(0.0, due - time.monotonic()))
        client.apply_batch([], True)  # a tick; `world.tick()` would spin while the server works
        seconds = snapshots.get().timestamp.elapsed_seconds
        while not snapshots.empty():  # those from before the synchronous mode
            seconds = snapshots.get().timestamp.elapsed_seconds
        stamp = STAMP.pack(*divmod(round(seconds * 1e9), 10**9))
        send(clock, CDR, stamp)
        forward, up, turn = velocity_at(due)
        # A move ends by itself before the next tick, and AirSim keeps its goal for another 60 ms.
        move = (forward, 0.0, -up, 0.001, 0, {"is_rate": True, "yaw_or_rate": -degrees(turn)})
        moves = b"".join([pack((0, NOT_AWAITED, "moveByVelocityBodyFrame", (*move, n))) for n in names])
        with_sensors = sensors[0].get_subscription_count() > 0
        requests, count = getters[with_sensors]
        results, transforms = airsim.results(requests + moves, count), []
        for number, odometry in enumerate(odometries):
            pawn, physics = results[number], results[len(names) + number]
            pose = POSE.pack(*XYZ(pawn["position"]), *XYZW(pawn["orientation"]))
            twist = TWIST.pack(*XYZ(physics["linear_velocity"]), *XYZ(physics["angular_velocity"]))
            for publisher in (odometry, *copies[number :: len(names)]) if with_sensors else (odometry,):
                send(publisher, CDR, stamp, in_odometry[number], pose, COVARIANCE, twist)
            transforms += (stamp, in_tf[number], pose)
        send(tf, CDR, struct.pack("<I", len(names)), *transforms)
        for number in range(len(states), count):
            publish(sensors[number - len(states)], seconds, pack(results[number]))


if __name__ == "__main__":
    run(main)
