"""The Gymnasium environment. It imports no ROS: a process of its own is the bridge's client."""

import itertools
import math
import multiprocessing
import numbers
import os
import subprocess
import weakref
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from carla_air_ros import child_process
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.names import as_namespace
from carla_air_ros.tasks.follow_car import rules

DEFAULT_TRAFFIC, MOST_TRAFFIC, MOST_PIXELS_PER_SIDE = 15, 500, 4096
EXIT_WAIT_S = 60.0


def _end(process: "subprocess.Popen[bytes]", owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # and not a fork of it
        child_process.stop(process, EXIT_WAIT_S)


class _Worker:
    """The environment's child process. `end` runs at the latest when this is collected, or Python exits."""

    def __init__(self) -> None:
        self.owner_pid, self._numbers = os.getpid(), itertools.count()
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            process = child_process.start_module(
                f"{__package__}.worker",
                str(theirs.fileno()),
                ends_with_parent=True,
                pass_fds=[theirs.fileno()],
            )
        self.end = weakref.finalize(self, _end, process, self.owner_pid)

    def ask(self, method: str, argument: Any) -> Any:
        number, answered = next(self._numbers), None
        try:
            self._connection.send((number, method, argument))
            while answered != number:  # Ctrl+C may have left an answer unread
                answered, answer = self._connection.recv()
        except (EOFError, ConnectionError):
            answer = BridgeError("the environment's process has ended; it printed the cause, if it could")
        if isinstance(answer, BridgeError):
            self.end()
            raise answer
        return answer


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ConfigError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def _size(camera: Any) -> tuple[int, int]:
    if not isinstance(camera, list | tuple) or len(camera) != 2:
        raise ConfigError(f"camera must be (width, height), not {camera!r}")
    width, height = (_whole("a side of the camera", side, 1, MOST_PIXELS_PER_SIDE) for side in camera)
    return width, height


def _address(simulator: Any) -> tuple[str, int, int]:
    if not isinstance(simulator, list | tuple) or len(simulator) != 3 or not isinstance(simulator[0], str):
        raise ConfigError(f"simulator must be (host, CARLA's port, AirSim's port), not {simulator!r}")
    carla_port, airsim_port = (_whole("a port of the simulator", port, 1, 65535) for port in simulator[1:])
    return simulator[0], carla_port, airsim_port


class FollowCar(gymnasium.Env):
    """A drone keeps a viewpoint over a car in traffic. Nothing starts before the first `reset`.

    By default it has a sandbox and a bridge of its own. With `simulator` it starts only the bridge,
    and with `domain_id` it uses the bridge that runs in that ROS domain.
    """

    def __init__(
        self,
        *,
        camera: Sequence[int] | None = None,
        traffic: int | None = None,
        map: str | os.PathLike[str] | None = None,
        simulator: tuple[str, int, int] | None = None,
        domain_id: int | None = None,
        namespace: str = "",
        car: str | None = None,
        drone: str | None = None,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:  # trainers ask for one, and try again without it after a TypeError
            raise TypeError("it has no render mode; camera=(width, height) puts images in the observation")
        if domain_id is not None and (traffic, map, simulator) != (None, None, None):
            raise ConfigError("domain_id names a bridge that runs: leave out traffic, map and simulator")
        if domain_id is None and namespace:
            raise ConfigError("namespace needs domain_id")
        if map is not None and simulator is not None:
            raise ConfigError("map is the sandbox's, and cannot go with simulator")
        self._setup = rules.Setup(
            camera=None if camera is None else _size(camera),
            traffic=_whole("traffic", DEFAULT_TRAFFIC if traffic is None else traffic, 0, MOST_TRAFFIC),
            map=None if map is None else os.path.abspath(os.path.expanduser(map)),
            simulator=None if simulator is None else _address(simulator),
            domain_id=None if domain_id is None else _whole("domain_id", domain_id, 0, 232),
            namespace=as_namespace(namespace),
            car=car,
            drone=drone,
        )
        box = gymnasium.spaces.Box
        spaces: dict[str, Any] = {key: box(-most, most) for key, most in rules.LIMITS.items()}
        if size := self._setup.camera:
            spaces["camera"] = box(0, 255, (size[1], size[0], 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict(spaces)
        self.action_space = box(-1.0, 1.0, (3,), np.float32)
        self.domain_id = self._setup.domain_id  # its own is known after the first reset
        self._worker: _Worker | None = None

    def _running(self) -> _Worker | None:
        worker = self._worker
        return worker if worker and worker.end.alive and worker.owner_pid == os.getpid() else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if (worker := self._running()) is None:
            worker = _Worker()
            try:
                self.domain_id = worker.ask("start", self._setup)
            except BaseException:
                worker.end()
                raise
            self._worker = worker
        packed, info = worker.ask("reset", int(self.np_random.integers(2**63)))
        return rules.unpack(packed, self._setup.camera), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        shares = np.asarray(action, float)
        if shares.shape != (3,) or not all(map(math.isfinite, shares.tolist())):
            raise ValueError(f"an action is three finite numbers, not {action!r}")
        if (worker := self._running()) is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        pairs = zip(shares.tolist(), rules.TOP_SPEEDS_M_S, strict=True)
        velocity = tuple(min(max(share, -1.0), 1.0) * top_m_s for share, top_m_s in pairs)
        packed, reward, is_over, info = worker.ask("step", velocity)
        return rules.unpack(packed, self._setup.camera), reward, is_over, False, info

    def close(self) -> None:
        if self._worker is not None:
            self._worker.end()
        self._worker = None
