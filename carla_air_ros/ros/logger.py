"""A node's log, in which a warning that keeps recurring appears only now and then."""

import time

from rclpy.node import Node

WARNING_PERIOD_S = 5.0
MAX_WARNING_KEYS = 1000
# A launch file starts the simulator and the nodes together, and the simulator needs longer.
START_S = 30.0
WAITING_PERIOD_S = 10.0
MAX_CHARACTERS = 4000


def _shortened(text: str) -> str:
    """A text may quote a user's input of any length. Its start and its end have the cause and the remedy."""
    if (excess := len(text) - MAX_CHARACTERS) <= 0:
        return text
    return f"{text[: MAX_CHARACTERS // 2]} [{excess} characters left out] {text[-MAX_CHARACTERS // 2 :]}"


class ThrottledLogger:
    """A logger that throttles warnings by a key. rclpy throttles by the line of code, which is too coarse."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._warned_at: dict[str, float] = {}
        self._started_at = time.monotonic()

    def info(self, text: str) -> None:
        self._logger.info(_shortened(text))

    def warn(self, text: str, key: str | None = None, period_s: float = WARNING_PERIOD_S) -> None:
        """Log a warning. Warnings with the same `key` are logged at most once per period."""
        if key is None or self._is_due(key, period_s):
            self._logger.warning(_shortened(text))

    def waiting(self, text: str, remedy: str) -> None:
        """Say that the node waits for a simulator. That is no warning while the simulator may be starting."""
        if time.monotonic() > self._started_at + START_S:
            self.warn(f"{text}. {remedy}", key="waiting", period_s=WAITING_PERIOD_S)
        elif self._is_due("starting", START_S):
            self.info(text)

    def _is_due(self, key: str, period_s: float) -> bool:
        now = time.monotonic()
        if now < self._warned_at.get(key, -period_s) + period_s:
            return False
        if len(self._warned_at) > MAX_WARNING_KEYS:
            self._warned_at.clear()
        self._warned_at[key] = now
        return True
