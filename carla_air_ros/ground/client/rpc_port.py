"""The bridge's plain connections to CARLA's RPC port, beside that of the `carla` module."""

import contextlib
import errno
import socket
import threading
import time
from collections.abc import Callable, Iterator

from carla_air_ros import rpc
from carla_air_ros.errors import BridgeError
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.protocol_version import WANTS_REPLY
from carla_air_ros.ros.endpoints import NodeInterface

RETRY_S = 0.25
LOADING_AFTER_S = 1.0
CALLS_BEFORE_CONNECTING = 4
MAX_CONNECTIONS = 200
START_IT = "Start the simulator, or correct the parameters host and port."


def is_dead(parameters: GroundParameters) -> bool:
    """Whether the server refuses connections. A server that hangs or is cut off does not."""
    with socket.socket() as probe:
        probe.settimeout(1.0)
        return probe.connect_ex((parameters.host, parameters.port)) == errno.ECONNREFUSED


def explain(error: RuntimeError | OSError, parameters: GroundParameters) -> str:
    """Say what an error of a call to CARLA shows."""
    server = f"CARLA at {parameters.host}:{parameters.port}"
    if is_dead(parameters):
        return f"lost {server}: it refuses connections, so it has ended. Start the simulator again."
    if isinstance(error, TimeoutError) or "time-out" in str(error):
        return (
            f"lost {server}: no answer came within {parameters.timeout:g} s. Check the simulator and the "
            "network. If the simulator is only slow, raise the parameter timeout."
        )
    if isinstance(error, OSError):
        return f"lost {server}: {error}. Check the simulator and the network."
    return f"a call to {server} failed: {error}"


class RpcPort:
    """Plain connections to CARLA's RPC port, which stay open until the bridge ends.

    Built with an older rpclib, CARLA-Air takes a client that comes or goes for the one served last. A
    connection that closes could then end somebody's synchronous mode, and a new one void their tick requests.
    Which rpclib the release has is not known, so this is a precaution.
    """

    def __init__(self, ros: NodeInterface, parameters: GroundParameters) -> None:
        self._ros, self._parameters = ros, parameters
        self._server = f"CARLA at {parameters.host}:{parameters.port}"
        self._held: list[rpc.Connection] = []
        self._turn, self._checking = threading.Lock(), threading.Lock()

    @property
    def first(self) -> rpc.Connection:
        return self._held[0]

    def _connect(self) -> rpc.Connection:
        return rpc.Connection(self._parameters.host, self._parameters.port, self._parameters.timeout)

    def hold_connection(self) -> rpc.Connection:
        self._held.append(self._connect())
        return self._held[-1]

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other threads' calls out, where it matters which client the server has served last."""
        if not self._turn.acquire(timeout=self._parameters.timeout):
            raise TimeoutError
        try:
            yield
        finally:
            self._turn.release()

    def wait_for_server(self, on_state: Callable[[str], None]) -> bool:
        """Wait until the server answers, or return False if the node is closed first.

        `on_state` is told why the wait goes on.
        A `carla.Client` that is made too early never connects.
        """
        ros = self._ros
        while not ros.work_queue.closed:
            try:
                self.hold_connection()
                on_state(f"{self._server} accepts connections, and the bridge waits for its world to load.")
                return self._await_game_thread()
            except (OSError, UnicodeError) as error:
                if self._held and not isinstance(error, ConnectionError):
                    raise
                self.close()
                on_state(f"{self._server} does not answer ({error}). {START_IT}")
                ros.log.waiting(f"waiting for {self._server} ({error})", START_IT)
                ros.work_queue.run_until(time.monotonic() + RETRY_S)
        return False

    def _await_game_thread(self) -> bool:
        """Wait until the map is loaded. It makes only one call, since each keeps a server thread."""
        ros = self._ros
        try:
            self.first.call("version", WANTS_REPLY)
        except rpc.RemoteError:
            raise BridgeError(
                f"expected {self._server}, but what answers there is not CARLA. Correct the parameter port."
            ) from None
        answer, asked_at = self.first.send("get_episode_info", WANTS_REPLY), time.monotonic()
        is_told = False
        while not (answer.done() or ros.work_queue.closed):
            if not is_told and (is_told := time.monotonic() > asked_at + LOADING_AFTER_S):
                ros.log.info(f"waiting for {self._server} (it is still loading, which can take minutes)")
            self.first.receive(RETRY_S)
            ros.work_queue.run_until(0.0)
        return answer.done()

    def check(self) -> None:
        """Raise an error at once if the server has ended. Any thread may ask, once the server is ready."""
        with self._checking:
            for connection in self._held[:1]:
                connection.receive()

    def call(self, method: str, *arguments: object) -> None:
        """Make a call that the `carla` module lacks, and wait for its end."""
        with self._checking:
            self.first.call(method, WANTS_REPLY, *arguments)

    def has_server_ended(self) -> bool:
        """Whether the server is gone for good. It connects anew only if the server has hung up."""
        try:
            self.check()
        except OSError:
            return is_dead(self._parameters)
        return False

    def register_client(self, call: Callable[[], object]) -> None:
        """Connect right after a client's calls, so that the server gives that client a turn of its own.

        Later arrivals then leave that client's tick requests alone.
        This fails if another of the server's threads accepts.
        """
        if len(self._held) < MAX_CONNECTIONS:
            with self.exclusive():
                for _ in range(CALLS_BEFORE_CONNECTING):
                    call()
                self.hold_connection().call("version", WANTS_REPLY)  # it has been accepted now

    def connect_and_close(self, call: Callable[[], object]) -> None:
        """Connect and disconnect after a client's call. That takes back a turn given to the wrong client."""
        with self.exclusive():
            call()
            self._connect().close()

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
