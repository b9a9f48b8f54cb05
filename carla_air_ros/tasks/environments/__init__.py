"""The base class of the Gymnasium environments. docs/environments.md is the reference."""

from carla_air_ros.tasks.environments.base import Evaluation, SimulationEnv

__all__ = ["Evaluation", "SimulationEnv"]
