"""What every tool needs, with or without ROS: the types of its flags, and the way that it ends."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from carla_air_ros.errors import INTERRUPTED
from carla_air_ros.stop_signals import STOP_SIGNALS


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from {least} to {most:,}")

    return parse


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _unwind_at_stop_signals() -> None:
    """Ctrl+C and SIGTERM unwind the work, which then cleans up undisturbed."""

    def interrupt(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)


def until_interrupted(verb: str, work: Callable[[], int]) -> int:
    """Run work that has an end of its own, so that a signal means that it has not finished."""
    _unwind_at_stop_signals()
    try:
        return work()
    except KeyboardInterrupt:
        print(f"{verb}: interrupted", file=sys.stderr)
        return INTERRUPTED


def until_stopped(work: Callable[[], object]) -> int:
    """Run work whose normal end is a signal."""
    _unwind_at_stop_signals()
    with contextlib.suppress(KeyboardInterrupt):
        work()
    return 0
