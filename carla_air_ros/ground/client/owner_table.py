"""What the bridges keep in CARLA's server to agree on one owner of the world.

The server has a table from a port to a text, in which Traffic Managers publish their addresses. It adds an
entry only if the port is free, serves the table without a tick, and keeps it when a client leaves or a map
is loaded. A client reads only the port of its own Traffic Manager, so nobody else sees these entries.
"""

import contextlib
import json
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from carla_air_ros import rpc
from carla_air_ros.protocol_version import WANTS_REPLY

# No Traffic Manager listens on these. There are two of each, since an entry can only be removed and added.
CLAIM_PORTS, RECORD_PORTS = (1, 2), (3, 4)
MIN_SILENCE_S, MAX_SILENCE_S = 3.0, 30.0


class Claim(NamedTuple):
    """A run's claim to the world. It stays the same for as long as the run lives."""

    run: str
    who: str
    silence_s: float  # the run may be replaced if it writes no record for so long


class Record(NamedTuple):
    """An owner's sign of life, with a copy of its recovery file."""

    number: int  # rises with each record
    run: str
    recovery_text: str


_UNREADABLE = Claim("", "an unknown program", MIN_SILENCE_S)


def _fields(text: str, *kinds: type) -> list[Any] | None:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        fields = json.loads(text)[: len(kinds)]  # a later release may append more
        if tuple(map(type, fields)) == kinds and isinstance(fields, list):
            return fields
    return None


def _claim(text: str) -> Claim:
    if (fields := _fields(text, str, str, float)) is None or not 0 < fields[2] <= MAX_SILENCE_S:
        return _UNREADABLE
    return Claim(*fields)


class OwnerTable:
    """The claims and records in the server. `call` makes one call of CARLA's RPC port."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def _ask(self, method: str, argument: Any) -> Any:
        try:
            ((is_value, value),) = self._call(method, WANTS_REPLY, argument)
        except (rpc.RemoteError, TypeError, ValueError) as error:
            raise RuntimeError(f"{method}: {error}") from None
        if not is_value:
            raise RuntimeError(f"{method}: {value}")
        return value

    def _texts(self, ports: Collection[int]) -> dict[int, str]:
        return {port: text for port in ports if (text := self._ask("get_traffic_manager_running", port)[0])}

    def claims(self) -> dict[int, Claim]:
        return {port: _claim(text) for port, text in self._texts(CLAIM_PORTS).items()}

    def records(self, claims: Collection[Claim]) -> dict[int, Record]:
        """The records of these claims' runs, by port."""
        runs = {claim.run for claim in claims}
        read = ((port, _fields(text, int, str, str)) for port, text in self._texts(RECORD_PORTS).items())
        return {port: Record(*fields) for port, fields in read if fields and fields[1] in runs}

    def add(self, port: int, entry: Claim | Record) -> bool:
        """Return whether the port was free. Of two clients that add at once, one succeeds."""
        return bool(self._ask("add_traffic_manager_running", [json.dumps(entry), port]))

    def remove(self, port: int) -> None:
        self._ask("destroy_traffic_manager", port)

    def write(self, record: Record) -> None:
        """Replace the last record but one, so that a kill leaves a whole record."""
        port = RECORD_PORTS[record.number % len(RECORD_PORTS)]
        self.remove(port)
        self.add(port, record)
