"""Ends a process that has frozen. Some calls of `carla` hold the GIL while its server is silent."""

import faulthandler
import subprocess
import time

FEEDING_PERIOD_S = 1.0


class Watchdog:
    """A timer that ends the process with status 1 and a message, unless `feed` is called in time.

    It uses `faulthandler`, which needs no GIL. That cannot print a message, so a shell does.
    """

    def __init__(self, timeout_s: float, message: str) -> None:
        self._timeout_s, self._fed_at = timeout_s, 0.0
        self._printer = subprocess.Popen(
            ["sh", "-c", 'if read -r _; then printf "%s\\n" "$0" >&2; cat >/dev/null; fi', message],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def feed(self) -> None:
        if self._printer.stdin and time.monotonic() > self._fed_at + FEEDING_PERIOD_S:
            self._fed_at = time.monotonic()
            faulthandler.dump_traceback_later(self._timeout_s, exit=True, file=self._printer.stdin)
