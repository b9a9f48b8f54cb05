"""The clients that a synchronous world waits for. A client is known by the thread that serves its connection.

As in CARLA-Air, a cue asks for a span of time, and ticks run until it is used up. The span is the step as a
double and a tick's time is a float32, so a step that rounds down, such as 0.01 s, takes two ticks.
"""

import itertools
import math
from threading import get_ident, local

DEFAULT_STEP_S = 0.05


class SharedSyncClients:
    """CARLA 0.9.16's synchronous mode: one switch for all clients, and any client's cue makes a tick."""

    forces_settings = False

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
        """Ask for a tick, and return how many ticks ahead that tick is."""
        span_s = step_s or 1e-9  # any tick of a variable step uses that up
        self._allowed_s += span_s * self.is_synchronous
        return max(math.ceil(self._allowed_s / span_s - 1e-6), 1) if step_s else 1

    def take(self, delta_s: float) -> None:
        self._allowed_s = max(self._allowed_s - delta_s, 0.0)

    def on_connect(self) -> None:
        """A client has connected. CARLA 0.9.16 does not tell clients apart."""

    def on_call(self) -> None:
        """A client has made a call."""

    def on_disconnect(self) -> None:
        """The world stays as the client left it."""


class SeparateSyncClients:
    """CARLA-Air's synchronous mode, which waits for each participating client at every tick.

    The participants are the client that switched the mode on, and each client that has cued since.
    """

    forces_settings = True  # it forces synchronous mode with a fixed step, as long as it waits for any client

    def __init__(self) -> None:
        self._allowed_s: dict[int, float] = {}

    @property
    def is_synchronous(self) -> bool:
        return bool(self._allowed_s)

    @property
    def is_cued(self) -> bool:
        return all(span_s > 0 for span_s in self._allowed_s.values())

    def _participant(self) -> int | None:
        """The participant that the server takes the calling client for."""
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

    def on_connect(self) -> None:
        """A client has connected."""

    def on_call(self) -> None:
        """A client has called."""

    def on_disconnect(self) -> None:
        self._allowed_s.pop(get_ident(), None)


class StaleSyncClients(SeparateSyncClients):
    """CARLA-Air's synchronous mode with an older rpclib, which confuses its clients.

    It takes a client that connects or disconnects for the client that called last. In the real server, that
    depends on which of its threads wakes, and on the addresses of its sessions.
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

    def on_connect(self) -> None:
        self._session.number = next(self._numbers)
        self._participants.setdefault(self._last_caller, self._session.number)

    def on_call(self) -> None:
        self._last_caller = self._session.number

    def on_disconnect(self) -> None:
        gone = self._participants.pop(self._last_caller, self._SERVERS)
        self._allowed_s.pop(gone, None)
        if gone == self._SERVERS:
            self._servers = None
