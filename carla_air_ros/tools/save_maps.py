"""Saves the bridge's two occupancy maps as the PGM and YAML files that Nav2's map server reads."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from carla_air_ros.client import LATCHED, SandboxConfig, Simulation
from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.command_line import Parser, open_simulation, until_interrupted
from carla_air_ros.tools.output_folder import require_free, write_all

VERB = "save_maps"
MAPS = ("lanes", "obstacles")
FILES = tuple(f"{name}.{suffix}" for name in MAPS for suffix in ("pgm", "yaml"))
TIMEOUT_S = 600.0  # a real town has tens of thousands of boxes
_FREE_GREY, _OCCUPIED_GREY = 254, 0  # as Nav2's map saver writes them
# Each flag sets the parameter `occupancy_<name>` of the sandbox's bridge.
_NUMBER_FLAGS = {
    "resolution": "the side of a cell",
    "min_height": "the bottom of the obstacles' band, above the nearest lane",
    "max_height": "the top of that band",
}


def map_files(name: str, grid: Any) -> dict[str, bytes]:
    """The image and the description of an `OccupancyGrid`, by their file names."""
    info, origin = grid.info, grid.info.origin.position
    cells = np.frombuffer(grid.data, np.int8).reshape(info.height, info.width)
    pixels = np.where(cells[::-1] == 0, np.uint8(_FREE_GREY), np.uint8(_OCCUPIED_GREY))  # north is on top
    resolution_m = np.format_float_positional(np.float32(info.resolution), trim="0")
    description = (
        f"image: {name}.pgm\nmode: trinary\nresolution: {resolution_m}\n"
        f"origin: [{origin.x:.6f}, {origin.y:.6f}, 0.0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
    )
    return {
        f"{name}.pgm": f"P5\n{info.width} {info.height}\n255\n".encode() + pixels.tobytes(),
        f"{name}.yaml": description.encode(),
    }


def _receive(simulation: Simulation, name: str) -> Any:
    node, topic, kind = simulation.node, f"carla/occupancy/{name}", "nav_msgs/msg/OccupancyGrid"
    if not node.spin_until(lambda: node.topics(topic).get(topic) == kind, 10.0):
        raise ConfigError(f"the bridge does not publish the map {topic}; its log says why")
    received = node.follow(topic, kind, LATCHED)
    node.wait(lambda: bool(received) or not node.topics("clock"), f"the map {topic}", TIMEOUT_S)
    node.require_bridge()
    return received.pop()


def _save(options: argparse.Namespace, parameters: dict[str, Any]) -> int:
    folder = options.output.expanduser()
    require_free(folder, FILES, options.overwrite, "--output")
    config = SandboxConfig(rig="empty", parameters=parameters)
    with open_simulation(VERB, options, config) as simulation:
        low_m, high_m = (simulation.parameter(f"occupancy_{end}_height") for end in ("min", "max"))
        if low_m > high_m and not simulation.parameter("occupancy_for_drone"):
            raise ConfigError(f"the minimum height of {low_m:g} m is above the maximum of {high_m:g} m")
        grids = {name: _receive(simulation, name) for name in MAPS}
    require_free(folder, FILES, options.overwrite, "--output")
    try:
        write_all(folder, {file: data for each in grids.items() for file, data in map_files(*each).items()})
    except OSError as error:
        raise ConfigError(f"cannot write the maps to {folder}: {error.strerror}") from None
    for name, grid in grids.items():
        info = grid.info
        print(f"{folder / name}.yaml: {info.width} x {info.height} cells of {info.resolution:g} m")
    return 0


def main(arguments: list[str]) -> int:
    parser = Parser(VERB, __doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("maps"), metavar="FOLDER", help="the folder (default: maps)")
    add("--overwrite", action="store_true", help="replace the files if they exist")
    add = parser.add_argument_group("the maps, with --sandbox").add_argument
    for name, meaning in _NUMBER_FLAGS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar="METRES", help=meaning)
    add("--for-drone", action="store_true", default=None, help="also mark all that is beneath an overhang")
    options, parameters = parser.parse(arguments), {}
    for name in (*_NUMBER_FLAGS, "for_drone"):
        if (value := getattr(options, name)) is not None:
            parameters[f"occupancy_{name}"] = value
            if not options.sandbox:
                node = f"{options.namespace.rstrip('/')}/carla_ros_bridge"
                parser.error(
                    f"--{name.replace('_', '-')} needs --sandbox. For a bridge that runs, first run: "
                    f"ros2 param set {node} occupancy_{name} {value}"
                )
    return until_interrupted(VERB, lambda: _save(options, parameters))
