"""Makes one bridge the owner of CARLA's world, through the server alone.

The owner has a claim in the server, and a thread that writes a new record several times per second. A
newcomer that sees a new record is refused. One that sees none for the claim's `silence_s` adds its own claim,
looks again, and then removes the old claim. The owner looks at the claims after each record, so at least one
of the two notices the other. Each measures only spans of its own clock.
"""

import contextlib
import getpass
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ground.client import owner_table
from carla_air_ros.ground.client.owner_table import CLAIM_PORTS, RECORD_PORTS, Claim, OwnerTable, Record
from carla_air_ros.ground.client.rpc_port import RpcPort
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.endpoints import NodeInterface

RECORD_PERIOD_S = 0.25
POLL_S = 0.1
TAKEOVER_CHECK_S = 1.0
# Even a run whose recovery file is unlocked is watched, since that file could be a copy.
KNOWN_DEAD_SILENCE_S = 0.6
# While the server is slow to answer the newcomer, it is slow to answer the owner too.
MAX_SILENCE_PER_POLL_S = 0.2
_FOREVER_S = 1e6
_BESIDE = (
    "To run beside that bridge, use passive:=true, objects_definition_file:=empty, and another namespace or "
    "ROS domain."
)


def _now_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # this one goes on while the computer sleeps


def _who() -> str:
    user = str(os.getuid())
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    domain = os.environ.get("ROS_DOMAIN_ID") or 0
    return f"process {os.getpid()} of user {user} on host {socket.gethostname()}, in ROS domain {domain}"


