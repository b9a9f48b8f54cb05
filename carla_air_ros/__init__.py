"""The ROS 2 bridge for CARLA-Air."""

import importlib
from typing import Any

# Imported on demand: the sandbox and the maths need neither ROS nor `carla`.
_PUBLIC = {
    "CarlaNode": "ground.node",
    "AirSimNode": "aerial.node",
    "BridgeError": "errors",
    "ConfigError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PUBLIC[name]}"), name)
