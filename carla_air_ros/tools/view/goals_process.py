"""The `goals` node, which carries out the goals that the user clicks."""

import collections
import subprocess
import threading

from carla_air_ros import child_process

EXIT_WAIT_S = 10.0


class GoalsProcess:
    """A `goals` node as a child process. If the user runs one too, only one of the two obeys."""

    def __init__(self, namespace: str, domain_id: int) -> None:
        self._process = child_process.start_module(
            *("carla_air_ros", "goals", "--namespace", namespace),
            environment={"ROS_DOMAIN_ID": str(domain_id)},
            ends_with_parent=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        self._last_line = collections.deque([""], maxlen=1)
        threading.Thread(target=self._read_errors, name="goals errors", daemon=True).start()

    def _read_errors(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as lines:
            for line in lines:
                self._last_line.append(line.strip())

    @property
    def failure(self) -> str:
        """The warning for a node that has ended, or nothing."""
        if (code := self._process.poll()) is None:
            return ""
        return f"Goals do not work, because the node goals has ended with status {code}. {self._last_line[0]}"

    def close(self) -> None:
        child_process.stop(self._process, EXIT_WAIT_S)
