"""A small headless stand-in for CARLA-Air, which the unmodified `carla` and `airsim` clients connect to."""

from .launcher import Sandbox

__all__ = ["Sandbox"]
