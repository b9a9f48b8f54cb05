"""`CarlaAir/Land-v0`, and the same task with the truck's speed as a further action.

Only their worker process imports ROS.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from carla_air_ros import frames
from carla_air_ros.tasks.environments import Evaluation, SimulationEnv
from carla_air_ros.tasks.environments.options import image_size
from carla_air_ros.tasks.follow_car import rules

TRUCK_M_S, TRUCK_RANGE_M_S = 4.0, 2.0  # the authors' speed, and how far their cooperation changes it
ROUTE_AHEAD_M = (5.0, 10.0, 20.0, 40.0)
CAMERAS = ("forward", "downward")
# The greatest magnitude of each number.
_LIMITS = {
    "drone": rules.LIMITS["drone"],
    "pad": np.append(rules.LIMITS["car"], np.float32(10.0)),
    "relative": rules.LIMITS["relative"],
    "route": np.full((2 * len(ROUTE_AHEAD_M),), 100.0, np.float32),
}
STATE_KEYS = ("drone", "pad", "relative")


def _bounded(key: str, numbers: Any) -> np.ndarray:
    return np.array(numbers, np.float32).clip(-_LIMITS[key], _LIMITS[key])


class Land(SimulationEnv):
    """A drone lands on a truck that drives at a constant speed."""

    rig = {"objects": [{"type": "vehicle.carlamotors.european_hgv", "id": "ego_vehicle"}]}
    node_name = "landing"
    _keys: tuple[str, ...] = STATE_KEYS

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
        parts: dict[str, Any] = {key: spaces.Box(-_LIMITS[key], _LIMITS[key]) for key in self._keys}
        if size := self._size_px:
            parts |= {name: spaces.Box(0, 255, (size[1], size[0], 3), np.uint8) for name in CAMERAS}
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.Box(-1.0, 1.0, (3,), np.float32)

    def set_up(self) -> None:
        from carla_air_ros.tasks.landing.episodes import Episodes

        self._episodes = Episodes(self.sim, *self._names, self._size_px)

    def start(self, options: dict[str, Any]) -> None:
        self._episodes.place_vehicles(self.np_random, TRUCK_M_S)

    def on_started(self) -> dict[str, Any]:
        self._episodes.begin()
        return self._episodes.referee.info()

    def _command(self, drone_action: np.ndarray, car_speed_m_s: float) -> None:
        east, north, up = (drone_action * rules.TOP_SPEEDS_M_S).tolist()
        self._episodes.command((east, north, up), car_speed_m_s)

    def act(self, action: Any) -> None:
        self._command(action, TRUCK_M_S)

    def evaluate(self) -> Evaluation:
        return self._episodes.evaluate()

    def observe(self) -> dict[str, np.ndarray]:
        pad, drone = self._episodes.motions()
        to_pad = frames.subtract(pad.pose.position, drone.pose.position)
        numbers = {
            "drone": rules.body_numbers(drone),
            "pad": [*rules.body_numbers(pad), pad.angular_velocity[2]],
            "relative": [*to_pad, *frames.subtract(pad.velocity, drone.velocity)],
        }
        return {key: _bounded(key, values) for key, values in numbers.items()} | self._episodes.images()


class JointLand(Land):
    """The landing with one action for both vehicles. `CooperativeLanding` splits it between two agents."""

    _keys = (*STATE_KEYS, "route")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.action_space = spaces.Dict(drone=self.action_space, car=spaces.Box(-1.0, 1.0, (1,), np.float32))

    def act(self, action: Any) -> None:
        self._command(action["drone"], TRUCK_M_S + TRUCK_RANGE_M_S * float(action["car"][0]))

    def observe(self) -> dict[str, np.ndarray]:
        route = self._episodes.route_ahead(ROUTE_AHEAD_M)
        return super().observe() | {"route": _bounded("route", route.ravel())}