class Ownership:
    """This bridge's ownership of the world. `on_displaced` is called when another bridge has it instead."""

    def __init__(
        self, ros: NodeInterface, p: GroundParameters, port: RpcPort, on_displaced: Callable[[], None]
    ) -> None:
        self._ros, self._port, self._on_displaced = ros, port, on_displaced
        self._server, self._timeout_s = f"CARLA at {p.host}:{p.port}", p.timeout
        silence_s = min(max(float(p.timeout), owner_table.MIN_SILENCE_S), owner_table.MAX_SILENCE_S)
        self.claim = Claim(uuid.uuid4().hex, _who(), silence_s)
        self.predecessors: list[Claim] = []
        self.inherited_text = ""  # the copy of their recovery file, until `store` replaces it
        self._connection = port.hold_connection()
        self._table = OwnerTable(self._call)
        self._record = Record(0, self.claim.run, "")
        self._text = ""
        self._thread: threading.Thread | None = None
        self._wake, self._answered = threading.Event(), threading.Condition()
        self._written_at_s = self._confirmed_at_s = -_FOREVER_S
        self._is_releasing = False
        self.asked_at: float | None = None  # the monotonic time of the call that is not answered yet
        self._error: Exception | None = None

    @property
    def is_displaced(self) -> bool:
        return isinstance(self._error, BridgeError)

    def _call(self, *call: Any) -> Any:
        # The thread never gives up: each call that is given up keeps one of a loading server's threads.
        timeout_s = self._timeout_s if self._thread is None else _FOREVER_S
        with self._port.exclusive():
            self.asked_at = time.monotonic()
            reply = self._connection.wait(self._connection.send(*call), timeout_s)
            self.asked_at = None
        with self._answered:
            self._answered.notify_all()
        return reply

    def is_held_by(self, runs: set[str]) -> bool:
        """Whether there is a claim, and none but of these runs."""
        claims = self._table.claims().values()
        return bool(claims) and all(claim.run in runs for claim in claims)

    def acquire(self, dead_runs: set[str]) -> None:
        """Become the owner, or raise `ConfigError`. Closing the node raises `InterruptedError`."""
        while not self._ros.work_queue.closed:
            claims = self._table.claims()
            last = self._latest(claims)
            if self._stay_silent(claims, last, dead_runs) and (port := self._replace(claims, last)):
                self._thread = threading.Thread(target=self._keep, args=(port,), name="owner", daemon=True)
                self._thread.start()
                self.require()
                return
        raise InterruptedError

    def _latest(self, claims: dict[int, Claim]) -> Record:
        records = self._table.records(claims.values()).values() if claims else ()
        return max(records, default=Record(0, "", ""))

    def _stay_silent(self, claims: dict[int, Claim], last: Record, dead_runs: set[str]) -> bool:
        """Watch the claims until they may be replaced. Return False if they change."""
        spans_s = (KNOWN_DEAD_SILENCE_S if c.run in dead_runs else c.silence_s for c in claims.values())
        needed_s, silent_s, is_told = max(spans_s, default=0.0), 0.0, False
        while silent_s < needed_s:
            began_s = _now_s()
            self._ros.work_queue.run_until(time.monotonic() + POLL_S)
            if self._ros.work_queue.closed or self._table.claims() != claims:
                return False
            if (record := self._latest(claims)).number > last.number:
                who = next(claim.who for claim in claims.values() if claim.run == record.run)
                raise ConfigError(
                    f"another bridge owns the world of {self._server}: {who}. End that bridge. {_BESIDE}"
                )
            silent_s += min(_now_s() - began_s, MAX_SILENCE_PER_POLL_S)
            if not is_told and 2 * KNOWN_DEAD_SILENCE_S < silent_s < needed_s:
                is_told, who = True, " and ".join(claim.who for claim in claims.values())
                self._ros.log.info(f"the world's owner is silent ({who}); taking over after {needed_s:g} s")
        return True

    def _replace(self, silent: dict[int, Claim], last: Record) -> int | None:
        """Put our claim in place of the silent ones. Return its port, or None to start again."""
        table = self._table
        port = next((port for port in CLAIM_PORTS if port not in silent), None)
        if port is None:  # a run died in this very function: make room, and watch the other claim again
            table.remove(min(silent, key=lambda port: silent[port].run == last.run))
            return None
        if not table.add(port, self.claim):
            return None
        if table.claims() != {**silent, port: self.claim} or self._latest(silent).number > last.number:
            table.remove(port)
            return None
        self.predecessors = list(silent.values())
        self._text = self.inherited_text = last.recovery_text
        self._record = self._record._replace(number=last.number)
        self._write()
        for other in silent:
            table.remove(other)
        return port

    def _write(self) -> None:
        began_s = _now_s()
        self._record = Record(self._record.number + 1, self.claim.run, self._text)
        self._table.write(self._record)
        self._written_at_s = began_s

    def _keep(self, port: int) -> None:
        """The thread: look at the claims and write a record, again and again."""
        try:
            while (claims := self._table.claims()).pop(port, None) == self.claim:
                # The ports are read one by one, so a takeover in between would look like a rival's attempt.
                if claims and self._table.claims() != {**claims, port: self.claim}:
                    continue
                for rival in claims:  # it has not seen our last record yet
                    self._table.remove(rival)
                if self._is_releasing:
                    for own in (*RECORD_PORTS, port):
                        self._table.remove(own)
                    return
                if not claims:
                    with self._answered:
                        self._confirmed_at_s = self._written_at_s
                        self._answered.notify_all()
                self._write()
                self._wake.wait(RECORD_PERIOD_S)
                self._wake.clear()
            self._on_displaced()
            self._error = self._displacement()
        except (OSError, RuntimeError) as error:
            self._error = error
        finally:
            with self._answered:
                self._answered.notify_all()

    def _displacement(self) -> BridgeError:
        for port in self._table.records([self.claim]):
            self._table.remove(port)
        silence = f"this bridge was silent for {_now_s() - self._confirmed_at_s:.0f} s"
        if successor := next(iter(self._table.claims().values()), None):
            return ConfigError(
                f"another bridge has taken over the world of {self._server} while {silence}: "
                f"{successor.who}. {_BESIDE}"
            )
        return BridgeError(
            f"this bridge's claim to the world of {self._server} was removed while {silence}. No bridge "
            "owns the world now; start this one again."
        )

    def store(self, recovery_text: str) -> None:
        """Have a copy of the recovery file put in the server, for a successor that cannot read the file."""
        self._text, self.inherited_text = recovery_text, ""
        self._wake.set()

    def require(self, is_stored: bool = False) -> None:
        """Return when no other bridge can take over soon, which is at once unless this one was silent.

        With `is_stored`, also wait until the server has the last text that `store` was given.
        """
        after_s = _now_s() - (0.0 if is_stored else self.claim.silence_s / 2)
        if self._thread is None or (self._confirmed_at_s > after_s and self._error is None):
            return
        with self._answered:
            while self._error is None and self._confirmed_at_s <= after_s:
                self._wake.set()
                if not self._answered.wait(self._timeout_s):
                    raise TimeoutError
        if self._error is not None:
            raise self._error

    def blame_takeover(self, error: BaseException | None) -> None:
        """A call that is under way when the bridge is suspended times out. Raise the true cause instead."""
        if self._thread is not None and isinstance(error, RuntimeError | OSError):
            self._wake.set()
            self._thread.join(TAKEOVER_CHECK_S)
            if isinstance(self._error, BridgeError):
                raise self._error from None

    def release(self) -> bool:
        """Remove all that this bridge keeps in the server. Return False if the server does not answer."""
        if self._thread is not None:
            self._is_releasing = True
            self._wake.set()
            self._thread.join(self._timeout_s)
            if self._thread.is_alive() or not (self._error is None or self.is_displaced):
                return False
            self._thread = None
        return True
