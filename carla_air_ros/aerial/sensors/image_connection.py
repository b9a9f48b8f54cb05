"""A connection for `simGetImages` alone, which reads pixels straight from the socket into arrays.

A general decoder would make a Python object of every pixel of a depth image.
"""

import socket
import threading
from typing import Any

import msgpack
import numpy as np

from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.replies import InvalidValue
from carla_air_ros.rpc import RemoteError, Socket

MAX_PIXEL_BYTES = 1 << 30
_FLOAT32_MARK = 0xCA
_MARKED_FLOAT = np.dtype([("mark", "u1"), ("value", ">f4")])
# For each of msgpack's marks of bytes and of arrays, the size of the length that follows.
_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xDC: 2, 0xDD: 4}
_SHORT_ARRAY = 0x90


class ImageConnection(Socket):
    """A connection to AirSim for images. One thread may request while another reads."""

    def __init__(self, host: str, port: int, timeout_s: float) -> None:
        super().__init__(host, port, timeout_s)
        self._socket.settimeout(None)  # a reply needs a tick, and a pause can be long
        self._ahead = memoryview(b"")
        self._unpacker = msgpack.Unpacker(self, read_size=1, raw=False)  # never reads past a value
        self._ping_id = 0
        self.is_acknowledged = threading.Event()

    def request(self, requests: list[Struct], vehicle: str, is_external: bool = False) -> None:
        """Request images. The answer to a ping behind the request shows that the server has it."""
        self.is_acknowledged.clear()
        _, call = self._request("simGetImages", (requests, vehicle, is_external))
        self._ping_id, ping = self._request("ping", ())
        self._socket.sendall(call + ping)

    def read(self, size: int) -> bytes:
        """Read at least one byte, for the unpacker."""
        if not self._ahead:
            self._ahead = memoryview(self._socket.recv(4096))
            self._acknowledge()
        if not self._ahead:
            raise ConnectionError("the server closed the connection")
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        return bytes(data)

    def _block(self, item_bytes: int) -> np.ndarray:
        mark = self.read(1)[0]
        if mark & 0xF0 == _SHORT_ARRAY:
            count = mark - _SHORT_ARRAY
        elif mark not in _LENGTH_BYTES:
            raise ValueError("an image's pixels are neither bytes nor an array")
        else:
            count = int.from_bytes(b"".join(self.read(1) for _ in range(_LENGTH_BYTES[mark])), "big")
        if count * item_bytes > MAX_PIXEL_BYTES:
            raise ValueError("an image is too large")
        block = np.empty(count * item_bytes, np.uint8)
        filled = min(len(block), len(self._ahead))
        block[:filled], self._ahead = self._ahead[:filled], self._ahead[filled:]
        while filled < len(block):
            if not (received := self._socket.recv_into(block[filled:].data, 0, socket.MSG_WAITALL)):
                raise ConnectionError("the server closed the connection")
            filled += received
            self._acknowledge()
        return block

    def _field(self, key: str) -> Any:
        if key == "image_data_uint8":
            return self._block(1)
        if key != "image_data_float":
            return self._unpacker.unpack()
        floats = self._block(_MARKED_FLOAT.itemsize).view(_MARKED_FLOAT)
        if (floats["mark"][::101] != _FLOAT32_MARK).any():
            raise ValueError("float pixels are not all 32 bits wide")
        return floats["value"]

    def _image(self) -> Struct:
        keys = (self._unpacker.unpack() for _ in range(self._unpacker.read_map_header()))
        return {key: self._field(key) for key in keys}

    def next_images(self) -> list[Struct]:
        """Wait for the reply to a request. Float pixels come as a big-endian view.

        After an `InvalidValue`, the connection is in the middle of a reply, and can only be closed.
        """
        unpacker = self._unpacker
        try:
            while True:
                unpacker.read_array_header()
                _, call_id, refusal = unpacker.unpack(), unpacker.unpack(), unpacker.unpack()
                is_images = call_id % 2 == 1  # requests and pings take turns
                if is_images and refusal is None:
                    return [self._image() for _ in range(unpacker.read_array_header())]
                unpacker.skip()
                if is_images:
                    raise RemoteError(refusal)
                if call_id == self._ping_id:
                    self.is_acknowledged.set()
        except (ValueError, TypeError) as error:
            raise InvalidValue(f"it cannot be read as a list of images ({error})") from None
