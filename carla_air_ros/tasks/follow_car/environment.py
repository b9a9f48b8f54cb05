"""The Gymnasium environment. Only its worker process imports ROS."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from carla_air_ros.tasks.environments import Evaluation, SimulationEnv
from carla_air_ros.tasks.environments.options import image_size
from carla_air_ros.tasks.follow_car import rules

_TASK_METHODS = (
    "set_up",
    "reset_world",
    "start",
    "on_started",
    "act",
    "evaluate",
    "observe",
    "render_camera",
)


def _overrides(env: "FollowCar", *methods: str) -> bool:
    return any(getattr(type(env), name) is not getattr(FollowCar, name) for name in methods)


class FollowCar(SimulationEnv):
    """A drone keeps a viewpoint over a car in traffic."""

    traffic, node_name = 15, "follow_car"

    def __init__(
        self,
        *,
        camera: Sequence[int] | None = None,
        car: str | None = None,
        drone: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._names, self._size_px = (car, drone), None if camera is None else image_size(camera)
        box = gymnasium.spaces.Box
        spaces: dict[str, Any] = {key: box(-most, most) for key, most in rules.LIMITS.items()}
        if size := self._size_px:
            spaces["camera"] = box(0, 255, (size[1], size[0], 3), np.uint8)
        self.observation_space = gymnasium.spaces.Dict(spaces)
        self.action_space = box(-1.0, 1.0, (3,), np.float32)
        # A subclass that only wraps `reset` and `step` may go on to set other spaces, or to open a file.
        is_wrapper = _overrides(self, "reset", "step") and not _overrides(self, *_TASK_METHODS)
        self._wrapped = copy.copy(self) if is_wrapper else None

    def _env_for_worker(self) -> SimulationEnv:
        return self._wrapped or self

    def set_up(self) -> None:
        from carla_air_ros.tasks.follow_car.episodes import Episodes

        self._episodes = Episodes(self.sim, *self._names, self._size_px)

    def reset_world(self, seed: int) -> None:
        super().reset_world(seed)
        self._world_seed = seed

    def start(self, options: dict[str, Any]) -> None:
        self._episodes.place_vehicles(self.np_random, self._world_seed)

    def on_started(self) -> dict[str, Any]:
        self._episodes.begin()
        self._state = self._episodes.state()
        return rules.evaluate(self._state, has_collided=False)[2]

    def act(self, action: np.ndarray) -> None:
        east, north, up = (action * rules.TOP_SPEEDS_M_S).tolist()
        self._episodes.fly((east, north, up))

    def evaluate(self) -> Evaluation:
        self._state = self._episodes.state()
        reward, is_over, info = rules.evaluate(self._state, self._episodes.has_collided)
        return Evaluation(reward, is_over, info=info)

    def observe(self) -> dict[str, np.ndarray]:
        return self._state | self._episodes.images()
