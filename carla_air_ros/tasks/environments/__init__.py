"""The base class of the Gymnasium environments. docs/environments.md is the reference."""

from carla_air_ros.tasks.environments.base import Evaluation, SimulationEnv
from carla_air_ros.tasks.environments.process import TaskError

__all__ = ["Evaluation", "SimulationEnv", "TaskError"]
