"""Starts and stops this package's modules as child processes. It needs only the standard library."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def start_module(
    module: str,
    *arguments: str,
    environment: Mapping[str, str] | None = None,
    ends_with_parent: bool = False,
    **popen_options: Any,
) -> "subprocess.Popen[Any]":
    """Run `python -m module arguments` so that it can import this package, installed or not.

    `environment` is added to this process's. The child has a session of its own, so Ctrl+C reaches only the
    parent, which ends its children in order. With `ends_with_parent`, the child gets SIGTERM when this
    process ends in any way. The other options are those of `subprocess.Popen`; stdin is empty by default.
    """
    variables = {**os.environ, **(environment or {})}
    paths = filter(None, [variables.get("PYTHONPATH"), str(Path(__file__).parents[1])])
    variables["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, "-m", module, *arguments]
    options = {"stdin": subprocess.DEVNULL, "env": variables, "start_new_session": True, **popen_options}
    if not ends_with_parent:
        return subprocess.Popen(command, **options)
    started: Future[subprocess.Popen[Any]] = Future()
    threading.Thread(target=_be_parent, args=(command, options, started), name=module, daemon=True).start()
    try:
        return started.result()
    except KeyboardInterrupt:  # nobody would hold the child
        started.result().kill()
        raise


def _be_parent(command: list[str], options: dict[str, Any], started: "Future[subprocess.Popen[Any]]") -> None:
    """Start the child, and live as long as it does: Linux signals it when the starting *thread* ends."""
    try:
        process = subprocess.Popen(command, preexec_fn=_death_signal_setter(), **options)
    except Exception as error:
        started.set_exception(error)
        return
    started.set_result(process)
    with contextlib.suppress(ChildProcessError):
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)


def _death_signal_setter() -> Callable[[], None]:
    prctl, parent_pid = ctypes.CDLL(None).prctl, os.getpid()

    def set_death_signal() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        if os.getppid() != parent_pid:  # the parent died before the signal was set
            os._exit(1)

    return set_death_signal


def stop(process: "subprocess.Popen[Any]", timeout_s: float) -> None:
    """Send SIGTERM, and SIGKILL after `timeout_s` or an interruption. Return when the process has ended."""
    process.terminate()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout_s)
    finally:
        process.kill()
        process.wait()
