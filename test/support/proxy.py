"""A proxy on loopback that makes a sandbox into a simulator with other conventions, or with faults."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import NamedTuple

import carla
import msgpack

from support import spoiling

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


class Spoilt(NamedTuple):
    """One reply that the proxy has spoilt: its call, the way, and the path of the spoilt part."""

    method: str
    arguments: list
    way: str
    path: tuple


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


def _close_all(sockets):
    while sockets:
        with sockets.pop(0) as end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards a sandbox's three ports. It changes the traffic as its `fault` says, and can spoil replies."""

    def __init__(self, sandbox):
        self.fault = Fault()
        self.change_calls = None  # as a fault's `request`, but of a method and its arguments, for all methods
        self.may_open_streams = threading.Event()  # while clear, new subscriptions wait
        self.may_open_streams.set()
        self.methods = set()  # of all calls so far
        self.spoilt = []  # a `Spoilt` for each reply that was spoilt
        self._choose_spoiling, self._spoiling_lock = None, threading.Lock()
        self._sockets, self._airsim_sockets = [], []
        self._airsim_target, self.airsim_port = sandbox.airsim_port, 0
        self.open_airsim()
        self.carla_port = self._listen(sandbox.carla_port, self._requests, self._replies, self._sockets)
        stream_port = self._listen(sandbox.carla_port + 1, self._copy, self._samples, self._sockets)
        # The tail of a stream's token: port, TCP, and "the RPC host".
        self._tokens = [struct.pack("<HB17x", port, 1) for port in (sandbox.carla_port + 1, stream_port)]

    def open_airsim(self):
        self.airsim_port = self._listen(
            self._airsim_target, self._requests, self._airsim_replies, self._airsim_sockets, self.airsim_port
        )

    def close_airsim(self):
        """Close AirSim's port and its connections, while the sandbox keeps running."""
        _close_all(self._airsim_sockets)

    def spoil_randomly(self, rng, probability, ways=spoiling.WAYS, methods=None):
        """Spoil each of AirSim's replies with this probability, in a random way, until `stop_spoiling`."""

        def choose(method, result):
            if (methods is not None and method not in methods) or rng.random() >= probability:
                return None
            if not (possible := {way: paths for way in ways if (paths := spoiling.places(way, result))}):
                return None
            way = rng.choice(list(possible))
            return way, rng.choice(possible[way])

        self.spoil(rng, choose)

    def spoil(self, rng, choose):
        """Spoil each of AirSim's replies for which `choose(method, result)` gives a way and a path."""
        with self._spoiling_lock:
            self._rng, self._choose_spoiling = rng, choose

    def stop_spoiling(self):
        self.spoil(None, None)

    def _listen(self, target_port, upwards, downwards, sockets, port=0):
        listener = socket.create_server((HOST, port))
        sockets.append(listener)

        def accept():
            while True:
                client, server, methods = (
                    listener.accept()[0],
                    socket.create_connection((HOST, target_port)),
                    {},
                )
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    sockets.append(end)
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
            methods[number], fault = (method, arguments), self.fault
            self.methods.add(method)
            if method == fault.method and fault.request:
                data = b"".join(msgpack.packb([0, number, *call]) for call in fault.request(arguments))
            elif self.change_calls:
                data = b"".join(msgpack.packb([0, number, *c]) for c in self.change_calls(method, arguments))
            server.sendall(data)

    def _answered_calls(self, server, methods):
        """Each call that is answered, with its reply and the reply's bytes, after the `fault`."""
        for (_, number, error, result), data in _messages(server):
            call, fault = methods.pop(number, None), self.fault
            if call is None:  # to a call that we doubled: a second answer would abort the client
                continue
            if call[0] == fault.method and fault.reply:
                result = fault.reply(result)
                data = msgpack.packb([1, number, error, result])
            yield call, number, result, data

    def _replies(self, server, client, methods):
        for *_, data in self._answered_calls(server, methods):
            client.sendall(data.replace(*self._tokens))

    def _airsim_replies(self, server, client, methods):
        for call, number, result, data in self._answered_calls(server, methods):
            with self._spoiling_lock:
                if choice := self._choose_spoiling and self._choose_spoiling(call[0], result):
                    data = self._spoilt_reply(call[0], number, result, *choice)
                    self.spoilt.append(Spoilt(*call, *choice))
            client.sendall(data)

    def _spoilt_reply(self, method, number, result, way, path):
        if way == spoiling.LOST:
            return b""
        if way == spoiling.ERROR:
            return msgpack.packb([1, number, spoiling.ERROR_TEXT, None])
        reply = [1, number, None, spoiling.spoilt(way, result, path, self._rng)]
        return msgpack.packb(reply, use_single_float=method == "simGetImages")  # as AirSim sends pixels

    def _copy(self, client, server, _):
        while data := client.recv(4096):
            self.may_open_streams.wait()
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
        self.close_airsim()
        _close_all(self._sockets)
