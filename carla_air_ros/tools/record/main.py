"""Saves every sensor, tick by tick, as HDF5 or as a ROS 2 bag in MCAP."""

import argparse
import os
import re
import time
from pathlib import Path

from carla_air_ros.client import LEAST_HEIGHT_M, CarAndDrone, SandboxConfig, Simulation
from carla_air_ros.client.local_sandbox import read_airsim_settings
from carla_air_ros.errors import INTERRUPTED, BridgeError
from carla_air_ros.tools.command_line import SEED, Parser, open_simulation, until_interrupted, whole_number
from carla_air_ros.tools.overhangs import overhangs_of
from carla_air_ros.tools.record.images import IMAGE_FORMATS, RAW
from carla_air_ros.tools.record.output import Output, recover, require_free
from carla_air_ros.tools.record.presets.escort import EscortHook
from carla_air_ros.tools.record.presets.sensors import CROSS_VIEW, NAVIGATION, PRESETS, RIG, equip
from carla_air_ros.tools.record.presets.weather import WeatherHook, presets_named
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS

IMAGE_SIZE_PX, MOST_PIXELS_PER_SIDE = (640, 480), 4096
ROUTE_M = 200
# Faster, and the drone's polled IMU would have ticks without a sample.
_AIRSIM_SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": 3}


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _size_px(text: str) -> tuple[int, int]:
    if len(sides := re.split("[xX×]", text)) != 2:
        raise argparse.ArgumentTypeError(f"'{text}' is not a width and a height, such as 640x480")
    width, height = map(whole_number(1, MOST_PIXELS_PER_SIDE), sides)
    return width, height


def _pattern(text: str) -> str:
    try:
        re.compile(text)
        re.compile(f"(?:{text})")  # as it is used, where flags such as (?i) cannot stand
        return text.removeprefix("/")
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not a regular expression: {error.msg}") from None


def _parser() -> Parser:
    parser = Parser("record", __doc__)
    add = parser.add_argument
    add("--output", type=_path, metavar="FILE", help="ending in .h5 or .mcap (record-<time>.h5)")
    add("--ticks", type=whole_number(1, 10**9), metavar="N", help="how many (100, or the preset's number)")
    add("--every", type=whole_number(1, 1000), metavar="N", help="keep every Nth tick; --ticks counts these")
    add("--preset", choices=PRESETS, help="the sensors and the motion (rig: all that there are)")
    add("--weather", metavar="all|A,B", help="go through these presets; alone, it means --preset cross-view")
    add("--sensors", type=_pattern, metavar="REGEX", help="of the rig's, only those whose topics match")
    add("--image-size", type=_size_px, metavar="WxH", help="of the cameras that a preset spawns (640x480)")
    add("--route-length", type=whole_number(20, 100_000), metavar="M", help=f"for navigation ({ROUTE_M})")
    add("--seed", type=SEED, default=0, metavar="N", help="of the route, and of the sandbox (0)")
    add("--car", metavar="NAME", help="a preset's car (the first)")
    add("--drone-height", type=whole_number(2, 200), metavar="M", help="over the road (clear of all trees)")
    add("--traffic", type=whole_number(0, 1000), nargs=2, metavar=("CARS", "WALKERS"), help="in the sandbox")
    add("--no-drive", action="store_true", help="leave the vehicles to your own nodes")
    add("--no-step", action="store_true", help="do not make the world wait; what is missed is a gap")
    add("--labels", action=argparse.BooleanOptionalAction, help="of what is visible (yes for a stepped .h5)")
    add("--image-format", choices=IMAGE_FORMATS, help="of colour images; the others lose nothing (raw)")
    add("--compress", action="store_true", help="compress images, without loss")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    add("--recover", type=_path, metavar="FILE", help="only make a file whole again after a kill")
    return parser


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = _parser()
    options, unset = parser.parse(arguments), vars(parser.parse([]))
    given = [name for name, value in vars(options).items() if value != unset[name]]
    options.preset = preset = options.preset or (RIG if options.weather is None else CROSS_VIEW)
    for reason, is_so, names in (
        ("cannot go with --recover", options.recover, [name for name in given if name != "recover"]),
        (
            "needs --sandbox; for a running bridge, set its parameters traffic_vehicles and traffic_walkers",
            not options.sandbox,
            ["traffic"],
        ),
        (f"needs --preset {NAVIGATION}", preset != NAVIGATION, ["route_length"]),
        (f"cannot go with --preset {preset}", preset != RIG, ["sensors"]),
        (f"cannot go with --preset {preset}", preset == NAVIGATION, ["no_drive"]),
        ("cannot go with --no-drive", options.no_drive, ["drone_height"]),
        (
            f"needs a --preset other than {RIG}",
            preset == RIG,
            ["image_size"] + ["car", "drone_height"] * (not options.sandbox),
        ),
    ):
        for name in (name for name in names if is_so and name in given):
            parser.error(f"--{name.replace('_', '-')} {reason}")
    options.ticks = options.ticks or PRESETS[preset].ticks
    weather = "all" if options.weather is None and preset == CROSS_VIEW else options.weather
    options.weather = () if weather is None else presets_named(weather)
    if options.weather and options.ticks and options.ticks < len(options.weather):
        parser.error(f"--weather needs --ticks of at least {len(options.weather)}, one for each preset")
    options.output = options.output or Path(time.strftime("record-%Y%m%d-%H%M%S.h5"))
    return options


