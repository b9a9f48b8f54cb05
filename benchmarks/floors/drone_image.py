"""The bare client for a drone's camera: it publishes AirSim's reply to each image request, unconverted."""

import socket

import msgpack
from publishing import publish, run
from sensor_msgs.msg import Image


def main(node, carla_port, airsim_port, rig, ticks_per_s):
    publisher = node.create_publisher(Image, "/airsim_node/SimpleFlight/front_center/Scene", 1)
    request = {"camera_name": "front_center", "image_type": 0, "pixels_as_float": False, "compress": False}
    call = msgpack.packb([0, 1, "simGetImages", [[request], "", False]])
    server, unpacker = socket.create_connection(("127.0.0.1", int(airsim_port))), msgpack.Unpacker()
    server.sendall(call)
    while not list(unpacker):
        unpacker.feed(server.recv(1 << 20))
    reply = memoryview(bytearray(unpacker.tell()))  # every reply is as long as the first
    while True:
        server.sendall(call)
        server.recv_into(reply, 0, socket.MSG_WAITALL)
        publish(publisher, 0.0, reply)


if __name__ == "__main__":
    run(main)
