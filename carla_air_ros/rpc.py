"""A thin msgpack-rpc client, for AirSim and for the Traffic Manager."""

import contextlib
import itertools
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from typing import Any

import msgpack

Call = tuple[Any, ...]  # a method's name, and its arguments
# One odd key must not end a connection. The `airsim` package installs msgpack 0.5, which takes any key.
_ANY_KEYS = {"strict_map_key": False} if msgpack.version >= (0, 6) else {}


class RemoteError(Exception):
    """The server's refusal of a call. The connection is still good."""


class PendingCall:
    """A call and its outcome. `decode` is for a connection that decodes its results.

    It has the methods of a `Future`, but none of them waits. That makes it several times cheaper.
    """

    __slots__ = ("_callbacks", "_error", "_is_done", "_result", "call", "decode", "sent_at")
    _ending = threading.Lock()  # two threads can try to end one call

    def __init__(self, call: Call, decode: Callable[[Any], Any] | None = None) -> None:
        self.call, self.decode, self.sent_at = call, decode, time.monotonic()
        self._is_done = False
        self._callbacks: tuple[Callable[[PendingCall], object], ...] = ()

    def done(self) -> bool:
        return self._is_done

    def exception(self) -> Exception | None:
        if not self._is_done:
            raise InvalidStateError(f"{self.call[0]} is not answered yet")
        return self._error

    def result(self) -> Any:
        if (error := self.exception()) is not None:
            raise error
        return self._result

    def add_done_callback(self, callback: Callable[["PendingCall"], object]) -> None:
        with self._ending:
            if not self._is_done:
                self._callbacks += (callback,)
                return
        callback(self)

    def set_result(self, result: Any, error: Exception | None = None) -> None:
        with self._ending:
            if self._is_done:
                raise InvalidStateError(f"{self.call[0]} has ended already")
            self._result, self._error, self._is_done = result, error, True
        for callback in self._callbacks:
            callback(self)

    def set_exception(self, error: Exception) -> None:
        self.set_result(None, error)


class Socket:
    """The sending half of a connection. Trouble with the connection is an `OSError`."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._socket = socket.create_connection((host, port), timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._ids = itertools.count(1)
        self._pack = msgpack.Packer(use_bin_type=True).pack

    def _request(self, method: str, arguments: Sequence[Any]) -> tuple[int, bytes]:
        call_id = next(self._ids) % 2**32
        return call_id, self._pack((0, call_id, method, arguments))

    def _acknowledge(self) -> None:
        """Acknowledge a read at once. AirSim holds its next reply back until then, for up to 40 ms."""
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self._socket.close()


class Connection(Socket):
    """A msgpack-rpc connection for one thread.

    Calls may overlap and end in any order. Replies are read while that thread waits.
    """

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        super().__init__(host, port, timeout_s)
        self._unpacker = msgpack.Unpacker(raw=False, unicode_errors="replace", **_ANY_KEYS)
        self._pending: dict[int, PendingCall] = {}
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)

    def send_all(self, calls: Sequence[Call]) -> list[PendingCall]:
        """Start several calls in one write."""
        pending = [PendingCall(call) for call in calls]
        self._write(pending)
        return pending

    def _write(self, calls: list[PendingCall]) -> None:
        requests = []
        for call in calls:
            call_id, request = self._request(call.call[0], call.call[1:])
            requests.append(request)
            self._pending[call_id] = call
        if not (data := b"".join(requests)):
            return
        # A socket with a timeout polls before each of its own calls, and so gives the GIL away twice.
        with contextlib.suppress(BlockingIOError):
            data = data[os.write(self._socket.fileno(), data) :]
        if data:
            self._socket.sendall(data)

    @property
    def unanswered(self) -> int:
        self.receive()
        return len(self._pending)

    def send(self, method: str, *arguments: Any) -> PendingCall:
        return self.send_all([(method, *arguments)])[0]

    def receive(self, timeout_s: float = 0.0) -> None:
        """Complete the calls whose replies are here, or come within the timeout."""
        if not self._readable.poll(timeout_s * 1000):
            return
        try:
            data = os.read(self._socket.fileno(), 1 << 16)
        except BlockingIOError:
            return
        if not data:
            raise ConnectionError("the server closed the connection")
        self._acknowledge()
        self._unpacker.feed(data)
        try:
            replies = [
                (self._pending.pop(number, None), error, value) for _, number, error, value in self._unpacker
            ]
        except (ValueError, TypeError) as error:
            raise ConnectionError("the server does not speak msgpack-rpc") from error
        for call, refusal, value in replies:
            if call is not None:  # a second reply to one call means nothing
                self._complete(call, refusal, value)

    def _complete(self, call: PendingCall, refusal: Any, result: Any) -> None:
        if refusal is None:
            call.set_result(result)
        else:
            call.set_exception(RemoteError(f"{call.call[0]}: {refusal}"))

    def wait(self, call: PendingCall, timeout_s: float | None = None) -> Any:
        timeout_s = self.timeout_s if timeout_s is None else timeout_s
        deadline = time.monotonic() + timeout_s
        while not call.done():
            remaining_s = deadline - time.monotonic()
            if remaining_s <= 0:
                raise TimeoutError(f"no reply to {call.call[0]} within {timeout_s:g} s")
            self.receive(remaining_s)
        return call.result()

    def call(self, method: str, *arguments: Any) -> Any:
        return self.wait(self.send(method, *arguments))

    def close(self) -> None:
        super().close()
        pending, self._pending = self._pending, {}
        for call in pending.values():
            if not call.done():
                call.set_exception(ConnectionError(f"{call.call[0]}: the connection was closed"))
