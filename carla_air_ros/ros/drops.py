"""Why samples are dropped, and how many."""

import threading
from typing import NamedTuple


class DropCause(NamedTuple):
    """One reason for dropping a sample. The code that sees a cause defines it."""

    seen: str  # a clause that follows "because"
    remedy: str  # whole sentences, without lockstep: `Diagnostics` adds that where it is possible
    is_too_slow: bool = False  # something fell behind the ticks, and lockstep would have waited for it


SLOW_TO_SEND = DropCause(
    "sending them to a subscriber is slow",
    "End or resume any suspended subscriber of these topics. A killed subscriber slows them for about 20 s.",
    is_too_slow=True,
)
REFUSED_BY_MIDDLEWARE = DropCause(
    "the ROS middleware refused to send them",
    "If a reliable subscriber has stopped reading, end that subscriber or make it best effort.",
)


class DropCounter:
    """The dropped samples of one topic. Any thread may use it."""

    def __init__(self) -> None:
        self.total = 0
        self._recent: dict[DropCause, None] = {}  # an ordered set
        self._lock = threading.Lock()

    def add(self, cause: DropCause, count: int) -> None:
        with self._lock:
            self.total += count
            if count:
                self._recent[cause] = None

    def take_recent(self) -> list[DropCause]:
        """Return the causes of the drops since the last call."""
        with self._lock:
            recent, self._recent = self._recent, {}
        return list(recent)
