"""Saves every sensor, tick by tick, as HDF5 or as a ROS 2 bag in MCAP."""

import argparse
import os
import re
import time
from pathlib import Path

from carla_air_ros.client.local_sandbox import LocalSandbox
from carla_air_ros.errors import INTERRUPTED, BridgeError
from carla_air_ros.tasks.datasets.convoy import Convoy
from carla_air_ros.tasks.datasets.navigation import Navigation
from carla_air_ros.tasks.datasets.presets import CROSS_VIEW, NAVIGATION, PRESETS, RIG, equip
from carla_air_ros.tasks.datasets.weather import WeatherSweep, presets_named
from carla_air_ros.tasks.pair import BARE_RIG, QUICK_SETTINGS
from carla_air_ros.tools.command_line import (
    SEED,
    Parser,
    simulation_of,
    until_interrupted,
    whole_number,
)
from carla_air_ros.tools.escort import LEAST_HEIGHT_M
from carla_air_ros.tools.overhangs import overhangs_of
from carla_air_ros.tools.record.output import Output, recover, require_free
from carla_air_ros.tools.record.session import Director, Session, Tally
from carla_air_ros.tools.record.streams import describe

IMAGE_SIZE_PX, MOST_PIXELS_A_SIDE = (640, 480), 4096
ROUTE_M = 200
# Faster, and the drone's polled IMU would have ticks without a sample.
_SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": 3}


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _size_px(text: str) -> tuple[int, int]:
    if len(sides := re.split("[xX×]", text)) != 2:
        raise argparse.ArgumentTypeError(f"'{text}' is not a width and a height, such as 640x480")
    width, height = map(whole_number(1, MOST_PIXELS_A_SIDE), sides)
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
            "needs --sandbox; a bridge has traffic_vehicles and traffic_walkers",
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


def _sandbox(options: argparse.Namespace) -> LocalSandbox:
    cars, walkers = options.traffic or PRESETS[options.preset].traffic
    traffic = {"traffic_vehicles": cars, "traffic_walkers": walkers}
    if options.preset == RIG:
        return LocalSandbox(seed=options.seed, parameters=traffic)
    settings = _SETTINGS if PRESETS[options.preset].of_airsim else QUICK_SETTINGS
    return LocalSandbox(settings=settings, rig=BARE_RIG, seed=options.seed, parameters=traffic)


def _drone_height_m(session: Session, options: argparse.Namespace) -> float:
    if options.drone_height or options.no_drive:
        return float(options.drone_height or LEAST_HEIGHT_M)
    height_m = overhangs_of(session.simulation.graph, session.equipment).clear_height_m(LEAST_HEIGHT_M)
    print(f"the drone follows {height_m:g} m above the road, clear of what hangs over it", flush=True)
    return height_m


def _set_up(session: Session, options: argparse.Namespace) -> list[Director]:
    simulation, sensors = session.simulation, options.sensors
    directors: list[Director] = []
    if simulation.is_own:
        simulation.drone()  # its topics come a little after the car's
    has_car = any("autopilot" in entry for entry in describe(simulation.graph)["objects"].values())
    if options.preset != RIG or (simulation.is_own and has_car):
        vehicles = simulation.car(options.car), simulation.drone()
        height_m = _drone_height_m(session, options)
        if options.preset != RIG:
            size_px = options.image_size or IMAGE_SIZE_PX
            sensors = equip(
                simulation, session.equipment, PRESETS[options.preset], vehicles, size_px, height_m
            )
        if options.preset == NAVIGATION:
            length_m = options.route_length or ROUTE_M
            directors.append(Navigation(simulation, *vehicles, height_m, length_m, options.seed))
        elif not options.no_drive:
            directors.append(Convoy(simulation, *vehicles, height_m))
    if options.weather:
        route = next((director for director in directors if isinstance(director, Navigation)), None)
        directors.append(WeatherSweep(simulation, options.weather, options.ticks, route))
    session.subscribe(sensors)  # last, or the commanders above would take it for the bridge
    return directors


def _summary(tally: Tally, output: Output) -> list[str]:
    gaps = ", ".join(f"{ticks:,} of {name}" for name, ticks in tally.gaps.items() if name != "frame")
    lost = f"{tally.gaps['frame']:,} whole ticks" if "frame" in tally.gaps else ""
    return [
        f"{output.path}: {tally.ticks:,} ticks of {tally.streams} sensor streams, "
        f"{output.size_bytes / 1e6:,.0f} MB, at {tally.ticks / tally.wall_s:.1f} ticks a second",
        f"writing a record took {1e3 * tally.writing_s / tally.ticks:.1f} ms on average "
        f"({1e3 * tally.writing_cpu_s / tally.ticks:.1f} ms of CPU), "
        f"and {1e3 * tally.slowest_write_s:.0f} ms at most",
        f"missing, and listed as gaps: {', '.join(filter(None, [lost, gaps]))}"
        if tally.gaps
        else "none missing",
    ]


def _save_sheet(sweep: WeatherSweep, path: Path, may_overwrite: bool) -> None:
    if picture := sweep.sheet.png():
        try:
            with path.open("wb" if may_overwrite else "xb") as file:
                file.write(picture)
        except OSError as error:
            raise BridgeError(f"cannot write {path}: {error.strerror}") from None
        print(f"contact sheet: {path}")


def _record(options: argparse.Namespace) -> int:
    output = Output(options.output, options.overwrite, options.compress)
    sheet = output.path.with_name(f"{output.path.name}.png")
    if options.weather:
        require_free(sheet, options.overwrite)
    with simulation_of("record", options, _sandbox(options)) as simulation:
        session = Session(simulation, may_step=not options.no_step)
        directors = _set_up(session, options)
        try:
            session.record(output, options.ticks, directors, {"preset": options.preset})
        except BridgeError as error:
            kept = (
                f". {output.path} holds its first {output.saved_ticks:,} ticks." if output.saved_ticks else ""
            )
            raise type(error)(f"{error}{kept}") from None
        if not session.tally.ticks:
            raise KeyboardInterrupt
        print(*_summary(session.tally, output), *(line for d in directors for line in d.summary()), sep="\n")
        for sweep in (director for director in directors if isinstance(director, WeatherSweep)):
            _save_sheet(sweep, sheet, options.overwrite)
    return INTERRUPTED if session.tally.was_interrupted else 0


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    if options.recover:
        print(f"{options.recover} is whole, with {recover(options.recover):,} ticks")
        return 0
    return until_interrupted("record", lambda: _record(options))
