"""An environment's worker process, as the user's process sees it."""

import itertools
import multiprocessing
import os
import subprocess
import weakref
from typing import Any

from carla_air_ros import child_process
from carla_air_ros.errors import BridgeError, ConfigError

EXIT_WAIT_S = 60.0


class TaskError(ConfigError):
    """An environment's task has raised an exception, or returned a wrong value."""


def _end(process: "subprocess.Popen[bytes]", owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # and not a fork of it
        child_process.stop(process, EXIT_WAIT_S)


class WorkerProcess:
    """The environment's child process. `end` runs at the latest when this is collected, or Python exits."""

    def __init__(self) -> None:
        self._owner_pid, self._numbers = os.getpid(), itertools.count()
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            process = child_process.start_module(
                f"{__package__}.worker",
                str(theirs.fileno()),
                ends_with_parent=True,
                pass_fds=[theirs.fileno()],
            )
        self.end = weakref.finalize(self, _end, process, self._owner_pid)

    @property
    def is_usable(self) -> bool:
        return self.end.alive and self._owner_pid == os.getpid()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker. After an error the worker has ended."""
        number, answered = next(self._numbers), None
        try:
            self._connection.send((number, method, arguments))
            while answered != number:  # Ctrl+C may have left an answer unread
                answered, answer = self._connection.recv()
        except (EOFError, ConnectionError):
            answer = BridgeError("the environment's process has ended; it printed the cause, if it could")
        if isinstance(answer, BridgeError):
            self.end()
            raise answer
        return answer
