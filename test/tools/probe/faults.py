"""Ways to build a proxy's fault from a small change to a call or a sample."""

import struct

import msgpack
import numpy as np

from support.proxy import Fault


def changed(value, path, change):
    """`value`, with `change` applied to the part at the end of a path of keys."""
    if not path:
        return change(value)
    value[path[0]] = changed(value[path[0]], path[1:], change)
    return value


def reply(method, *path, to):
    return Fault(method, reply=lambda result: changed(result, path, to))


def request(method, *path, to):
    return Fault(method, request=lambda arguments: [(method, changed(arguments, path, to))])


def served_as(method, *call):
    return Fault(method, request=lambda _: [call])


def floats(sensor_type, offset, stride, change):
    def sample(_, payload):
        column = np.frombuffer(payload, "<f4", offset=offset)[::stride]
        column[:] = change(column)

    return Fault(sensor_type=sensor_type, sample=sample)


def header_shifted(sensor_type, layout, offset):
    def sample(header, _):
        struct.pack_into(layout, header, offset, struct.unpack_from(layout, header, offset)[0] + 0.05)

    return Fault(sensor_type=sensor_type, sample=sample)


def packed(sensor_type, *path, to):
    def sample(_, payload):
        payload[:] = msgpack.packb(changed(msgpack.unpackb(payload), path, to))

    return Fault(sensor_type=sensor_type, sample=sample)


def pixels(sensor_type, channel, change):
    """Change one of the channels B, G, R and A of each image."""

    def sample(_, payload):
        values = np.frombuffer(payload, np.uint8, offset=12 + channel)[::4]
        values[:] = change(values)

    return Fault(sensor_type=sensor_type, sample=sample)


def one_late(method, *path):
    """Each call gets this part of the call before it."""
    earlier = []

    def swap(value):
        earlier.append(value)
        return earlier[-2:][0]

    return request(method, *path, to=swap)


def stale(sensor_type):
    """Each sample has its own header, and the data of the sample before it."""
    earlier = []

    def sample(_, payload):
        earlier[:] = [*earlier[-1:], bytes(payload)]
        payload[:] = earlier[0]

    return Fault(sensor_type=sensor_type, sample=sample)


def rgba(sensor_type):
    def sample(_, payload):
        payload[12::4], payload[14::4] = payload[14::4], payload[12::4]

    return Fault(sensor_type=sensor_type, sample=sample)
