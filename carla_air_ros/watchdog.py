"""Ends a process that has frozen. Some calls of `carla` hold the GIL while its server is silent.

The timer is `faulthandler`'s, which needs no GIL, but can only dump the threads. So a child process, which
runs this module, finds out why the feeding has stopped, and prints that when the dump comes.
"""

import contextlib
import faulthandler
import json
import os
import select
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from carla_air_ros import rpc
from carla_air_ros.child_process import start_module

FEEDING_PERIOD_S = 1.0
LONGEST_EXIT_S = 120.0
_FOOD = b"\0"
_POLL_S = 0.25


class Watched(NamedTuple):
    """A process, and the simulator that could freeze it. `call` is a method and its arguments."""

    verb: str
    simulator: str
    host: str
    port: int
    call: rpc.Call
    timeout_s: float


class Watchdog:
    """A timer that ends the process with status 1 and a message, unless `feed` is called in time."""

    def __init__(self, watched: Watched) -> None:
        self._timeout_s, self._fed_at = watched.timeout_s, 0.0
        self._reporter = start_module(
            __name__, json.dumps(watched), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0
        )

    def feed(self) -> None:
        if (pipe := self._reporter.stdin) and time.monotonic() > self._fed_at + FEEDING_PERIOD_S:
            self._fed_at = time.monotonic()
            faulthandler.dump_traceback_later(self._timeout_s, exit=True, file=pipe)
            with contextlib.suppress(BrokenPipeError):
                pipe.write(_FOOD)

    def allow_slow_exit(self) -> None:
        """Feed from a thread, for a while. A call that holds the GIL still ends the process in time."""

        def keep_feeding(until: float) -> None:
            while time.monotonic() < until:
                self.feed()
                time.sleep(_POLL_S)

        threading.Thread(target=keep_feeding, args=(time.monotonic() + LONGEST_EXIT_S,), daemon=True).start()


def _is_stopped(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "Tt"
    return False


def _ask_server(watched: Watched) -> str:
    """Say what has frozen the process, if it is its simulator."""
    timeout_s = max(watched.timeout_s / 4, 2.0)
    try:
        with contextlib.closing(rpc.Connection(watched.host, watched.port, timeout_s)) as server:
            server.call(*watched.call)
    except rpc.RemoteError:
        pass
    except OSError as error:
        return (
            f"lost {watched.simulator} at {watched.host}:{watched.port} ({error}), and a call to it has "
            f"frozen the process for {watched.timeout_s:g} s. Check the simulator and the network."
        )
    return ""


def _report(watched: Watched) -> None:
    parent, span = os.getppid(), f"{watched.timeout_s:g} s"
    fed_at, cause, dump = time.monotonic(), None, b""
    while not dump:
        began = time.monotonic()
        is_ready = select.select([0], [], [], _POLL_S)[0]
        # A paused container suspends this process too.
        if _is_stopped(parent) or time.monotonic() > began + watched.timeout_s * 0.75:
            cause = f"exiting, because the process was suspended for more than {span}. Start it again."
        if is_ready:
            if not (data := os.read(0, 1 << 16)):
                return
            if not (dump := data.lstrip(_FOOD)):
                fed_at, cause = time.monotonic(), None
        elif cause is None and time.monotonic() > fed_at + watched.timeout_s / 2:
            cause = _ask_server(watched)
    cause = _ask_server(watched) if cause is None else cause
    unexplained = f"exiting, because the process froze for {span}. Please report where its threads were:"
    print(f"{watched.verb}: {cause or unexplained}", file=sys.stderr, flush=True)
    dump += sys.stdin.buffer.read()
    if not cause:
        sys.stderr.buffer.write(dump)


if __name__ == "__main__":
    _report(Watched(*json.loads(sys.argv[1])))
