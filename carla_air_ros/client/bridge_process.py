"""The bridge as a child process."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from carla_air_ros.errors import BridgeError, ConfigError

EXIT_WAIT_S = 30.0
_PR_SET_PDEATHSIG = 1


class BridgeProcess:
    """A context manager. `show` gets each line that the bridge logs."""

    def __init__(
        self,
        parameters: dict[str, Any],
        show: Callable[[str], None],
        domain_id: int | None = None,
        verb: str = "bridge",
    ) -> None:
        values = [f"{name}:={json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items()]
        paths = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])])
        domain = {} if domain_id is None else {"ROS_DOMAIN_ID": str(domain_id)}
        prctl = ctypes.CDLL(None).prctl
        self._process = subprocess.Popen(
            [sys.executable, "-m", "carla_air_ros", verb, "--ros-args"]
            + [word for value in values for word in ("-p", value)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env={**os.environ, **domain, "PYTHONPATH": os.pathsep.join(paths)},
            start_new_session=True,  # Ctrl+C is for the parent, which ends its children in order
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        self._logger = threading.Thread(target=self._forward, args=(show,), daemon=True)
        self._logger.start()

    def _forward(self, show: Callable[[str], None]) -> None:
        for line in self._process.stdout or ():
            show(line.rstrip())

    def check(self) -> None:
        if (code := self._process.poll()) is not None:
            self._logger.join(1.0)
            kind = ConfigError if code == ConfigError.exit_code else BridgeError
            raise kind(f"the bridge ended with status {code}")

    def __enter__(self) -> "BridgeProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(EXIT_WAIT_S)
        finally:
            self._process.kill()
        self._logger.join(1.0)
