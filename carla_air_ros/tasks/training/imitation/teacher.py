"""Our own driver as a teacher: it knows only of what the camera sees, and noise turns its wheel. No ROS."""

import math
from typing import NamedTuple

import numpy as np

from carla_air_ros.tasks.driving.driver_inputs import CAMERA_AHEAD_M, CAMERA_FOV_DEG
from carla_air_ros.tasks.driving.pipeline import CarGeometry, ModularPipeline, Observation, VehicleControl
from carla_air_ros.tools.lanes.network import LaneNetwork, unit
from carla_air_ros.tools.lanes.route import Route, RouteProgress
from carla_air_ros.tools.traffic.hazards import Bodies

STREAM = "imitation"  # under `scene/` in a recording
_PAUSE_S, _PULSE_S, _PEAK_STEER = (0.3, 2.0), (0.6, 2.2), (0.08, 0.45)


class Lesson(NamedTuple):
    """What the teacher knew and did at one tick. The fields are columns of the recording."""

    command: str
    speed_m_s: float
    wanted_speed_m_s: float
    throttle: float
    steer: float
    brake: float
    steer_noise: float

    @property
    def noisy_control(self) -> VehicleControl:
        return VehicleControl(self.throttle, min(max(self.steer + self.steer_noise, -1.0), 1.0), self.brake)


class SteeringNoise:
    """The paper's triangular pulses, with pauses between them."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._begin_s, self._end_s, self._peak = rng, 0.0, 0.0, 0.0

    def at(self, time_s: float) -> float:
        """The noise at a time that is not before the last one asked for."""
        while time_s >= self._end_s:
            self._begin_s = self._end_s + self._rng.uniform(*_PAUSE_S)
            self._end_s = self._begin_s + self._rng.uniform(*_PULSE_S)
            self._peak = self._rng.uniform(*_PEAK_STEER) * self._rng.choice((-1, 1))
        share = (time_s - self._begin_s) / (self._end_s - self._begin_s)
        return float(self._peak * max(1 - abs(2 * share - 1), 0.0))


def seen_bodies(observation: Observation, own_id: int) -> Bodies:
    """The car itself, and the bodies whose front, middle or back is in the camera's field of view."""
    bodies, heading = observation.bodies, unit(observation.yaw_rad)
    to_fronts = unit(bodies.yaws_rad) * bodies.half_sizes_m[:, :1]
    camera = observation.position[:2] + CAMERA_AHEAD_M * heading
    rays = bodies.positions[:, :2] - camera + np.multiply.outer((-1, 0, 1), to_fronts)
    is_in_view = rays @ heading > np.linalg.norm(rays, axis=2) * math.cos(math.radians(CAMERA_FOV_DEG / 2))
    kept = is_in_view.any(axis=0) | (bodies.ids == own_id)
    return Bodies(*(column[kept] for column in bodies))


class Teacher:
    """The driver of one episode. If it braked for what no image shows, its pupil would brake at random."""

    def __init__(
        self, network: LaneNetwork, geometry: CarGeometry, route: Route, rng: np.random.Generator
    ) -> None:
        self.progress = RouteProgress(route)
        self._pipeline = ModularPipeline(network, geometry, self.progress)
        self._own_id, self._noise = geometry.actor_id, SteeringNoise(rng)

    def lesson(self, observation: Observation, time_s: float, step_s: float) -> Lesson:
        progress, pipeline = self.progress, self._pipeline
        progress.update(observation.position, observation.yaw_rad)
        seen = observation._replace(bodies=seen_bodies(observation, self._own_id))
        throttle, steer, brake = map(float, pipeline.control(seen, step_s))
        command = progress.route.command_at(progress.index).value
        noise = self._noise.at(time_s)
        return Lesson(command, observation.speed_m_s, pipeline.wanted_m_s, throttle, steer, brake, noise)
