"""AirSim's RPC port. Calls start in order, but those that wait are answered whenever they end."""

import queue
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .. import rpc
from ..engine import Engine
from . import airsim_types
from .attitude_calls import AttitudeCalls
from .calls import FlightCalls, SimulationCalls
from .camera_calls import CameraCalls
from .sensor_calls import SensorCalls
from .state_calls import StateCalls

_MAX_JOINED_BYTES = 1 << 17


class AirSimServer:
    """AirSim's msgpack-rpc server, with the real server's limit on calls that run at once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        groups = (SimulationCalls, FlightCalls, AttitudeCalls, CameraCalls, StateCalls, SensorCalls)
        self._calls = rpc.calls_of(*(group(engine) for group in groups))
        # AirSim has this many threads, and each call that waits keeps one.
        self._threads = threading.Semaphore(len(engine.airsim_settings.vehicles) + 4)
        # Starting a thread for each waiting call would cost more than the call, so they are used again.
        self._idle_workers: queue.SimpleQueue[queue.SimpleQueue] = queue.SimpleQueue()
        self._connections: set[rpc.Connection] = set()
        self._listener: socket.socket | None = None
        self._address: tuple[str, int] | None = None
        engine.on_unload.append(self._disconnect_all)

    def serve(self, listener: socket.socket) -> None:
        rpc.accept(listener, self._serve_connection)
        self._listener, self._address = listener, listener.getsockname()

    def toggle(self) -> None:
        """Close the port and all its connections, or open it again. The drones keep flying."""
        if self._listener:
            listener, self._listener = self._listener, None
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
            self._disconnect_all()
        elif self._address:
            self.serve(rpc.bind(*self._address))

    def _disconnect_all(self) -> None:
        for connection in list(self._connections):
            connection.hang_up()

    def _serve_connection(self, connection: rpc.Connection) -> None:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 0)  # as rpclib leaves it
        self._connections.add(connection)
        try:
            self._answer_all(connection)
        finally:
            self._connections.discard(connection)

    def _answer_all(self, connection: rpc.Connection) -> None:
        for request_id, method, arguments in connection.requests():
            if method in self._calls:
                self._threads.acquire()
                self._engine.fleet.catch_up()
                self._answer(connection, request_id, method, self._calls[method], arguments)
            else:
                connection.send(
                    airsim_types.reply(request_id, f"the sandbox does not serve '{method}'", None)
                )

    def _idle_worker(self) -> queue.SimpleQueue:
        """The inbox of a thread that has nothing to do."""
        try:
            return self._idle_workers.get_nowait()
        except queue.Empty:
            inbox: queue.SimpleQueue = queue.SimpleQueue()
            rpc.spawn(self._work, inbox)
            return inbox

    def _work(self, inbox: queue.SimpleQueue) -> None:
        while True:
            self._answer(*inbox.get())
            self._idle_workers.put(inbox)

    def _answer(
        self, connection: rpc.Connection, request_id: int, method: str, call: Callable[..., Any],
        arguments: Sequence[Any] = (),
    ) -> None:  # fmt: skip
        try:
            result = call(*arguments)
        except Exception as error:
            self._threads.release()
            connection.send(airsim_types.reply(request_id, rpc.explain(method, error), None))
            return
        if callable(result):
            self._idle_worker().put((connection, request_id, method, result))
        else:
            self._threads.release()
            parts = airsim_types.reply(request_id, None, result)
            # AirSim writes a reply in one piece. In several, a small one would wait for Nagle's algorithm.
            connection.send(parts if sum(map(len, parts)) > _MAX_JOINED_BYTES else [b"".join(parts)])
