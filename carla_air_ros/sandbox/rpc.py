"""Sockets and threads for msgpack-rpc, which both simulators speak."""

import contextlib
import errno
import inspect
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import requests
from .options import Refusal


def spawn(target: Callable[..., object], *arguments: object) -> None:
    """Run a function on a new daemon thread."""
    threading.Thread(target=target, args=arguments, daemon=True).start()


def _cannot_listen(address: str, error: Exception) -> Refusal:
    text = f"cannot listen on {address}: {getattr(error, 'strerror', error)}"
    if getattr(error, "errno", None) == errno.EADDRINUSE:
        text += "; end the program that uses this port, or choose another with --carla-port or --airsim-port"
    return Refusal(text)


def bind(host: str, port: int) -> socket.socket:
    """Reserve a port. Connections are refused until `accept` is called."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise _cannot_listen(f"{host}:{port}", error) from error
    return listener


def bind_pair(host: str, port: int) -> tuple[socket.socket, socket.socket]:
    """Reserve a port and the next one, as CARLA needs. Port 0 finds a free pair."""
    while True:
        first = bind(host, port)
        try:
            return first, bind(host, first.getsockname()[1] + 1)
        except Refusal:
            first.close()
            if port:
                raise


class Connection:
    """One client's TCP connection. Several threads may send on it."""

    def __init__(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = peer
        self._sending = threading.Lock()

    def requests(self) -> Iterator[tuple[int, str, list[Any]]]:
        return iter(requests.RequestReader(self.socket))

    def send(self, parts: Sequence[Any]) -> None:
        """Send buffers as one message, without joining them. A peer that has left is not an error."""
        with self._sending, contextlib.suppress(OSError):
            for part in parts:
                self.socket.sendall(part)

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


def accept(listener: socket.socket, serve: Callable[[Connection], None]) -> None:
    """Start listening, and give each connection a thread. Shutting the listener down ends that."""
    port = listener.getsockname()[1]

    def run(peer: socket.socket) -> None:
        with peer:
            try:
                serve(Connection(peer))
            except OSError:
                pass  # the peer has left
            except Exception as error:  # an error with one client must not stop the server for the others
                print(f"sandbox: closed a connection to port {port}: {explain('a call', error)}", flush=True)

    def loop() -> None:
        while True:
            try:
                spawn(run, listener.accept()[0])
            except OSError as error:
                if error.errno in (errno.EINVAL, errno.EBADF):
                    return
                time.sleep(0.1)  # out of file descriptors, until some client leaves

    try:
        listener.listen(128)
    except OSError as error:
        raise _cannot_listen(f"port {port}", error) from error
    spawn(loop)


def calls_of(*services: object) -> dict[str, Callable[..., Any]]:
    """Map the name of each public method of these objects to the method. These are the RPC calls."""
    members = (member for service in services for member in inspect.getmembers(service, inspect.ismethod))
    return {name: method for name, method in members if not name.startswith("_")}


def explain(method: str, error: Exception) -> str:
    """The error text to send to a client whose call has failed."""
    return str(error) if isinstance(error, Refusal) else f"{method} failed in the sandbox: {error!r}"
