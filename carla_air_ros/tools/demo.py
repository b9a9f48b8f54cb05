"""`demo`: the sandbox and the bridge, a car on autopilot, a drone above it, and the browser view."""

import argparse
import contextlib
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.live import Live

from carla_air_ros.allocator import keep_freed_memory
from carla_air_ros.client import SandboxConfig, Simulation, connect
from carla_air_ros.client.domains import users_domain
from carla_air_ros.client.local_sandbox import is_warning
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.rig import objects
from carla_air_ros.ros.diagnostics import TOO_SLOW
from carla_air_ros.tools.escort import Escort
from carla_air_ros.tools.monitor import Monitor
from carla_air_ros.tools.picture import picture_png

STEERING_PERIOD_S, TABLE_PERIOD_S = 0.1, 0.5
# By these times, every camera and lidar has sent a sample, and the world has ticked.
SAMPLE_DUE_SIMULATED_S, TICK_DUE_WALL_S = 10.0, 10.0
PICTURE_DUE_WALL_S, PICTURE_TICKS = 30.0, 10
PARAMETERS = {"traffic_vehicles": 8, "traffic_walkers": 6}
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# The camera is mounted looking down. Turning it at run time is reported to crash CARLA-Air's release.
_CAMERA = {
    "CaptureSettings": [{"ImageType": 0, "Width": 640, "Height": 480, "FOV_Degrees": 90}],
    **{"X": 0.4, "Y": 0.0, "Z": 0.1, "Pitch": -50.0, "Roll": 0.0, "Yaw": 0.0},
}
_AIRSIM_SETTINGS = {
    "SettingsVersion": 1.2,
    "SimMode": "Multirotor",
    "ClockSpeed": 10,  # in lockstep, a step takes its length divided by this in wall time
    "Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"front_center": _CAMERA}}},
}


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m carla_air_ros demo", description=__doc__)
    add = parser.add_argument
    add("--duration", type=float, default=math.inf, metavar="S", help="end by itself after this long")
    add("--output", type=Path, default=Path("demo.png"), metavar="FILE.png", help="default: demo.png")
    add("--rig", default="default", metavar="FILE.json", help="an objects.json, in place of the default rig")
    add("--rates", action="store_true", help="read all topics, and show their rates and the bridge's log")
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
    cars = [
        spec.name
        for spec in objects.load(options.rig).objects
        if spec.type_id.startswith("vehicle.")
        and any((child.type_id, child.name) == ("sensor.pseudo.odom", "odometry") for child in spec.children)
    ]
    if not cars:
        parser.error("the rig needs a vehicle with a sensor.pseudo.odom of the id 'odometry'")
    options.car = min(cars)
    return options


def _is_shown(log_line: str, options: argparse.Namespace) -> bool:
    """Whether to show a line of the bridge's log. The sandbox is in lockstep, where slowness is harmless."""
    is_harmless = TOO_SLOW in log_line and not options.host
    return options.rates or (is_warning(log_line) and not is_harmless)


def _config_of(options: argparse.Namespace, console: Console) -> SandboxConfig:
    ports = {"--carla-port": options.carla_port, "--airsim-port": options.airsim_port}
    address = (options.host, options.carla_port or 2000, options.airsim_port or 41451)
    return SandboxConfig(
        map=options.map,
        airsim_settings=options.settings or _AIRSIM_SETTINGS,
        rig=options.rig,
        flags=[f"{flag}={port}" for flag, port in ports.items() if port],
        # A user's own simulator may have drones that cannot be stepped.
        parameters=PARAMETERS | ({"lockstep": False} if options.host else {}),
        simulator=None if options.host is None else address,
        show_log=lambda line: console.print(line, style="dim") if _is_shown(line, options) else None,
    )


def _open_view(stack: contextlib.ExitStack, escort: Escort) -> tuple[str, Callable[[], None]]:
    """Start the browser view. Return the line about it, and a function that raises if the view has failed."""
    try:
        from carla_air_ros.tools.view.viewer import serve_view

        view = stack.enter_context(serve_view(on_take_over=escort.release, on_reset=escort.restart))
    except (ModuleNotFoundError, ConfigError) as error:
        return f"The browser view is off: {error}", lambda: None
    return f"Open {view.url} in a web browser, to watch and to steer.", view.check


