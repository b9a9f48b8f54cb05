"""A proxy on loopback that makes a sandbox into a simulator with other conventions."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

import carla
import msgpack

HOST = "127.0.0.1"
HEADER_BYTES = 88 if hasattr(carla.VehicleControl, "timestamp") else 48


class Fault(NamedTuple):
    """A change that the proxy makes to calls, replies or sensor data. Each part is optional.

    `request(arguments)` gives the calls to make instead of `method`, `reply(result)` the result to send, and
    `sample(header, payload)` changes two bytearrays of the stream messages of `sensor_type`.
    """

    method: str = ""
    request: Callable | None = None
    reply: Callable | None = None
    sensor_type: int = -1
    sample: Callable | None = None


def _messages(source):
    """Each msgpack message, and its bytes."""
    unpacker, data, offset = msgpack.Unpacker(raw=False, strict_map_key=False), bytearray(), 0
    while chunk := source.recv(1 << 20):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # as the bridge does
        data += chunk
        unpacker.feed(chunk)
        for message in unpacker:
            size, offset = unpacker.tell() - offset, unpacker.tell()
            yield message, bytes(data[:size])
            del data[:size]


class Proxy:
    """Forwards a sandbox's three ports, and changes the traffic as its `fault` says."""

    def __init__(self, sandbox):
        self.fault = Fault()
        self.methods = set()  # of all calls so far
        self._sockets = []
        self.airsim_port = self._listen(sandbox.airsim_port, self._requests, self._replies)
        self.carla_port = self._listen(sandbox.carla_port, self._requests, self._replies)
        stream_port = self._listen(sandbox.carla_port + 1, self._copy, self._samples)
        # The tail of a stream's token: port, TCP, and "the RPC host".
        self._tokens = [struct.pack("<HB17x", port, 1) for port in (sandbox.carla_port + 1, stream_port)]

    def _listen(self, target_port, upwards, downwards):
        listener = socket.create_server((HOST, 0))
        self._sockets.append(listener)

        def accept():
            while True:
                client, server, methods = (
                    listener.accept()[0],
                    socket.create_connection((HOST, target_port)),
                    {},
                )
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                self._start(lambda a=client, b=server, m=methods: upwards(a, b, m), client, server)
                self._start(lambda a=server, b=client, m=methods: downwards(a, b, m), client, server)

        self._start(accept)
        return listener.getsockname()[1]

    def _start(self, work, *ends):
        def run():
            with contextlib.suppress(OSError):
                work()
            for end in ends:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=run, daemon=True).start()

    def _requests(self, client, server, methods):
        for (_, number, method, arguments), data in _messages(client):
            methods[number], fault = method, self.fault
            self.methods.add(method)
            if method == fault.method and fault.request:
                data = b"".join(msgpack.packb([0, number, *call]) for call in fault.request(arguments))
            server.sendall(data)

    def _replies(self, server, client, methods):
        for (_, number, error, result), data in _messages(server):
            method, fault = methods.pop(number, None), self.fault
            if method is None:  # to a call that we doubled: a second answer would abort the client
                continue
            if method == fault.method and fault.reply:
                data = msgpack.packb([1, number, error, fault.reply(result)])
            client.sendall(data.replace(*self._tokens))

    def _copy(self, client, server, _):
        while data := client.recv(4096):
            server.sendall(data)

    def _samples(self, server, client, _):
        with server.makefile("rb") as stream:
            while length := stream.read(4):
                data, fault = bytearray(stream.read(int.from_bytes(length, "little"))), self.fault
                header, payload = data[:HEADER_BYTES], data[HEADER_BYTES:]
                if int.from_bytes(header[:8], "little") == fault.sensor_type:
                    fault.sample(header, payload)
                client.sendall(struct.pack("<I", len(header + payload)) + header + payload)

    def close(self):
        for end in self._sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
