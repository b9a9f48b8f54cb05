"""The process behind one environment. It holds the ROS node, and the sandbox and bridge if they are its own.

So the user's process may fork, use threads or have a ROS context of its own. SIGTERM ends this one in order,
and so does the end of the user's process.
"""

import contextlib
import pickle
import select
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, cast

import numpy as np

from carla_air_ros.client import SandboxConfig, Sensor, Simulation, connect, required_rgb
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.environments.base import SimulationEnv
from carla_air_ros.tasks.environments.checks import checked_evaluation, checked_observation
from carla_air_ros.tasks.environments.process import TaskError
from carla_air_ros.tools.sandbox_setup import NO_DRONE_SETTINGS

SIGNAL_CHECK_MS = 200
_STEPS_TO_FIRST_RENDER = 2


def _connect(env: SimulationEnv) -> contextlib.AbstractContextManager[Simulation]:
    if env._is_guest:
        return connect(namespace=env._namespace, domain_id=env.domain_id, node_name=env.node_name)
    traffic = {"traffic_vehicles": env.traffic, "traffic_walkers": env.traffic_walkers}
    sandbox = SandboxConfig(
        map=env._map,
        airsim_settings=env.airsim_settings if env.has_drone else NO_DRONE_SETTINGS,
        rig=env.rig,
        real_time_factor=0.0,
        parameters={**traffic, "fixed_delta_seconds": env.step_s},
        simulator=env._simulator,
        is_ground_only=not env.has_drone,
    )
    return connect(sandbox, node_name=env.node_name)


class Worker:
    """The worker's side of an environment. It holds the world, and calls the task's methods in order."""

    def __init__(self, exit_stack: contextlib.ExitStack) -> None:
        self._exit_stack = exit_stack
        self._camera: Sensor | None = None
        self._steps, self._has_rendered = 0, False

    def connect(self, import_paths: list[str], pickled: bytes) -> int:
        sys.path[:] = import_paths  # the task's module must import as it did for the user
        env = self._env = pickle.loads(pickled)
        env.sim = self._exit_stack.enter_context(_connect(env))
        env.sim.hold()
        env.set_up()
        if env.render_mode is not None:
            self._camera = env.render_camera()
            self._camera.enable()
        return env.sim.domain_id

    def reset(self, seed: int, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        env = self._env
        env.sim.hold()
        env.np_random = np.random.default_rng(seed)
        env.reset_world(seed % 2**31)
        env.start(options)
        env.sim.step()
        info = env.on_started()
        return checked_observation(env.observation_space, env.observe()), info or {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env, total = self._env, 0.0
        self._steps += 1
        if self._camera is not None and self._steps == _STEPS_TO_FIRST_RENDER and not self._has_rendered:
            self._camera.disable()  # trainers ask for a render mode that they never use
        for _ in range(env.frame_skip):
            env.act(action)
            env.sim.step()
            reward, terminated, truncated, info = checked_evaluation(env.evaluate())
            total += reward
            if terminated or truncated:
                break
        return checked_observation(env.observation_space, env.observe()), total, terminated, truncated, info

    def render(self) -> np.ndarray:
        assert self._camera is not None
        self._has_rendered = True
        return required_rgb(self._camera)


def _for_owner(error: Exception) -> BridgeError:
    """The error that is being handled, in a form that the user's process can unpickle."""
    if type(error) in (BridgeError, ConfigError, TaskError):
        return cast(BridgeError, error)
    return TaskError(f"the task has failed in its worker process:\n{traceback.format_exc().rstrip()}")


def _pickled(number: int, value: Any) -> bytes:
    try:
        return pickle.dumps((number, value))
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise TaskError(
            f"the observation and info must be plain data, without vehicles or sensors: {error}"
        ) from None


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise SystemExit(0)


def serve(owner: Connection) -> None:
    """Answer the environment's requests until it ends.

    A request is a number, a method and its arguments. An answer is that number, and a value or an error.
    """
    signal.signal(signal.SIGTERM, _leave)
    requests = select.poll()  # `owner.poll` would make a selector for each step
    requests.register(owner, select.POLLIN)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as exit_stack:
        worker = Worker(exit_stack)
        try:
            while True:
                while not requests.poll(SIGNAL_CHECK_MS):  # a signal that another thread took shows on waking
                    pass
                number, method, arguments = owner.recv()
                try:
                    answer = _pickled(number, getattr(worker, method)(*arguments))
                except Exception as error:
                    answer = pickle.dumps((number, _for_owner(error)))
                owner.send_bytes(answer)
        finally:
            signal.signal(signal.SIGTERM, lambda *_: None)  # nothing may cut the cleaning up short


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
