"""A scripted policy for the drone of the landing environments."""

import math

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Motion, Pose
from carla_air_ros.tasks.follow_car.rules import TOP_SPEEDS_M_S
from carla_air_ros.tasks.landing.guidance import Guidance, Phase


def _motion(numbers: np.ndarray) -> Motion:
    x, y, z, east, north, up, cos_yaw, sin_yaw, *yaw_rate = numbers.tolist()
    heading = frames.quaternion_from_rpy(0.0, 0.0, math.atan2(sin_yaw, cos_yaw))
    return Motion(Pose((x, y, z), heading), (east, north, up), (0.0, 0.0, sum(yaw_rate)))


class ScriptedPilot:
    """The guidance of the verb `land` as a policy, for one episode. `step_s` is the time between calls."""

    def __init__(self, step_s: float = 0.05) -> None:
        self._guidance = Guidance(step_s, least_speed_m_s=0.0)
        self._guidance.phase = Phase.APPROACH

    def __call__(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        velocity = self._guidance.velocity(_motion(observation["pad"]), _motion(observation["drone"]))
        return np.divide(velocity, TOP_SPEEDS_M_S).clip(-1.0, 1.0).astype(np.float32)
