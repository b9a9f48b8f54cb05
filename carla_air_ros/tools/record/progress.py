"""Shows how far a recording is: one line that changes on a terminal, and a line now and then in a log."""

import contextlib
import sys
import time

TERMINAL_PERIOD_S, LOG_PERIOD_S = 0.2, 5.0


class ProgressLine:
    """Prints a recording's ticks, rate and size to stderr."""

    def __init__(self, total_ticks: int | None) -> None:
        self._total = f" of {total_ticks:,}" if total_ticks else ""
        self._is_terminal = sys.stderr.isatty()
        self._start = self._due = time.monotonic()

    def show(self, ticks: int, missing: int, size_bytes: int) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + (TERMINAL_PERIOD_S if self._is_terminal else LOG_PERIOD_S)
            rate = ticks / max(now - self._start, 1e-9)
            line = f"tick {ticks:,}{self._total}, {rate:.1f} per second, {size_bytes / 1e6:,.0f} MB"
            self._print(line + (f", {missing:,} missing" if missing else ""))

    def _print(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not cost the recording
            sys.stderr.write(f"\r\033[K{line}" if self._is_terminal else f"{line}\n")
            sys.stderr.flush()

    def close(self) -> None:
        if self._is_terminal:
            self._print("")
