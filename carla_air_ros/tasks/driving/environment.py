"""`CarlaAir/Drive-v0`: the task of the CARLA paper's reinforcement learning."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from carla_air_ros.client import required_rgb, stamp_ns
from carla_air_ros.errors import ConfigError
from carla_air_ros.ros.fields import vector_of
from carla_air_ros.tasks.driving import driver_inputs, infractions
from carla_air_ros.tasks.driving.driver_inputs import COMMANDS, LIMITS, REINFORCEMENT_CAMERA
from carla_air_ros.tasks.driving.ego_vehicle import EgoVehicle
from carla_air_ros.tasks.driving.episodes import ALL_WEATHERS, ROUTE_KINDS, WEATHER_SETS, WEATHERS, route_of
from carla_air_ros.tasks.driving.pipeline import PAPERS_STEP_S
from carla_air_ros.tasks.driving.reward import Measurements, reward_of
from carla_air_ros.tasks.driving.traffic import MOST_CARS, MOST_WALKERS, Traffic, remove_leftovers
from carla_air_ros.tasks.environments import Evaluation, SimulationEnv
from carla_air_ros.tasks.environments.options import whole
from carla_air_ros.tools.lanes.route import RouteProgress


def _names(option: str, given: Sequence[str] | str, known: Sequence[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not names or not all(name in known for name in names):
        raise ConfigError(f"{option} must be one or more of {', '.join(known)}, not {given!r}")
    return names


class Drive(SimulationEnv):
    """A car drives a route by its camera and the route's commands."""

    has_drone, step_s = False, PAPERS_STEP_S

    def __init__(
        self,
        *,
        routes: Sequence[str] | str = ("straight", "one-turn", "navigation"),
        weathers: Sequence[str] | str = WEATHERS["training"],
        cars: int = 0,
        walkers: int = 0,
        car: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._kinds = _names("routes", routes, tuple(ROUTE_KINDS))
        self._weathers = _names("weathers", weathers, WEATHER_SETS[ALL_WEATHERS])
        self._counts = whole("cars", cars, 0, MOST_CARS), whole("walkers", walkers, 0, MOST_WALKERS)
        self._car_name = car
        box, camera = gymnasium.spaces.Box, REINFORCEMENT_CAMERA
        spaces: dict[str, Any] = {
            "frames": box(0, 255, (camera.height_px, camera.width_px, 6), np.uint8),
            **{key: box(-most if key == "speed" else 0.0, most, (1,)) for key, most in LIMITS.items()},
            "command": box(0.0, 1.0, (len(COMMANDS),)),
        }
        self.observation_space = gymnasium.spaces.Dict(spaces)
        self.action_space = box(-1.0, 1.0, (2,))

    def set_up(self) -> None:
        ego = self._ego = EgoVehicle(self.sim, self._car_name, is_stepped=True)
        ego.borrow()
        remove_leftovers(ego)
        self._surfaces = infractions.Surfaces(ego.network)
        self._camera = REINFORCEMENT_CAMERA.mount_on(ego.car)
        self._collisions = ego.car.require_sensor("sensor.other.collision", "collision")
        self._camera.enable()
        self._collisions.enable()
        self._others = Traffic(ego, *self._counts, seed=0) if any(self._counts) else None

    def reset_world(self, seed: int) -> None:
        """`start` places all that this task has."""

    def start(self, options: dict[str, Any]) -> None:
        ego, rng = self._ego, self.np_random
        kind, number = str(rng.choice(self._kinds)), int(rng.integers(2**62))
        route = route_of(ego.network, kind, 0, number)
        self._progress = RouteProgress(route)
        self.sim.set_weather(weather := str(rng.choice(self._weathers)))
        self._info = {"route": kind, "route_m": route.length_m, "weather": weather}
        others = self._others.begin_episode(route, number) if self._others else {}
        ego.place_all({ego.car: route.pose_at(0), **others})

    def on_started(self) -> dict[str, Any]:
        self._began_ns, self._damage_n_s = self.sim.time_ns, 0.0
        self._image: np.ndarray | None = None
        self._measured = self._measure()
        return self._info

    def _measure(self) -> Measurements:
        seen = self._seen = self._ego.observe(self.sim.time_ns)
        self._progress.update(seen.position, seen.yaw_rad)
        row = seen.bodies.row_of(self._ego.geometry.actor_id)
        events = [event for event in self._collisions.read() if stamp_ns(event) > self._began_ns]
        self._damage_n_s += sum(math.hypot(*vector_of(event.normal_impulse)) for event in events)
        self._has_collided = bool(events or infractions.walkers_hit(seen.bodies, row))
        shares = self._surfaces.shares(seen.position, seen.yaw_rad, seen.bodies.half_sizes_m[row])
        return Measurements(
            self._progress.distance_to_goal_m(seen.position),
            seen.speed_m_s,
            self._damage_n_s,
            float(shares[infractions.PAVEMENT]),
            float(shares[infractions.OPPOSITE_LANE]),
        )

    def act(self, action: np.ndarray) -> None:
        if self._others:
            self._others.command(self._seen.bodies)
        self._ego.send_control(driver_inputs.control_of(action[0], action[1], self._seen.speed_m_s))

    def evaluate(self) -> Evaluation:
        before, self._measured, progress = self._measured, self._measure(), self._progress
        ends = {"is_success": progress.has_arrived, "collided": self._has_collided, "lost": progress.is_lost}
        is_late = self._seen.stamp_ns - self._began_ns > progress.route.time_budget_s * 1e9
        info = {**self._measured._asdict(), **{key: bool(value) for key, value in ends.items()}}
        return Evaluation(reward_of(before, self._measured), any(ends.values()), is_late, info)

    def observe(self) -> dict[str, np.ndarray]:
        older, newer = self._image, required_rgb(self._camera)
        self._image, now, progress = newer, self._measured, self._progress
        return driver_inputs.reinforcement_observation(
            newer if older is None else older,
            newer,
            now.speed_m_s,
            now.distance_m,
            now.damage_n_s,
            progress.route.command_at(progress.index),
        )
