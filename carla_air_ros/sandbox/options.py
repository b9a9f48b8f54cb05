"""The sandbox's command line, and its error type."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn


class Refusal(Exception):
    """The error for bad input or a bad call. Its text is shown to the user, or sent to the client."""


@dataclass(frozen=True)
class Options:
    """The sandbox's command-line options. `parse` describes each of them."""

    host: str = "127.0.0.1"
    carla_port: int = 2000
    airsim_port: int = 41451
    dialect: str | None = None
    map: Path | None = None
    settings: Path | None = None
    ned_origin: list[float] | None = None
    start_yaw: float = 0.0
    seed: int = 0
    repeat_frames: bool = False
    ground_clamp: bool = False
    drop_frames: float = 0.0
    lose_steps: float = 0.0
    tick_delay: float = 0.0
    image_delay: float = 0.0
    airsim_delay: float = 0.0
    load_delay: float = 0.0
    fragile_loads: bool = False
    stale_sessions: bool = False
    parent_pid: int | None = None


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `Refusal` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise Refusal(message)


def _between(kind: type, low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    return number


def parse(argv: list[str]) -> Options:
    parser = _Parser(
        prog="python -m carla_air_ros sandbox",
        description="A headless stand-in for CARLA-Air, for the unmodified carla and airsim clients.",
        argument_default=argparse.SUPPRESS,
    )
    add, port, seconds = parser.add_argument, _between(int, 0, 65534), _between(float, 0, 3600)
    add("--host", help="address to listen on (127.0.0.1)")
    add("--carla-port", type=port, metavar="N", help="RPC on N, streams on N+1 (2000; 0 picks free ones)")
    add("--airsim-port", type=port, metavar="N", help="AirSim's RPC (41451; 0 picks a free one)")
    add("--dialect", choices=("carla", "carla-air"), help="of CARLA's protocol (the carla module's)")
    add("--map", type=Path, metavar="FILE.xodr", help="OpenDRIVE road network (a generated town)")
    add("--settings", type=Path, metavar="FILE.json", help="AirSim's settings (one drone with one camera)")
    metres = _between(float, -10000, 10000)
    add("--ned-origin", type=metres, nargs=3, metavar=("X", "Y", "Z"), help="in CARLA metres")
    add("--start-yaw", type=_between(float, -360, 360), metavar="DEG", help="of the map's player start (0)")
    add("--seed", type=_between(int, 0, math.inf), metavar="N", help="of the scenery and all noise (0)")
    add("--repeat-frames", action="store_true", help="for benchmarks: render once, and resend that")
    add("--ground-clamp", action="store_true", help="has no effect: the clamp is always on")
    add("--drop-frames", type=_between(float, 0, 1), metavar="P", help="lose this share of camera frames")
    add("--lose-steps", type=_between(float, 0, 1), metavar="P", help="lose this share of physics steps")
    add("--tick-delay", type=seconds, metavar="S", help="make each tick take this much longer")
    add("--image-delay", type=seconds, metavar="S", help="make AirSim's images this much later")
    add("--airsim-delay", type=seconds, metavar="S", help="open AirSim's port this long after CARLA's")
    add("--load-delay", type=seconds, metavar="S", help="open CARLA's port this long before the map stands")
    add("--fragile-loads", action="store_true", help="load only if asynchronous, and then report a time-out")
    add("--stale-sessions", action="store_true", help="take a client that comes or goes for the last caller")
    add("--parent-pid", type=int, help=argparse.SUPPRESS)
    return Options(**vars(parser.parse_args(argv)))


def read_file(path: Path) -> bytes:
    try:
        return path.expanduser().read_bytes()
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from error
