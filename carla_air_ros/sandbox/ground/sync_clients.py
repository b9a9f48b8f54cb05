"""Whom a synchronous world waits for. A client is known by the thread that serves its connection.

As in CARLA-Air, a cue asks for a span of time, and frames run until it is used up. The span is the step as a
double and a frame's time is a float32, so a step that rounds down, such as 0.01 s, takes two frames.
"""

import itertools
import math
from threading import get_ident, local

DEFAULT_STEP_S = 0.05


class SharedTurns:
    """For the clients of CARLA 0.9.16: one switch for all, anyone's cue makes a tick, and cues add up."""

    insists = False

    def __init__(self) -> None:
        self.is_synchronous = False
        self._allowed_s = 0.0

    @property
    def is_cued(self) -> bool:
        return self._allowed_s > 0

    def switch(self, synchronous: bool) -> None:
        self.is_synchronous = synchronous
        self._allowed_s *= synchronous

    def cue(self, step_s: float | None) -> int:
        """How many frames ahead the cued one is."""
        span_s = step_s or 1e-9  # any frame of a variable step uses that up
        self._allowed_s += span_s * self.is_synchronous
        return max(math.ceil(self._allowed_s / span_s - 1e-6), 1) if step_s else 1

    def take(self, delta_s: float) -> None:
        self._allowed_s = max(self._allowed_s - delta_s, 0.0)

    def arrive(self) -> None:
        """It does not matter who comes."""

    def hear(self) -> None:
        """Nor who calls."""

    def leave(self) -> None:
        """The world stays as the client left it."""


class OwnTurns:
    """CARLA-Air: the client that switched the mode on, and each that has cued, must cue every tick."""

    insists = True  # on synchronous settings with a fixed step, for as long as it waits for anyone

    def __init__(self) -> None:
        self._allowed_s: dict[int, float] = {}

    @property
    def is_synchronous(self) -> bool:
        return bool(self._allowed_s)

    @property
    def is_cued(self) -> bool:
        return all(span_s > 0 for span_s in self._allowed_s.values())

    def _participant(self) -> int | None:
        """Whom the server takes the caller for."""
        return get_ident()

    def switch(self, synchronous: bool) -> None:
        if (participant := self._participant()) is None:
            return
        if not synchronous:
            self._allowed_s.pop(participant, None)
        elif not self.is_synchronous:
            self._allowed_s[participant] = 0.0

    def cue(self, step_s: float | None) -> int:
        if self.is_synchronous and (participant := self._participant()) is not None:
            self._allowed_s[participant] = step_s or DEFAULT_STEP_S
        return 1

    def take(self, delta_s: float) -> None:
        self._allowed_s = {client: span_s - delta_s for client, span_s in self._allowed_s.items()}

    def arrive(self) -> None:
        """A client has connected."""

    def hear(self) -> None:
        """A client has called."""

    def leave(self) -> None:
        self._allowed_s.pop(get_ident(), None)


class StaleTurns(OwnTurns):
    """CARLA-Air with an older rpclib: it takes a client that comes or goes for the one that called last.

    In the real server that depends on which of its threads wakes, and on the addresses of its sessions.
    """

    _SERVERS = 0  # the participant of every client that has none, until a departure removes it

    def __init__(self) -> None:
        super().__init__()
        self._numbers, self._session = itertools.count(1), local()
        self._last_caller = 0
        self._participants: dict[int, int] = {}
        self._servers: int | None = self._SERVERS

    def _participant(self) -> int | None:
        return self._participants.get(getattr(self._session, "number", -1), self._servers)

    def arrive(self) -> None:
        self._session.number = next(self._numbers)
        self._participants.setdefault(self._last_caller, self._session.number)

    def hear(self) -> None:
        self._last_caller = self._session.number

    def leave(self) -> None:
        gone = self._participants.pop(self._last_caller, self._SERVERS)
        self._allowed_s.pop(gone, None)
        if gone == self._SERVERS:
            self._servers = None
