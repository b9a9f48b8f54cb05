"""CARLA's second port: one connection for each subscription to a sensor or to the world's snapshots."""

import contextlib
import itertools
import socket
import threading
from collections import deque
from typing import Any

from .. import rpc

SNAPSHOTS = 1
_BACKLOG = 3


class _Reader:
    """One client's subscription to a stream, with its queue of unsent messages."""

    def __init__(self, connection: rpc.Connection) -> None:
        self.connection = connection
        self._waiting: deque[list[Any]] = deque()
        self._changed = threading.Condition()
        self._open, self._is_sending = True, False

    def send_now(self, data: bytes) -> bytes:
        """Send what the socket takes at once, if nothing is ahead of it. Return the rest."""
        with self._changed, contextlib.suppress(OSError):
            if not (self._waiting or self._is_sending):
                return data[self.connection.socket.send(data, socket.MSG_DONTWAIT) :]
        return data

    def offer(self, message: list[Any], blocks: bool) -> None:
        """Queue a message. If the queue is full, wait for room with `blocks`, and otherwise drop it."""
        with self._changed:
            self._changed.wait_for(lambda: not (blocks and self._open and len(self._waiting) >= _BACKLOG))
            if len(self._waiting) < _BACKLOG:
                self._waiting.append(message)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify_all()

    def pump(self) -> None:
        while True:
            with self._changed:
                self._is_sending = False
                self._changed.wait_for(lambda: self._waiting or not self._open)
                if not self._open:
                    return
                message, self._is_sending = self._waiting.popleft(), True
                self._changed.notify_all()
            self.connection.send(message)


class Streams:
    """The server of CARLA's streaming port, and the readers of each stream."""

    def __init__(self) -> None:
        self.port = 0
        self._readers: dict[int, tuple[_Reader, ...]] = {SNAPSHOTS: ()}
        self._ids = itertools.count(SNAPSHOTS + 1)
        self._changed = threading.Condition()
        self._expected = 0

    def serve(self, listener: socket.socket) -> None:
        self.port = listener.getsockname()[1]
        rpc.accept(listener, self._subscribe)

    def open(self) -> int:
        with self._changed:
            stream_id = next(self._ids)
            self._readers[stream_id] = ()
        return stream_id

    def close(self, stream_id: int) -> None:
        """Its readers stay connected, in silence: the client would only reconnect, over and over."""
        with self._changed:
            self._readers.pop(stream_id, None)

    def has_readers(self, stream_id: int) -> bool:
        return bool(self._readers.get(stream_id))

    def send(self, stream_id: int, message: list[Any], blocks: bool) -> None:
        for reader in self._readers.get(stream_id, ()):
            if stream_id != SNAPSHOTS or len(message) > 1:
                reader.offer(message, blocks)
            elif rest := reader.send_now(message[0]):  # its thread would wait for the GIL until the tick ends
                reader.offer([rest], blocks)

    def expect_snapshot_reader(self) -> None:
        with self._changed:
            self._expected += 1

    def await_snapshot_readers(self) -> None:
        """Our ticks are so short that a new client's first one could be over before it has subscribed."""
        with self._changed:
            self._changed.wait_for(lambda: self._expected <= 0, timeout=1.0)
            self._expected = 0

    def _subscribe(self, connection: rpc.Connection) -> None:
        reader, stream_id = _Reader(connection), 0
        rpc.spawn(reader.pump)
        with contextlib.suppress(OSError):
            stream_id = int.from_bytes(connection.socket.recv(4, socket.MSG_WAITALL), "little")
            with self._changed:
                if stream_id in self._readers:
                    self._readers[stream_id] += (reader,)
                if stream_id == SNAPSHOTS and self._expected:
                    self._expected -= 1
                    self._changed.notify_all()
            while connection.socket.recv(256):
                pass
        reader.close()
        with self._changed:
            if stream_id in self._readers:
                self._readers[stream_id] = tuple(r for r in self._readers[stream_id] if r is not reader)
