"""Loads the map that the parameter `town` names."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import carla

from carla_air_ros.errors import ConfigError
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.ros.logger import ThrottledLogger

LOAD_TIMEOUT_S = 600.0
MAX_MAP_BYTES = 200_000_000
_POLL_S = 0.05
_READ_TIMEOUT_S = 120.0
_READER = """
import sys, carla
if not carla.Map("town", sys.stdin.buffer.read().decode()).get_topology():
    sys.exit("it holds no road to drive on")
"""


def _try_reading(text: str) -> None:
    """Raise `ValueError` unless CARLA can read this map. Its reader can crash, so a child process tries."""
    if not text.lstrip().startswith("<"):
        raise ValueError(f"it begins with {text[:30]!a}, which is not XML")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.run(
            [sys.executable, "-c", _READER],
            input=text.encode(),
            capture_output=True,
            env=environment,
            timeout=_READ_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        cause = f"CARLA's reader does not finish within {_READ_TIMEOUT_S:g} s"
    else:
        if child.returncode == 0:
            return
        if child.returncode < 0:
            cause = f"CARLA's reader crashes on it ({signal.strsignal(-child.returncode)})"
        else:
            cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise ValueError(f"{cause}. For details, run `python -m carla_air_ros sandbox --map` with this file")


def read_opendrive(file: str) -> str:
    try:
        path = Path(file).expanduser()
        if path.stat().st_size > MAX_MAP_BYTES:
            raise ConfigError(f"parameter town: {file} is over the limit of {MAX_MAP_BYTES // 10**6} MB")
        text = path.read_text(encoding="utf-8-sig")
        _try_reading(text)
    except (OSError, ValueError) as error:
        raise ConfigError(f"parameter town: cannot read {file} as OpenDRIVE in UTF-8: {error}") from None
    return text


def _is_map(carla_map: Any, town: str, opendrive: str) -> bool:
    return opendrive == carla_map.to_opendrive() or carla_map.name.split("/")[-1] == town.split("/")[-1]


def load(
    client: Any, world: Any, carla_map: Any, parameters: GroundParameters, log: ThrottledLogger
) -> tuple[Any, Any]:
    """Load the town unless the server has it loaded already. Return the world and its map."""
    town = parameters.town
    is_file = town.lower().endswith(".xodr")
    opendrive = read_opendrive(town) if is_file else ""
    if _is_map(carla_map, town, opendrive):
        return world, carla_map
    if not is_file:
        towns = sorted({name.split("/")[-1] for name in client.get_available_maps()})
        if town.split("/")[-1] not in towns:
            raise ConfigError(f"parameter town: the server has no '{town}', only {', '.join(towns)}")
    else:
        log.warn("CARLA-Air's depth and segmentation cameras do not see the roads of an .xodr file")
    log.info(f"loading {town}, which can take minutes")
    world_settings = world.get_settings()
    if world_settings.synchronous_mode:  # in which CARLA-Air's authors say that a load hangs
        world.apply_settings(carla.WorldSettings())  # as the load would leave them
    client.set_timeout(LOAD_TIMEOUT_S)
    episode, failure = world.id, None
    try:
        client.generate_opendrive_world(opendrive) if is_file else client.load_world(town)
    except RuntimeError as error:  # they also say that a load can succeed, and yet time out
        failure = error
    client.set_timeout(parameters.timeout)
    deadline = time.monotonic() + parameters.timeout
    while client.get_world().id == episode and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    world = client.get_world()
    carla_map = world.get_map()
    if failure and not _is_map(carla_map, town, opendrive):
        if world.id == episode and world_settings.synchronous_mode:
            world.apply_settings(world_settings)
        raise ConfigError(f"parameter town: the server has not loaded {town}: {failure}")
    return world, carla_map
