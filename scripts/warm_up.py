"""Fills the caches that the demo's first start would wait for. The set-up runs this beside its builds."""

import importlib

from carla_air_ros.sandbox import Sandbox

with Sandbox():  # numba compiles its kernels
    pass
for module in ("run", "tools.demo", "tools.view.viewer", "tasks.goals.main"):  # Python compiles these
    importlib.import_module(f"carla_air_ros.{module}")
