"""Wire-compatible definitions of the message packages that have no binary release, and their builder."""

from carla_air_ros.interfaces.catalog import missing_packages

__all__ = ["missing_packages"]
