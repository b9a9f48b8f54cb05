"""The base class. It imports no ROS: a worker process is the bridge's client."""

import abc
import functools
import os
import pickle
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import gymnasium

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import as_namespace
from carla_air_ros.tasks.environments.checks import checked_action
from carla_air_ros.tasks.environments.options import MOST_FRAME_SKIP, MOST_TRAFFIC, simulator_address, whole
from carla_air_ros.tasks.environments.process import WorkerProcess
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS

if TYPE_CHECKING:
    from carla_air_ros.client import Sensor, Simulation
    from carla_air_ros.client.local_sandbox import Document


class Evaluation(NamedTuple):
    """What one tick has earned, and whether it ends the episode."""

    reward: float
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] | None = None


class SimulationEnv(gymnasium.Env, abc.ABC):
    """The base class of a Gymnasium environment on the bridge. Nothing starts before the first `reset`.

    A subclass sets the two spaces, and defines `start`, `act`, `evaluate` and `observe`. These and `set_up`
    run on a copy of the object in a worker process, where `self.sim` is the client's `Simulation`.

    By default it has a sandbox and a bridge of its own. With `simulator` it starts only the bridge,
    and with `domain_id` it uses the bridge that runs in that ROS domain.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    # The world that the environment starts. A subclass may override each.
    rig: "Document" = BARE_RIG
    airsim_settings: "Document" = QUICK_SETTINGS  # of the sandbox, if `has_drone`
    has_drone = True
    step_s = 0.05
    traffic = traffic_walkers = 0
    node_name = "environment"  # which other clients are told when this one holds the world

    _worker: WorkerProcess | None = None

    def __init__(
        self,
        *,
        rig: "Document | None" = None,
        traffic: int | None = None,
        traffic_walkers: int | None = None,
        map: str | os.PathLike[str] | None = None,
        simulator: tuple[str, int, int] | None = None,
        domain_id: int | None = None,
        namespace: str = "",
        frame_skip: int = 1,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            # Trainers catch a TypeError, and try again without a render mode.
            raise TypeError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}")
        counts = {"traffic": traffic, "traffic_walkers": traffic_walkers}
        of_world = {**counts, "rig": rig, "map": map, "simulator": simulator}
        if domain_id is not None and (given := [k for k, value in of_world.items() if value is not None]):
            raise ConfigError(f"domain_id names a bridge that runs: leave out {' and '.join(given)}")
        if domain_id is None and namespace:
            raise ConfigError("namespace needs domain_id")
        if map is not None and simulator is not None:
            raise ConfigError("map is the sandbox's, and cannot go with simulator")
        for name, count in counts.items():
            if count is not None:
                setattr(self, name, whole(name, count, 0, MOST_TRAFFIC))
        if rig is not None:
            self.rig = rig
        self.frame_skip = whole("frame_skip", frame_skip, 1, MOST_FRAME_SKIP)
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": 1 / (self.step_s * self.frame_skip)}
        if render_mode is None and (simulator, domain_id) != (None, None):
            # Gymnasium's checker starts a second environment for each mode, and one world cannot serve two.
            self.metadata["render_modes"] = []
        self._map = None if map is None else os.path.abspath(os.path.expanduser(map))
        self._simulator = None if simulator is None else simulator_address(simulator)
        self._namespace, self._is_guest = as_namespace(namespace), domain_id is not None
        # That of its own bridge is known after the first reset.
        self.domain_id = None if domain_id is None else whole("domain_id", domain_id, 0, 232)

    @functools.cached_property
    def sim(self) -> "Simulation":
        """The client's connection, which the worker process puts in the place of this property."""
        raise AttributeError("self.sim exists only in the worker process: use it in set_up, not in __init__")

    def set_up(self) -> None:
        """Find the vehicles, and spawn sensors. This runs once, before the first episode."""

    def reset_world(self, seed: int) -> None:
        """Put the whole world back at its start. This runs before each `start`."""
        self.sim.reset(seed, keep_spawned=True)

    @abc.abstractmethod
    def start(self, options: dict[str, Any]) -> None:
        """Place the vehicles for an episode, by draws from `self.np_random`. One tick follows."""

    def on_started(self) -> dict[str, Any] | None:
        """This runs after that tick, and before the first observation. It may return the reset's `info`."""
        return None

    @abc.abstractmethod
    def act(self, action: Any) -> None:
        """Send the commands for an action. This runs before each tick."""

    @abc.abstractmethod
    def evaluate(self) -> Evaluation:
        """Score the last tick. This runs after each tick."""

    @abc.abstractmethod
    def observe(self) -> Any:
        """The observation of the last tick. This runs at the end of each `reset` and `step`."""

    def render_camera(self) -> "Sensor":
        """The colour camera for `render`. By default it follows the first car, or else the drone."""
        from carla_air_ros.client import mount

        vehicle = self.sim.car(sensors=()) if self.sim.car_names() else self.sim.drone(sensors=())
        lens = {"image_size_x": 640, "image_size_y": 360, "fov": 100}
        return vehicle.require_sensor("sensor.camera.rgb", "render", mount(-16.0, 0.0, 10.0, 15.0), **lens)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_worker": None}

    def _env_for_worker(self) -> "SimulationEnv":
        """The object that the worker process gets a copy of."""
        return self

    def _pickled(self) -> bytes:
        if not hasattr(self, "frame_skip"):
            raise ConfigError(f"{type(self).__name__}.__init__ must call super().__init__()")
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(self, name, None), gymnasium.Space):
                raise ConfigError(f"{type(self).__name__}.__init__ must set {name} to a Gymnasium space")
        try:
            return cloudpickle.dumps(self._env_for_worker())
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"{type(self).__name__} cannot be copied to its worker process: {error}. "
                "Create such an object in set_up, and not in __init__."
            ) from None

    def _running(self) -> WorkerProcess:
        if self._worker is None or not self._worker.is_usable:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._worker

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if self._worker is None or not self._worker.is_usable:
            pickled, worker = self._pickled(), WorkerProcess()
            try:
                self.domain_id = worker.ask("connect", sys.path, pickled)
            except BaseException:
                worker.end()
                raise
            self._worker = worker
        return self._worker.ask("reset", int(self.np_random.integers(2**63)), options or {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        # Here, and not in the worker, a wrong action does not end the episode.
        action = checked_action(self._env_for_worker().action_space, action)
        return self._running().ask("step", action)

    def render(self) -> Any:
        return None if self.render_mode is None else self._running().ask("render")

    def close(self) -> None:
        if self._worker is not None:
            self._worker.end()
        self._worker = None
