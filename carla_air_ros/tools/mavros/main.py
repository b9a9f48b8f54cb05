"""Offers MAVROS's topics and services for one drone, so that offboard code for PX4 can fly that drone."""

import argparse
import contextlib
import time

from carla_air_ros.client import ClientNode
from carla_air_ros.client.domains import users_domain
from carla_air_ros.client.node import ATTACH_S
from carla_air_ros.names import is_token
from carla_air_ros.tools.command_line import NodeParser, until_stopped
from carla_air_ros.tools.mavros.autopilot import Autopilot
from carla_air_ros.tools.mavros.commands import Commands
from carla_air_ros.tools.mavros.telemetry import Telemetry
from carla_air_ros.tools.vehicle_graph import Vehicle, find_vehicles

_CHECK_PERIOD_S = 0.2
_MAX_THRUST_SCALING = 10.0


def _report(sentence: str) -> None:
    print(f"mavros: {sentence}", flush=True)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = NodeParser("mavros", __doc__)
    add = parser.add_argument
    add("--drone", metavar="NAME", help="the drone (the first by name)")
    add("--prefix", default="mavros", help="the start of MAVROS's names, such as uav1/mavros (mavros)")
    add("--origin", choices=("start", "map"), default="start", help="of the local frame (start)")
    add("--use-sim-time", action="store_true", help="stamp with the simulation's time, not with wall time")
    add(
        "--velocity-frame",
        choices=("LOCAL_NED", "BODY_NED"),
        default="LOCAL_NED",
        help="of setpoint_velocity, as MAVROS's mav_frame (LOCAL_NED)",
    )
    add("--thrust-scaling", type=float, default=1.0, metavar="F", help="for setpoint_raw/attitude (1)")
    options = parser.parse(arguments)
    options.prefix = options.prefix.rstrip("/")
    if not all(map(is_token, options.prefix.removeprefix("/").split("/"))):
        parser.error(f"--prefix '{options.prefix}' is not a ROS name, such as uav1/mavros")
    if not 0 < options.thrust_scaling <= _MAX_THRUST_SCALING:
        parser.error(f"--thrust-scaling must be above 0, and at most {_MAX_THRUST_SCALING:g}")
    options.use_sim_time |= "use_sim_time:=true" in map(str.lower, options.ros_arguments)
    return options


def _await_drone(client: ClientNode, telemetry: Telemetry, name: str | None) -> Vehicle:
    """Wait without a limit, since the bridge may start later and a drone may be spawned later."""
    report_at: float | None = time.monotonic() + ATTACH_S
    while True:
        drones = [vehicle for vehicle in find_vehicles(client) if vehicle.is_drone]
        if found := [drone for drone in drones if name in (None, drone.name)]:
            return found[0]
        if report_at and time.monotonic() > report_at:
            report_at, names = None, ", ".join(drone.name for drone in drones)
            others = f"The bridge has only {names}." if drones else "No bridge with a drone is running."
            _report(f"Waiting for {name or 'a drone'}. {others}")
        telemetry.publish_state(None)
        client.spin_until(lambda: False, _CHECK_PERIOD_S, _CHECK_PERIOD_S)


def _serve(client: ClientNode, options: argparse.Namespace) -> None:
    telemetry = Telemetry(client, options.prefix, options.use_sim_time)
    drone = _await_drone(client, telemetry, options.drone)
    with contextlib.closing(
        Autopilot(client, drone, telemetry, options.origin == "map", _report)
    ) as autopilot:
        has_body_velocity = options.velocity_frame == "BODY_NED"
        Commands(client, options.prefix, autopilot, _report, has_body_velocity, options.thrust_scaling)
        client.checks.append(lambda: telemetry.publish_state(autopilot.commander))
        while True:
            autopilot.check_connection()
            client.spin_until(lambda: False, _CHECK_PERIOD_S, _CHECK_PERIOD_S)


def main(argv: list[str]) -> int:
    options = _parse(argv)

    def serve() -> None:
        name = options.prefix.strip("/").replace("/", "_")
        with contextlib.closing(ClientNode(name, options.namespace, users_domain())) as client:
            _serve(client, options)

    return until_stopped(serve)
