"""Sockets and threads for msgpack-rpc, which both simulators speak."""

import contextlib
import inspect
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgpack

from .options import Refusal


def spawn(target: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


def bind(host: str, port: int) -> socket.socket:
    """Reserve a port. Connections are refused until `accept` is called."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise Refusal(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from error
    return listener


def bind_pair(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    while True:
        first = bind(host, port)
        try:
            return first, bind(host, first.getsockname()[1] + 1)
        except Refusal:
            first.close()
            if port:
                raise


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = peer
        self._sending = threading.Lock()

    def requests(self) -> Iterator[tuple[int, str, list[Any]]]:
        """Yield id, method and arguments, until the peer leaves or stops making sense."""
        unpacker = msgpack.Unpacker(unicode_errors="replace")
        with contextlib.suppress(OSError, ValueError, TypeError, msgpack.UnpackException):
            while data := self.socket.recv(1 << 16):
                unpacker.feed(data)
                for _, request_id, method, arguments in unpacker:
                    yield request_id, str(method), list(arguments)

    def send(self, parts: Sequence[Any]) -> None:
        """Send buffers as one message, without joining them. A peer that has left is not an error."""
        with self._sending, contextlib.suppress(OSError):
            for part in parts:
                self.socket.sendall(part)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


def accept(listener: socket.socket, serve: Callable[[Connection], None]) -> None:
    """Start listening, and give each connection a thread."""

    def run(peer: socket.socket) -> None:
        with peer:
            serve(Connection(peer))

    def loop() -> None:
        while True:
            spawn(run, listener.accept()[0])

    try:
        listener.listen(128)
    except OSError as error:
        raise Refusal(f"cannot listen on port {listener.getsockname()[1]}: {error.strerror}") from error
    spawn(loop)


def calls_of(*services: object) -> dict[str, Callable[..., Any]]:
    """The public methods of these objects are the calls, under their own names."""
    members = (member for service in services for member in inspect.getmembers(service, inspect.ismethod))
    return {name: method for name, method in members if not name.startswith("_")}


def explain(method: str, error: Exception) -> str:
    return str(error) if isinstance(error, Refusal) else f"{method} failed in the sandbox: {error!r}"