def _watch(simulation: Simulation, options: argparse.Namespace, console: Console) -> Monitor:
    """Drive and fly until the duration is over or a signal comes. Return samples for the picture."""
    monitor, escort = Monitor(simulation.node), Escort(simulation, options.car)
    signals: list[int] = []
    with contextlib.ExitStack() as stack:
        invitation, check_view = _open_view(stack, escort)
        for number in _ENDING_SIGNALS:
            signal.signal(number, lambda received, _: signals.append(received))
        console.print("A car drives on autopilot, and a drone follows the car.")
        console.print(invitation, style="bold")
        console.print(f"Press Ctrl+C to save {options.output} and end the demo.")
        live = stack.enter_context(Live(console=console, auto_refresh=False))
        status = monitor.table if options.rates else monitor.progress
        end_at, show_at = time.monotonic() + options.duration, 0.0
        while not signals and (now := time.monotonic()) < end_at:
            check_view()
            escort.steer()
            monitor.collect()
            if now >= show_at:
                monitor.discover(is_clock_enough=not options.rates)
                show_at = now + TABLE_PERIOD_S
                live.update(status(), refresh=True)
            simulation.node.spin_until(lambda: signals, STEERING_PERIOD_S)
        monitor.collect()
        live.update(status())
    if not console.is_terminal:
        console.line()
    signals.clear()
    _read_all_topics(simulation, monitor, escort, lambda: bool(signals))
    return monitor


def _read_all_topics(
    simulation: Simulation, monitor: Monitor, escort: Escort, is_cut_short: Callable[[], bool]
) -> None:
    """Get a sample of each sensor. A sensor runs only while it is read, so most have not run until now."""
    monitor.discover()

    def has_all_samples() -> bool:
        monitor.collect()
        return not silent_topics(monitor)

    if simulation.is_paused:  # by the user
        with contextlib.suppress(BridgeError):
            for _ in range(PICTURE_TICKS):
                simulation.step()
                if simulation.node.spin_until(has_all_samples, STEERING_PERIOD_S):
                    break
        return
    end_at = time.monotonic() + PICTURE_DUE_WALL_S
    while silent_topics(monitor) and not (is_cut_short() or defects(monitor)) and time.monotonic() < end_at:
        escort.steer()
        simulation.node.spin_until(has_all_samples, STEERING_PERIOD_S)


def silent_topics(monitor: Monitor) -> list[str]:
    """The images, clouds and odometries that have had no message."""
    kinds = ("/Image", "/PointCloud2", "/Odometry")
    # An event camera sends nothing while its view is still.
    events = tuple(t.removesuffix("events") for t in monitor.types if t.endswith("/events"))
    due = (
        t for t, kind in sorted(monitor.types.items()) if kind.endswith(kinds) and not t.startswith(events)
    )
    return [topic for topic in due if not monitor.counts[topic]]


def defects(monitor: Monitor) -> list[str]:
    """What shows that the demo has not worked."""
    if monitor.clock_silence_s > TICK_DUE_WALL_S:
        return [f"the world made no tick in the last {monitor.clock_silence_s:.0f} s"]
    if monitor.simulated_s < SAMPLE_DUE_SIMULATED_S:
        return []
    return [f"no message came on {topic}" for topic in silent_topics(monitor)]


def _end_the_start(*_: object) -> None:
    for number in _ENDING_SIGNALS:  # nothing may cut the cleaning up short
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main(arguments: list[str]) -> int:
    options, console = _parse(arguments), Console(highlight=False, markup=False)
    keep_freed_memory()
    monitor, found = None, []
    with contextlib.suppress(KeyboardInterrupt):
        for number in _ENDING_SIGNALS:
            signal.signal(number, _end_the_start)
        console.print(f"Starting {'' if options.host else 'the sandbox and '}the bridge...")
        with connect(_config_of(options, console), domain_id=users_domain(), node_name="demo") as simulation:
            monitor = _watch(simulation, options, console)
            if (found := defects(monitor)) and simulation.is_paused:  # as the user may have wanted
                found = []
    if monitor is not None:
        try:
            options.output.write_bytes(picture_png(monitor))
        except OSError as error:
            raise BridgeError(f"cannot save {options.output}: {error.strerror}") from None
        console.print(f"Saved {options.output}")
    if found:
        raise BridgeError("; ".join(found))
    return 0
