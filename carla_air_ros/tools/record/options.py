"""The flags of `record`, their defaults, and which of them go together."""

import argparse
import re
import time
from pathlib import Path
from typing import Any

from carla_air_ros.tools.command_line import SEED, Parser, whole_number
from carla_air_ros.tools.record.images import IMAGE_FORMATS, JPEG
from carla_air_ros.tools.record.presets.sensors import (
    COOPERATIVE,
    CROSS_VIEW,
    JUNCTION,
    NAVIGATION,
    PRESETS,
    RIG,
    SCENARIOS,
)
from carla_air_ros.tools.record.presets.weather import presets_named
from carla_air_ros.tools.verb import user_path

IMAGE_SIZE_PX, MOST_PIXELS_PER_SIDE = (640, 480), 4096
ROUTE_M = 200
MOST_AGENTS = 8  # of each kind
# The cooperative preset's own flags, and its defaults for those that it shares with the other presets.
_ONLY_COOPERATIVE = {
    **{"cars": 2, "drones": 3, "scenario": JUNCTION, "episodes": 1},
    **{"cameras": 1, "depth": False, "lidar_points": 32_768, "semantic_lidar": False},
}
_COOPERATIVE_DEFAULTS: dict[str, Any] = {
    **_ONLY_COOPERATIVE,
    **{"every": 2, "image_format": JPEG, "image_size": IMAGE_SIZE_PX, "labels": True, "drone_height": 20},
    "traffic": PRESETS[COOPERATIVE].traffic,
}
_FILE_SUFFIXES = (".h5", ".hdf5", ".mcap")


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


def _add_cooperative_flags(parser: Parser) -> None:
    description = (
        "--output is a folder, with one .h5 file for each episode. An interrupted run goes on when the same "
        "command is given again. Here the defaults are --ticks {ticks} --every {every} --image-format "
        "{image_format} --weather all (one for each episode) --traffic {traffic[0]} {traffic[1]} "
        "--drone-height {drone_height} (the lowest)."
    ).format(ticks=PRESETS[COOPERATIVE].ticks, **_COOPERATIVE_DEFAULTS)
    add = parser.add_argument_group(f"--preset {COOPERATIVE}", description).add_argument
    add("--cars", type=whole_number(1, MOST_AGENTS), metavar="N", help="with sensors (2)")
    add("--drones", type=whole_number(0, MOST_AGENTS), metavar="M", help="with sensors (3)")
    add("--scenario", choices=SCENARIOS, help="across a junction, or in a convoy (junction)")
    add("--episodes", type=whole_number(1, 100_000), metavar="N", help="how many the folder shall hold (1)")
    add("--cameras", type=int, choices=(1, 4), help="colour cameras on each car and drone (1)")
    add("--depth", action="store_true", help="add a depth camera to each colour camera")
    add("--lidar-points", type=whole_number(1024, 500_000), metavar="N", help="rays of a sweep (32768)")
    add("--semantic-lidar", action="store_true", help="add a semantic lidar to each lidar")


def _parser(description: str | None) -> Parser:
    parser = Parser("record", description)
    add = parser.add_argument
    add("--output", type=user_path, metavar="FILE", help="ending in .h5 or .mcap (record-<time>.h5)")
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
    add("--recover", type=user_path, metavar="FILE", help="only make a file whole again after a kill")
    _add_cooperative_flags(parser)
    return parser


def _complete_cooperative(parser: Parser, options: argparse.Namespace) -> None:
    if options.output is None:  # a name with the time in it would never be the same command again
        parser.error(f"--preset {COOPERATIVE} needs --output FOLDER")
    if options.output.suffix.lower() in _FILE_SUFFIXES:
        parser.error(
            f"--preset {COOPERATIVE} writes a folder with one .h5 file for each episode, and no bag. "
            f"So --output must name a folder, such as {options.output.with_suffix('')}"
        )
    for name, default in _COOPERATIVE_DEFAULTS.items():
        if getattr(options, name) is None:
            setattr(options, name, default)


def parse_options(arguments: list[str], description: str | None) -> argparse.Namespace:
    parser = _parser(description)
    options, unset = parser.parse(arguments), vars(parser.parse([]))
    given = [name for name, value in vars(options).items() if value != unset[name]]
    options.preset = preset = options.preset or (RIG if options.weather is None else CROSS_VIEW)
    for reason, is_so, names in (
        ("cannot go with --recover", options.recover, [name for name in given if name != "recover"]),
        (
            "needs --sandbox; for a running bridge, set its parameters traffic_vehicles and traffic_walkers",
            not options.sandbox and preset != COOPERATIVE,
            ["traffic"],
        ),
        (f"needs --preset {COOPERATIVE}", preset != COOPERATIVE, list(_ONLY_COOPERATIVE)),
        (f"cannot go with --preset {preset}", preset == COOPERATIVE, ["car", "no_drive", "no_step"]),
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
    weather = "all" if options.weather is None and preset in (CROSS_VIEW, COOPERATIVE) else options.weather
    options.weather = () if weather is None else presets_named(weather)
    if preset == COOPERATIVE:
        _complete_cooperative(parser, options)
    elif options.weather and options.ticks and options.ticks < len(options.weather):
        parser.error(f"--weather needs --ticks of at least {len(options.weather)}, one for each preset")
    options.output = options.output or Path(time.strftime("record-%Y%m%d-%H%M%S.h5"))
    return options
