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
    """Rather than hung, or cut off."""
    with socket.socket() as probe:
        probe.settimeout(1.0)
        return probe.connect_ex((parameters.host, parameters.port)) == errno.ECONNREFUSED


class RpcPort:
    """Connections that stay open until the bridge ends.

    Built with an older rpclib, CARLA-Air takes a client that comes or goes for the one served last. A
    connection that closes could then end somebody's synchronous mode, and a new one void their cues.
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
        """Whether it came up before the node was closed. A `carla.Client` made too early never connects."""
        ros = self._ros
        while not ros.work_queue.closed:
            try:
                self._held.append(self._connect())
                return self._await_game_thread()
            except (OSError, UnicodeError) as error:
                if self._held and not isinstance(error, ConnectionError):
                    raise
                self.close()
                ros.warn(f"{self._waiting} ({error})", key="waiting", period_s=10.0)
                ros.work_queue.run_until(time.monotonic() + RETRY_S)
        return False

    def _await_game_thread(self) -> bool:
        """The port opens before the map loads. One call only: each that waits keeps one of few threads."""
        ros = self._ros
        try:
            self.first.call("version", WANTS_REPLY)
        except rpc.RemoteError:
            raise RuntimeError("what answers there is not CARLA") from None
        answer, asked_at = self.first.send("get_episode_info", WANTS_REPLY), time.monotonic()
        while not (answer.done() or ros.work_queue.closed):
            if time.monotonic() > asked_at + LOADING_AFTER_S:
                text = f"{self._waiting} (it is still loading, which can take minutes)"
                ros.warn(text, key="loading", period_s=30.0)
            self.first.receive(RETRY_S)
            ros.work_queue.run_until(0.0)
        return answer.done()

    def check(self) -> None:
        """Raises at once if the server has ended."""
        self.first.receive()

    def enrol(self, call: Callable[[], object]) -> None:
        """Connect right after a client's calls, so that the server gives that client a turn of its own.

        Later arrivals then leave its cues alone. This fails if another of the server's threads accepts.
        """
        if len(self._held) < MAX_CONNECTIONS:
            for _ in range(CALLS_BEFORE_CONNECTING):
                call()
            self._held.append(self._connect())
            self._held[-1].call("version", WANTS_REPLY)  # it has been accepted now

    def knock(self) -> None:
        """Come and go, which takes back a turn that the server has given to the wrong client."""
        self._connect().close()

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
