"""The bridge's plain connections to CARLA's RPC port, beside that of the `carla` module."""

import errno
import socket
import time
from collections.abc import Callable

from carla_air_ros import rpc
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.protocol_version import WANTS_REPLY
from carla_air_ros.ros.endpoints import NodeInterface

RETRY_S = 0.25
LOADING_AFTER_S = 1.0
CALLS_BEFORE_CONNECTING = 4
MAX_CONNECTIONS = 200


def is_dead(parameters: GroundParameters) -> bool:
    """Whether the server refuses connections. A server that hangs or is cut off does not."""
    with socket.socket() as probe:
        probe.settimeout(1.0)
        return probe.connect_ex((parameters.host, parameters.port)) == errno.ECONNREFUSED


class RpcPort:
    """Plain connections to CARLA's RPC port, which stay open until the bridge ends.

    Built with an older rpclib, CARLA-Air takes a client that comes or goes for the one served last. A
    connection that closes could then end somebody's synchronous mode, and a new one void their tick requests.
    Which rpclib the release has is not known, so this is a precaution.
    """

    def __init__(self, ros: NodeInterface, parameters: GroundParameters) -> None:
        self._ros, self._parameters = ros, parameters
        self._waiting = f"waiting for CARLA at {parameters.host}:{parameters.port}"
        self._held: list[rpc.Connection] = []

    @property
    def first(self) -> rpc.Connection:
        return self._held[0]

    def _connect(self) -> rpc.Connection:
        return rpc.Connection(self._parameters.host, self._parameters.port, self._parameters.timeout)

    def wait_for_server(self) -> bool:
        """Wait until the server answers, or return False if the node is closed first.

        A `carla.Client` that is made too early never connects.
        """
        ros = self._ros
        while not ros.work_queue.closed:
            try:
                self._held.append(self._connect())
                return self._await_game_thread()
            except (OSError, UnicodeError) as error:
                if self._held and not isinstance(error, ConnectionError):
                    raise
                self.close()
                ros.log.warn(f"{self._waiting} ({error})", key="waiting", period_s=10.0)
                ros.work_queue.run_until(time.monotonic() + RETRY_S)
        return False

    def _await_game_thread(self) -> bool:
        """Wait until the map is loaded. It makes only one call, since each keeps a server thread."""
        ros = self._ros
        try:
            self.first.call("version", WANTS_REPLY)
        except rpc.RemoteError:
            raise RuntimeError("what answers there is not CARLA") from None
        answer, asked_at = self.first.send("get_episode_info", WANTS_REPLY), time.monotonic()
        while not (answer.done() or ros.work_queue.closed):
            if time.monotonic() > asked_at + LOADING_AFTER_S:
                text = f"{self._waiting} (it is still loading, which can take minutes)"
                ros.log.warn(text, key="loading", period_s=30.0)
            self.first.receive(RETRY_S)
            ros.work_queue.run_until(0.0)
        return answer.done()

    def check(self) -> None:
        """Raise an error at once if the server has ended."""
        self.first.receive()

    def register_client(self, call: Callable[[], object]) -> None:
        """Connect right after a client's calls, so that the server gives that client a turn of its own.

        Later arrivals then leave that client's tick requests alone.
        This fails if another of the server's threads accepts.
        """
        if len(self._held) < MAX_CONNECTIONS:
            for _ in range(CALLS_BEFORE_CONNECTING):
                call()
            self._held.append(self._connect())
            self._held[-1].call("version", WANTS_REPLY)  # it has been accepted now

    def connect_and_close(self) -> None:
        """Connect and disconnect, which takes back a turn that the server has given to the wrong client."""
        self._connect().close()

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