def _sandbox(options: argparse.Namespace) -> SandboxConfig:
    cars, walkers = options.traffic or PRESETS[options.preset].traffic
    traffic = {"traffic_vehicles": cars, "traffic_walkers": walkers}
    if options.preset == RIG:
        return SandboxConfig(seed=options.seed, parameters=traffic)
    airsim_settings = _AIRSIM_SETTINGS if PRESETS[options.preset].of_airsim else QUICK_SETTINGS
    return SandboxConfig(airsim_settings=airsim_settings, rig=BARE_RIG, seed=options.seed, parameters=traffic)


def _drone_height_m(simulation: Simulation, options: argparse.Namespace) -> float:
    if options.drone_height or options.no_drive:
        return float(options.drone_height or LEAST_HEIGHT_M)
    height_m = overhangs_of(simulation).clear_height_m(LEAST_HEIGHT_M)
    print(f"the drone follows {height_m:g} m above the road, clear of what hangs over it", flush=True)
    return height_m


def _set_up(recorder: Recorder, output: Output, options: argparse.Namespace) -> list[RecordingHook]:
    """Spawn the preset's sensors, subscribe, and return what moves the vehicles and changes the weather."""
    simulation, sensors, share_driven = recorder.simulation, options.sensors, None
    hooks: list[RecordingHook] = []
    if options.preset != RIG or (simulation.is_own and simulation.car_names()):
        car, drone = simulation.car(options.car, sensors=()), simulation.drone(sensors=())
        spec = read_airsim_settings(options.settings).drone(drone.name) if options.settings else None
        if spec and spec.has_external_autopilot and options.preset != NAVIGATION and not options.no_drive:
            print(f"{drone.name} obeys only its own autopilot, so only the car is driven", flush=True)
            car.set_autopilot(True)
            options.no_drive = True
        height_m = _drone_height_m(simulation, options)
        if options.preset != RIG:
            size_px = options.image_size or IMAGE_SIZE_PX
            sensors = equip(PRESETS[options.preset], car, drone, size_px, height_m, simulation.step_s)
        if options.preset == NAVIGATION:
            # Only this preset needs SciPy and NetworkX, which are slow to import.
            from carla_air_ros.tools.record.presets.navigation import NavigationHook

            length_m = options.route_length or ROUTE_M
            navigation = NavigationHook(CarAndDrone(simulation, car.name), height_m, length_m, options.seed)
            hooks.append(navigation)
            share_driven = navigation.share_driven
        elif not options.no_drive:
            hooks.append(EscortHook(CarAndDrone(simulation, car.name), height_m))
    if options.weather:
        hooks.append(WeatherHook(simulation, options.weather, options.ticks, share_driven))
    recorder.subscribe(
        sensors, recorder.labels_by_default(output) if options.labels is None else options.labels
    )
    return hooks


def _save_sheet(weather: WeatherHook, path: Path, may_overwrite: bool) -> None:
    if picture := weather.sheet.png():
        try:
            with path.open("wb" if may_overwrite else "xb") as file:
                file.write(picture)
        except OSError as error:
            raise BridgeError(f"cannot write {path}: {error.strerror}") from None
        print(f"contact sheet: {path}")


def _record(options: argparse.Namespace) -> int:
    output = Output(options.output, options.overwrite, options.compress, options.image_format or RAW)
    sheet = output.path.with_name(f"{output.path.name}.png")
    if options.weather:
        require_free(sheet, options.overwrite)
    with open_simulation("record", options, _sandbox(options)) as simulation:
        recorder = Recorder(simulation, may_step=not options.no_step, every=options.every or 1)
        hooks = _set_up(recorder, output, options)
        try:
            recorder.record(output, options.ticks, hooks, {"preset": options.preset})
        except BridgeError as error:
            kept = (
                f". {output.path} holds its first {output.saved_ticks:,} ticks." if output.saved_ticks else ""
            )
            raise type(error)(f"{error}{kept}") from None
        if not recorder.statistics.ticks:
            raise KeyboardInterrupt
        print(
            *recorder.statistics.summary(output.path, output.size_bytes),
            *(line for hook in hooks for line in hook.summary()),
            sep="\n",
        )
        for weather in (hook for hook in hooks if isinstance(hook, WeatherHook)):
            _save_sheet(weather, sheet, options.overwrite)
        if not recorder.statistics.was_interrupted and (defects := recorder.defects(output)):
            raise BridgeError(f"{output.path} is incomplete: {'; '.join(defects)}")
    return INTERRUPTED if recorder.statistics.was_interrupted else 0


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    if options.recover:
        print(f"{options.recover} is whole, with {recover(options.recover):,} ticks")
        return 0
    return until_interrupted("record", lambda: _record(options))
