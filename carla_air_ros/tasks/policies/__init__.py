"""The trained policies that the package ships, and the class that runs one."""

from carla_air_ros.tasks.policies.onnx_policy import Policy

__all__ = ["Policy"]
