"""Connects a drone to EGO-Planner, or to another planner that sends a PositionCommand.

Goals go to PREFIX/goal_pose. Nothing moves before the first goal.
"""

import argparse
import contextlib
import math
import re
from collections.abc import Callable
from typing import TypeVar

from carla_air_ros.client import ATTACH_S, DISCOVERY_S, ClientNode, required_type
from carla_air_ros.client.domains import users_domain
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import is_id
from carla_air_ros.ros.frame_lookup import TF_MESSAGE
from carla_air_ros.tools.command_line import NodeParser, until_stopped
from carla_air_ros.tools.planner_adapter.adapter import PlannerAdapter
from carla_air_ros.tools.planner_adapter.position_command import DEFAULT_TYPE, command_type
from carla_air_ros.tools.vehicle_graph import Vehicle, find_vehicles

LEAST_HEIGHT_M = 1.2  # the ground must lie below the planner's map
T = TypeVar("T")


def _number(least: float = -1e6) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) <= 1e6:
                return float(text)
        raise argparse.ArgumentTypeError(f"'{text}' is not a number from {least:g} to 1e6")

    return parse


def _name(text: str) -> str:
    if not is_id(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a relative ROS name, such as one or one/two")
    return text


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = NodeParser("planner_adapter", __doc__)
    add = parser.add_argument
    add("--drone", metavar="NAME", help="by default the bridge's only drone")
    add("--depth", type=_name, metavar="TOPIC", help="a depth image; by default the drone's only one")
    add("--command-type", default=DEFAULT_TYPE, metavar="TYPE", help="default: %(default)s")
    add("--prefix", type=_name, default="planner", help="of the planner's topics (default: %(default)s)")
    add("--frame", type=_name, default="world", help="the planner's frame (default: %(default)s)")
    add(
        "--height",
        type=_number(LEAST_HEIGHT_M),
        default=1.5,
        metavar="M",
        help="how far z = 1 of the planner's frame is above the landed drone (default: %(default)s)",
    )
    add("--origin", type=_number(), nargs=3, metavar=tuple("XYZ"), help="put that frame here in map instead")
    add(
        "--map-size",
        type=_number(1),
        default=math.inf,
        metavar="M",
        help="refuse goals outside so wide a map",
    )
    add(
        "--intrinsics",
        type=_number(0),
        nargs=4,
        metavar=("FX", "FY", "CX", "CY"),
        help="those that the planner was given; the adapter ends if the camera has others",
    )
    add("--take-off", action="store_true", help="take off at once, for a planner that has its own goals")
    add("--raw-depth", action="store_true", help="draw no walls under overhangs into the depth image")
    add("--no-guard", action="store_true", help="fly even a command that leads into something that was seen")
    return parser.parse(arguments)


def _discovered(node: ClientNode, find: Callable[[], T], timeout_s: float) -> T:
    """The graph arrives in pieces, so look again a moment after the first find."""
    node.spin_until(find, timeout_s, DISCOVERY_S)
    node.spin_until(lambda: False, DISCOVERY_S)
    return find()


def _drone(node: ClientNode, name: str | None) -> Vehicle:
    def drones() -> dict[str, Vehicle]:
        return {vehicle.name: vehicle for vehicle in find_vehicles(node) if vehicle.is_drone}

    if not _discovered(node, drones, DISCOVERY_S):
        print("Waiting for a bridge with a drone.", flush=True)
        _discovered(node, drones, math.inf)
    if name is not None and not node.spin_until(lambda: name in drones(), ATTACH_S, DISCOVERY_S):
        raise ConfigError(f"the bridge has no drone '{name}'. Its drones are {', '.join(drones())}.")
    if name is None and len(drones()) != 1:
        raise ConfigError(f"choose one of the drones {', '.join(drones())} with --drone")
    return drones()[name or min(drones())]


def _depth_topic(node: ClientNode, drone: Vehicle) -> str:
    pattern = f"{re.escape(drone.prefix)}/.+/Depth(Planar|Perspective)"
    if not (topics := list(_discovered(node, lambda: node.topics(pattern), ATTACH_S))):
        raise ConfigError(
            f"{drone.name} has no depth camera. Start the simulator with config/ego_planner/settings.json, "
            "or name a riding depth camera's image with --depth."
        )
    if len(topics) > 1:
        raise ConfigError(f"choose one of the depth images {', '.join(topics)} with --depth")
    return topics[0]


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    command_type(options.command_type)  # fail before waiting for a bridge
    required_type(TF_MESSAGE)

    def serve() -> None:
        name = f"{options.prefix.replace('/', '_')}_adapter"
        with contextlib.closing(ClientNode(name, options.namespace, users_domain())) as node:
            drone = _drone(node, options.drone)
            PlannerAdapter(node, drone.prefix, options.depth or _depth_topic(node, drone), options).run()

    return until_stopped(serve)
