"""Reads msgpack-rpc requests from a socket, within limits that no normal client reaches."""

import socket
from collections.abc import Iterator
from typing import Any

import msgpack

from .options import Refusal

MAX_BYTES = 64 << 20  # a request can carry an OpenDRIVE file
MAX_ITEMS = 1_000_000
MAX_DEPTH = 32
_CHUNK_BYTES = 1 << 16


class RequestReader:
    """An iterator over the msgpack-rpc requests that arrive on one socket."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._items = 0

    def __iter__(self) -> Iterator[tuple[int, str, list[Any]]]:
        """Yield id, method and arguments until the peer disconnects. Invalid data raises `Refusal`."""
        unpacker = msgpack.Unpacker(
            unicode_errors="replace",
            max_buffer_size=MAX_BYTES + _CHUNK_BYTES,
            max_array_len=MAX_ITEMS,
            max_map_len=MAX_ITEMS,
            list_hook=self._count,
            object_hook=self._count,
        )
        received = start = 0
        try:
            while data := self._peer.recv(min(_CHUNK_BYTES, start + MAX_BYTES - received)):
                unpacker.feed(data)
                received += len(data)
                for request in unpacker:
                    start, self._items = unpacker.tell(), 0
                    yield _checked(request)
                if received - start >= MAX_BYTES:
                    raise Refusal(f"a request is over the limit of {MAX_BYTES >> 20} MiB")
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            raise Refusal(f"a request cannot be read as msgpack: {error!r}") from None

    def _count(self, container: Any) -> Any:
        """Count a container's items against the limit, since one received byte can become a whole list."""
        self._items += len(container) + 1
        if self._items > MAX_ITEMS:
            raise Refusal(f"a request is over the limit of {MAX_ITEMS:,} items")
        return container


def _checked(request: Any) -> tuple[int, str, list[Any]]:
    match request:
        case [0, int(request_id), str(method), list(arguments)]:
            level: list[Any] = [arguments]
            for _ in range(MAX_DEPTH):
                inside = (each.values() if type(each) is dict else each for each in level)
                if not (level := [item for items in inside for item in items if type(item) in (list, dict)]):
                    return request_id, method, arguments
            raise Refusal(f"a request is over the limit of {MAX_DEPTH} levels")
    raise Refusal("a request must be [0, id, method, arguments]")
