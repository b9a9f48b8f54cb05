"""Whom a synchronous world waits for. A client is known by the thread that serves its connection."""

from threading import get_ident


class SharedTurns:
    """CARLA 0.9.16: one switch for all, anyone's cue makes a tick, and cues add up."""

    def __init__(self) -> None:
        self.is_synchronous = False
        self._cues = 0

    @property
    def is_cued(self) -> bool:
        return self._cues > 0

    def switch(self, synchronous: bool) -> None:
        self.is_synchronous = synchronous
        self._cues *= synchronous

    def cue(self) -> int:
        """How many frames ahead the cued one is."""
        self._cues += self.is_synchronous
        return max(self._cues, 1)

    def take(self) -> None:
        self._cues = max(self._cues - 1, 0)

    def leave(self) -> None:
        """The world stays as the client left it."""


class OwnTurns:
    """CARLA-Air: the client that switched the mode on, and each that has cued, must cue every tick."""

    def __init__(self) -> None:
        self._has_cued: dict[int, bool] = {}

    @property
    def is_synchronous(self) -> bool:
        return bool(self._has_cued)

    @property
    def is_cued(self) -> bool:
        return all(self._has_cued.values())

    def switch(self, synchronous: bool) -> None:
        if not synchronous:
            self.leave()
        elif not self.is_synchronous:
            self._has_cued[get_ident()] = False

    def cue(self) -> int:
        if self.is_synchronous:
            self._has_cued[get_ident()] = True
        return 1

    def take(self) -> None:
        self._has_cued = dict.fromkeys(self._has_cued, False)

    def leave(self) -> None:
        self._has_cued.pop(get_ident(), None)
