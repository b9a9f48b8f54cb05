"""The sandbox as a child process. It cannot be a thread: the `carla` client holds the GIL in some calls."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence

from carla_air_ros import child_process

_READY = re.compile(r"sandbox ready: CARLA on \S+:(\d+), AirSim on \S+:(\d+)")


class Sandbox:
    """A sandbox process, as a context manager. A port of None is a free one, known after `start`.

    `map` is an OpenDRIVE file, `settings` an AirSim settings.json, `ned_origin` a point in CARLA metres,
    and `options` are further flags of `python -m carla_air_ros sandbox`.
    """

    def __init__(
        self,
        *,
        carla_port: int | None = None,
        airsim_port: int | None = None,
        map: str | os.PathLike[str] | None = None,
        settings: str | os.PathLike[str] | None = None,
        ned_origin: Sequence[float] | None = None,
        seed: int = 0,
        options: Iterable[object] = (),
    ) -> None:
        self.carla_port = carla_port or 0
        self.airsim_port = airsim_port or 0
        self.pid: int | None = None
        self._process: subprocess.Popen[str] | None = None
        self._flags = [f"--seed={seed}", *(str(option) for option in options)]
        if map is not None:
            self._flags.append(f"--map={os.fspath(map)}")
        if settings is not None:
            self._flags.append(f"--settings={os.fspath(settings)}")
        if ned_origin is not None:
            self._flags += ["--ned-origin", *(f"{value:.9f}" for value in ned_origin)]

    def start(self) -> "Sandbox":
        """Return once the sandbox serves, or raise RuntimeError with its message. Restarts keep the ports."""
        if self._process is not None:
            raise RuntimeError("this sandbox has been started already")
        ports = [f"--carla-port={self.carla_port}", f"--airsim-port={self.airsim_port}"]
        self._process = child_process.start_module(
            "carla_air_ros",
            *("sandbox", f"--parent-pid={os.getpid()}", *ports, *self._flags),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self.pid = self._process.pid
        try:
            self._await_ready(self._process)
        except BaseException:
            self.stop()
            raise
        return self

    def _await_ready(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout is not None
        lines = []
        for line in process.stdout:
            if ready := _READY.match(line):
                self.carla_port, self.airsim_port = int(ready[1]), int(ready[2])
                threading.Thread(target=_forward, args=(process,), daemon=True).start()
                return
            lines.append(line)
        process.stdout.close()
        if (status := process.wait()) != 2:  # a refusal speaks for itself
            lines.append(f"the sandbox ended with status {status} before it was ready")
        raise RuntimeError("".join(lines).strip())

    def stop(self) -> None:
        """End the process and wait for it. Does nothing if there is none."""
        process, self._process = self._process, None
        if process is not None:
            child_process.stop(process, timeout_s=5.0)

    def __enter__(self) -> "Sandbox":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


def _forward(process: "subprocess.Popen[str]") -> None:
    assert process.stdout is not None
    with process.stdout:
        for line in process.stdout:
            sys.stderr.write(line)
