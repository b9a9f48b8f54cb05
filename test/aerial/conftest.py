"""A scripted msgpack-rpc server on loopback, for tests of which calls the aerial code makes, and when."""

import contextlib
import socket
import threading

import msgpack
import pytest

from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.reply_checker import ReplyChecker

WAITS_FOR_A_TICK = ("simContinueForTime", "simGetImages", "listVehicles", "simAddVehicle")
_ZERO = {"x_val": 0.0, "y_val": 0.0, "z_val": 0.0}
_USUAL_FIELDS = {"simGetCollisionInfo": {"impact_point": _ZERO}}


class ScriptedServer:
    """Records each call, and answers it with `answers[method]` (a value or a function), or else True.

    A move waits until its drone's `cancelLastTask`, and the calls of `WAITS_FOR_A_TICK` until `tick`.
    `errors[method]` is an error to answer with instead, or None for no reply at all.
    """

    def __init__(self):
        self.answers, self.errors, self.warnings, self._calls, self._waiting = {}, {}, [], [], []
        checker = ReplyChecker(lambda text, *_: self.warnings.append(text), 10.0)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.rpc = AirSimConnection(*listener.getsockname(), checker)
            self._socket = listener.accept()[0]
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        unpacker = msgpack.Unpacker()
        with self._socket, contextlib.suppress(ConnectionError):
            while data := self._socket.recv(1 << 16):
                unpacker.feed(data)
                for _, number, method, arguments in unpacker:
                    self._on_call(number, method, arguments)

    def _on_call(self, number, method, arguments):
        if method == "ping" and arguments:  # the test's own
            method, arguments = arguments[0], []
        else:
            self._calls.append((method, *arguments))
        if method in self.errors:
            if self.errors[method] is not None:
                self._socket.sendall(msgpack.packb([1, number, self.errors[method], None]))
            return
        answer = self.answers.get(method, True)
        answer = answer(*arguments) if callable(answer) else answer
        if method in _USUAL_FIELDS:
            answer = _USUAL_FIELDS[method] | answer
        reply = msgpack.packb([1, number, None, answer])
        if method == "moveByVelocity":
            self._waiting.append((("cancelLastTask", arguments[-1]), reply))
        elif method in WAITS_FOR_A_TICK:
            self._waiting.append((("test_tick",), reply))
        else:
            ended = [waiting for waiting in self._waiting if waiting[0] == (method, *arguments)]
            self._waiting = [waiting for waiting in self._waiting if waiting not in ended]
            self._socket.sendall(b"".join(held for _, held in ended) + reply)

    def tick(self):
        self.rpc.call("ping", "test_tick")

    def take_calls(self):
        """The calls since the last look, each as a method and its arguments."""
        self.rpc.call("ping", "test_ping")
        calls, self._calls = self._calls, []
        return calls

    def take_methods(self):
        return [call[0] for call in self.take_calls()]

    def close(self):
        self.rpc.close()
        self._thread.join()


@pytest.fixture
def server():
    with contextlib.closing(ScriptedServer()) as scripted:
        yield scripted
