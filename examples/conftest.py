"""Loads the fixture `carla_air` for the tests in this folder."""

pytest_plugins = ["carla_air_ros.pytest_plugin"]
