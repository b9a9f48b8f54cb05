"""Ends a process that has frozen. Some calls of `carla` hold the GIL while its server is silent."""

import faulthandler
import subprocess
import time

FEEDING_PERIOD_S = 1.0


class Watchdog:
    """`faulthandler`'s timer needs no GIL, and exits with status 1. It cannot say why, so a shell does."""

    def __init__(self, patience_s: float, last_words: str) -> None:
        self._patience_s, self._fed_at = patience_s, 0.0
        self._speaker = subprocess.Popen(
            ["sh", "-c", 'if read -r _; then printf "%s\\n" "$0" >&2; cat >/dev/null; fi', last_words],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def feed(self) -> None:
        if self._speaker.stdin and time.monotonic() > self._fed_at + FEEDING_PERIOD_S:
            self._fed_at = time.monotonic()
            faulthandler.dump_traceback_later(self._patience_s, exit=True, file=self._speaker.stdin)
