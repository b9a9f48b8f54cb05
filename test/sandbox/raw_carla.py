"""A CARLA client on bare sockets, since CARLA-Air's own module cannot be installed for the tests.

Its layouts follow the structures of CARLA-Air's C++ client. It shares no code with the sandbox.
"""

import socket

import numpy as np
from sandbox.clients import PATIENCE_S, Rpc

F4, U4 = "<f4", "<u4"
TRANSFORM = [("location", F4, 3), ("pitch_yaw_roll", F4, 3)]
HEADER = np.dtype(
    [
        *[("type", "<u8"), ("frame", "<u8"), ("seconds", "<f8")],
        *[("world", TRANSFORM), ("relative", TRANSFORM), ("relative_xyzw", F4, 4)],
    ]
)
EPISODE = np.dtype([("id", "<u8"), ("wall_s", "<f8"), ("delta_s", F4), ("origin", "<i4", 3), ("flags", U4)])
RECORD = np.dtype(
    [
        *[("id", U4), ("activity", "u1"), ("world", TRANSFORM), ("xyzw", F4, 4)],
        *[("velocity", F4, 3), ("spin", F4, 3), ("acceleration", F4, 3), ("state", "V54")],
    ]
)
PEDALS = np.dtype([("analogue", F4, 3), ("switches", "?", 3), ("gear", "<i4"), ("timestamp", F4)])
ACKERMANN = np.dtype([("target", F4, 5), ("timestamp", F4)])
VEHICLE = np.dtype(
    [
        *[("kind", "u1"), ("control", "V24"), ("speed_limit", F4)],
        *[("light_state", "u1"), ("at_light", "?"), ("light_id", U4), ("failure", "u1")],
    ]
)
WALKER = np.dtype([("direction", F4, 3), ("speed", F4), ("jump", "?"), ("timestamp", F4)])
LIGHT = np.dtype([("sign", "S32"), ("times", F4, 4), ("pole", U4), ("frozen", "?"), ("state", "u1")])


def read(dtype, data):
    return np.frombuffer(bytes(data), dtype, 1)[0]


class Stream:
    def __init__(self, token):
        port = int.from_bytes(token[4:6], "little")
        with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as connection:
            connection.sendall(token[:4])
            self.file = connection.makefile("rb")

    def receive(self):
        """The header and the payload of the next message."""
        message = self.file.read(int.from_bytes(self.file.read(4), "little"))
        return read(HEADER, message), message[HEADER.itemsize :]


class RawClient:
    def __init__(self, port):
        self.rpc, self._streams = Rpc(port), []

    def close(self):
        self.rpc.socket.close()
        for stream in self._streams:
            stream.file.close()

    def __call__(self, method, *arguments):
        """The value of a call. A failure is a LookupError, and an unknown call a RuntimeError."""
        match self.rpc(method, [False], *arguments):
            case [[False]]:
                return None
            case [[True, [message]]] | [[0, [message]]]:  # True is a constant here, and does not match 1
                raise LookupError(message)
            case [[1, value]]:
                return value
        raise AssertionError(f"{method} got a reply of no known form")

    def set_synchronous(self, enabled):
        _, rendering, _, *others = self("get_episode_settings")
        return self("set_episode_settings", [enabled, rendering, [True, 0.05], *others])

    def subscribe(self, token):
        (token,) = self("get_sensor_token", int.from_bytes(token[:4], "little"))
        self._streams.append(Stream(token))
        return self._streams[-1]

    def take_over(self):
        """Watch the world, and hold it once earlier clients have left and it runs by itself."""
        self.episode_id, (token,) = self("get_episode_info")
        self.snapshots = self.subscribe(token)
        self.snapshot(self.set_synchronous(False) + 2)
        self.set_synchronous(True)

    def snapshot(self, frame):
        """The actors' records by id, in the first snapshot from this frame on."""
        while (message := self.snapshots.receive())[0]["frame"] < frame:
            pass
        self.header, payload = message
        assert self.header["type"] == 17 and read(EPISODE, payload)["id"] == self.episode_id
        return {int(record["id"]): record for record in np.frombuffer(payload[EPISODE.itemsize :], RECORD)}

    def tick(self):
        return self.snapshot(self("tick_cue"))

    def spawn(self, type_id, location, pitch_yaw_roll=(0, 0, 0), parent=None, **attributes):
        """The actor's id, and its stream's token."""
        description = [0, type_id, [[name, 4, str(value)] for name, value in attributes.items()]]
        place = [location, pitch_yaw_roll]
        if parent is None:
            actor = self("spawn_actor", description, place)
        else:
            actor = self("spawn_actor_with_parent", description, place, parent, 0, "")
        return actor[0], actor[5]
