"""The bridge as a child process."""

import json
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Any

from carla_air_ros import child_process
from carla_air_ros.errors import BridgeError, ConfigError

EXIT_WAIT_S = 30.0


class BridgeProcess:
    """A bridge that ends with its `with` block, or with this process. `show` gets each line that it logs."""

    def __init__(
        self,
        verb: str,
        parameters: Mapping[str, Any],
        namespace: str,
        environment: Mapping[str, str],
        show: Callable[[str], None],
    ) -> None:
        arguments = [verb, "--ros-args", *(("-r", f"__ns:={namespace}") if namespace else ())]
        for name, value in parameters.items():
            arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False, default=str)}"]
        self._process = child_process.start_module(
            "carla_air_ros",
            *arguments,
            environment=environment,
            ends_with_parent=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._show, self._verb = show, verb
        self._error: list[str] = []  # its last words, which `check` raises and so need not be shown
        self._was_error_raised = False
        self._logger = threading.Thread(target=self._forward, daemon=True)
        self._logger.start()

    def _forward(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in map(str.rstrip, lines):
                if self._error or line.startswith(f"{self._verb}: "):  # as `__main__` reports an error
                    self._error.append(line)
                else:
                    self._show(line)

    def check(self) -> None:
        """Raise if the bridge has ended."""
        if (code := self._process.poll()) is not None:
            self._logger.join(1.0)
            kind = ConfigError if code == ConfigError.exit_code else BridgeError
            self._was_error_raised = True
            cause = "\n".join(self._error).removeprefix(self._verb)
            raise kind(f"the bridge ended with status {code}{cause}")

    def __enter__(self) -> "BridgeProcess":
        return self

    def __exit__(self, *_: object) -> None:
        child_process.stop(self._process, EXIT_WAIT_S)
        self._logger.join(1.0)
        for line in () if self._was_error_raised else self._error:
            self._show(line)
