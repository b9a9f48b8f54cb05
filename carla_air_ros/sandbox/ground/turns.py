"""Whom a synchronous world waits for. A client is known by the thread that serves its connection.

As in CARLA-Air, a cue asks for a span of time, and frames run until it is used up. The span is the step as a
double and a frame's time is a float32, so a step that rounds down, such as 0.01 s, takes two frames.
"""

import math
from threading import get_ident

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

    def switch(self, synchronous: bool) -> None:
        if not synchronous:
            self.leave()
        elif not self.is_synchronous:
            self._allowed_s[get_ident()] = 0.0

    def cue(self, step_s: float | None) -> int:
        if self.is_synchronous:
            self._allowed_s[get_ident()] = step_s or DEFAULT_STEP_S
        return 1

    def take(self, delta_s: float) -> None:
        self._allowed_s = {client: span_s - delta_s for client, span_s in self._allowed_s.items()}

    def leave(self) -> None:
        self._allowed_s.pop(get_ident(), None)
