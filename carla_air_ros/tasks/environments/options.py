"""Checks the keyword arguments of an environment."""

import numbers
from typing import Any

from carla_air_ros.errors import ConfigError

MOST_TRAFFIC, MOST_PIXELS_PER_SIDE, MOST_FRAME_SKIP = 500, 4096, 1000


def whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ConfigError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def image_size(camera: Any) -> tuple[int, int]:
    if not isinstance(camera, list | tuple) or len(camera) != 2:
        raise ConfigError(f"camera must be (width, height), not {camera!r}")
    width, height = (whole("a side of the camera", side, 1, MOST_PIXELS_PER_SIDE) for side in camera)
    return width, height


def simulator_address(simulator: Any) -> tuple[str, int, int]:
    if not isinstance(simulator, list | tuple) or len(simulator) != 3 or not isinstance(simulator[0], str):
        raise ConfigError(f"simulator must be (host, CARLA's port, AirSim's port), not {simulator!r}")
    carla_port, airsim_port = (whole("a port of the simulator", port, 1, 65535) for port in simulator[1:])
    return simulator[0], carla_port, airsim_port
