"""A node's log, in which a warning that keeps recurring appears only now and then."""

import time

from rclpy.node import Node

WARNING_PERIOD_S = 5.0
MAX_WARNING_KEYS = 1000


class ThrottledLogger:
    """A logger that throttles warnings by a key. rclpy throttles by the line of code, which is too coarse."""

    def __init__(self, node: Node) -> None:
        self._logger = node.get_logger()
        self._warned_at: dict[str, float] = {}

    def info(self, text: str) -> None:
        self._logger.info(text)

    def warn(self, text: str, key: str | None = None, period_s: float = WARNING_PERIOD_S) -> None:
        """Log a warning. Warnings with the same `key` are logged at most once per period."""
        if key is not None:
            now = time.monotonic()
            if now < self._warned_at.get(key, -period_s) + period_s:
                return
            if len(self._warned_at) > MAX_WARNING_KEYS:
                self._warned_at.clear()
            self._warned_at[key] = now
        self._logger.warning(text)
