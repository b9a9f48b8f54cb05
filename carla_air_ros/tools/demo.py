"""`demo`: the sandbox and the bridge, a car on autopilot, a drone above it, and what they publish."""

import argparse
import contextlib
import json
import math
import signal
import tempfile
import time
from pathlib import Path

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions
from rich.console import Console
from rich.live import Live

from carla_air_ros.client.bridge_process import BridgeProcess
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.rig import objects
from carla_air_ros.ros.fastdds_profile import use_large_shared_memory
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.escort import Escort
from carla_air_ros.tools.monitor import Monitor
from carla_air_ros.tools.picture import picture_png

STEERING_PERIOD_S, TABLE_PERIOD_S = 0.1, 0.5
TRAFFIC = {"traffic_vehicles": 8, "traffic_walkers": 6}
# The camera is mounted looking down. Turning it at run time is reported to crash CARLA-Air's release.
_CAMERA = {
    "CaptureSettings": [{"ImageType": 0, "Width": 1280, "Height": 960, "FOV_Degrees": 90}],
    **{"X": 0.4, "Y": 0.0, "Z": 0.1, "Pitch": -50.0, "Roll": 0.0, "Yaw": 0.0},
}
_SETTINGS = {
    "SettingsVersion": 1.2,
    "SimMode": "Multirotor",
    "Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"front_center": _CAMERA}}},
}


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m carla_air_ros demo", description=__doc__)
    add = parser.add_argument
    add("--duration", type=float, default=math.inf, metavar="S", help="end after this long (at Ctrl+C)")
    add("--output", type=Path, default=Path("demo.png"), metavar="FILE.png", help="the picture (demo.png)")
    add("--rig", default="default", metavar="FILE.json", help="an objects.json (the default rig)")
    add("--host", help="use the CARLA-Air there, not the sandbox")
    add("--carla-port", type=int, metavar="N", help="2000 with --host, else a free one")
    add("--airsim-port", type=int, metavar="N", help="41451 with --host, else a free one")
    add("--map", metavar="FILE.xodr", help="the sandbox's road network")
    add("--settings", metavar="FILE.json", help="the sandbox's AirSim settings")
    options = parser.parse_args(arguments)
    if not options.duration > 0:
        parser.error("--duration must be above 0")
    if options.host and (options.map or options.settings):
        parser.error("--map and --settings are the sandbox's, and cannot go with --host")
    if (
        options.output.is_dir()
        or not options.output.parent.is_dir()
        or options.output.suffix.lower() != ".png"
    ):
        parser.error(f"--output must name a .png file in a folder that exists, not {options.output}")
    specs = objects.load(options.rig).objects
    cars = (spec for spec in specs if spec.type_id.startswith("vehicle."))
    if not any((s.type_id, s.name) == ("sensor.pseudo.odom", "odometry") for c in cars for s in c.children):
        parser.error("the rig needs a vehicle with a sensor.pseudo.odom of the id 'odometry'")
    return options


def _addresses(options: argparse.Namespace, undo: contextlib.ExitStack) -> dict:
    host, carla_port, airsim_port = options.host, options.carla_port, options.airsim_port
    if host is None:
        if (settings := options.settings) is None:
            settings = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "settings.json"
            settings.write_text(json.dumps(_SETTINGS))
        sandbox = Sandbox(carla_port=carla_port, airsim_port=airsim_port, map=options.map, settings=settings)
        try:
            undo.enter_context(sandbox)
        except RuntimeError as error:
            raise ConfigError(str(error)) from None
        host, carla_port, airsim_port = "127.0.0.1", sandbox.carla_port, sandbox.airsim_port
    return {"host": host, "host_ip": host, "port": carla_port or 2000, "host_port": airsim_port or 41451}


def _watch(bridge: BridgeProcess, console: Console, duration_s: float, signals: list[int]) -> Monitor | None:
    """The duration counts from when both vehicles are there. None if they never were."""
    node, executor = rclpy.create_node("demo"), SingleThreadedExecutor()
    executor.add_node(node)
    monitor = Monitor(node)
    escort = Escort(node, monitor)
    started_at, steer_at, show_at = math.inf, 0.0, 0.0
    with Live(console=console, auto_refresh=False) as live:
        while not signals and (now := time.monotonic()) < started_at + duration_s:
            if now >= steer_at:
                steer_at = now + STEERING_PERIOD_S
                bridge.check()
                started_at = min(started_at, now) if escort.step() else started_at
            if now >= show_at:
                monitor.discover()
                show_at = now + TABLE_PERIOD_S
                live.update(monitor.table() if monitor.types else "", refresh=True)
            executor.spin_once(STEERING_PERIOD_S)
    node.destroy_node()
    return monitor if started_at < math.inf else None


def main(arguments: list[str]) -> int:
    options, console = _parse(arguments), Console(highlight=False, markup=False)
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    use_large_shared_memory()
    with contextlib.ExitStack() as undo:
        console.print(
            f"Starting {'' if options.host else 'the sandbox and '}the bridge. Ctrl+C ends the demo."
        )
        parameters = {**_addresses(options, undo), **TRAFFIC, "objects_definition_file": options.rig}
        bridge = undo.enter_context(BridgeProcess(parameters, lambda line: console.print(line, style="dim")))
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        undo.callback(rclpy.shutdown)
        monitor = _watch(bridge, console, options.duration, signals)
    if monitor is not None:
        try:
            options.output.write_bytes(picture_png(monitor))
        except OSError as error:
            raise BridgeError(f"cannot save {options.output}: {error.strerror}") from None
        console.print(f"\nHeard {monitor.counts.total()} messages on {len(monitor.counts)} topics.")
        console.print(f"Saved {options.output}")
    return 0
