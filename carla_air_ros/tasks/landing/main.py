"""Lands the drone on the roof of a moving car."""

import argparse
import math
import os
import sys
from pathlib import Path

from carla_air_ros import frames
from carla_air_ros.client import CarAndDrone, SandboxConfig
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.landing.flight import RIDE_S, Landing, Outcome, Sample
from carla_air_ros.tools.command_line import SEED, Parser, open_simulation, until_interrupted
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS
from carla_air_ros.tools.verb import user_path

PROGRESS_PERIOD_S = 2.0


class _ProgressLog:
    """Prints a line at each new phase, and every few simulated seconds."""

    def __init__(self) -> None:
        self._first: Sample | None = None
        self._shown: Sample | None = None

    def __call__(self, sample: Sample) -> None:
        first, shown = self._first or sample, self._shown
        if not shown or shown.phase is not sample.phase or _seconds(shown, sample) > PROGRESS_PERIOD_S - 1e-3:
            self._first, self._shown = first, sample
            print(
                f"{_seconds(first, sample):5.1f} s  {sample.phase.value:<9}  "
                f"{sample.in_pad.position[2]:5.2f} m above the pad, {sample.error_m:5.2f} m off its axis",
                flush=True,
            )


def _seconds(earlier: Sample, later: Sample) -> float:
    return (later.stamp_ns - earlier.stamp_ns) / 1e9


def _summary(outcome: Outcome) -> str:
    start, touchdown = outcome.start, outcome.touchdown
    if start is None or touchdown is None:
        return f"no touchdown: {outcome.failure}"
    pads = [s.pad.pose for s in outcome.samples if start.stamp_ns <= s.stamp_ns <= touchdown.stamp_ns]
    turns = (frames.relative(*both).orientation for both in zip(pads, pads[1:], strict=False))
    turned_deg = math.degrees(sum(abs(frames.yaw_of(turn)) for turn in turns))
    return (
        f"touchdown {touchdown.error_m:.3f} m from the roof's middle "
        f"after {_seconds(start, touchdown):.1f} s; "
        f"the car drove at {math.hypot(*touchdown.pad.velocity):.1f} m/s and turned {turned_deg:.0f}°, "
        f"{abs(math.degrees(touchdown.pad.angular_velocity[2])):.0f}°/s at the end; "
        f"go-arounds: {outcome.go_arounds}"
    )


def _check_plot(path: Path, may_overwrite: bool) -> None:
    """Refuse a bad `--plot` before the flight, so that no flight is wasted."""
    if path.suffix.lower() != ".png":
        raise ConfigError(f"--plot {path}: the name must end in .png")
    if os.path.lexists(path) and not (may_overwrite and os.path.isfile(path)):
        raise ConfigError(f"--plot {path}: it exists. Choose another name, or add --overwrite.")
    if not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):
        raise ConfigError(f"--plot {path}: {path.parent} is not a folder that can be written to")


def _land(options: argparse.Namespace) -> int:
    if options.plot:
        _check_plot(options.plot, options.overwrite)
        from carla_air_ros.tasks.landing import plot  # Matplotlib is slow to import

    sandbox = SandboxConfig(airsim_settings=QUICK_SETTINGS, rig=BARE_RIG, seed=options.seed)
    with open_simulation("land", options, sandbox) as simulation:
        simulation.hold()
        landing = Landing(CarAndDrone(simulation, options.car, options.drone), _ProgressLog())
        outcome = landing.run(options.seed, is_carried=not options.no_carry)
    print(summary := _summary(outcome))
    if outcome.touchdown:
        how = "left to AirSim's physics" if options.no_carry else "carried by teleport, which is not physics"
        print(f"then {how}: {outcome.samples[-1].error_m:.3f} m off after {RIDE_S:g} s")
        if outcome.failure:
            print(f"land: {outcome.failure}", file=sys.stderr)
    if options.plot:
        try:
            with options.plot.open("wb" if options.overwrite else "xb") as file:
                plot.save(outcome, f"Seed {options.seed}: {summary.split(';')[0]}", file)
        except OSError as error:
            raise BridgeError(f"cannot write {options.plot}: {error.strerror}") from None
    return 1 if outcome.failure else 0


def main(arguments: list[str]) -> int:
    parser = Parser("land", __doc__)
    add = parser.add_argument
    add("--seed", type=SEED, default=0, metavar="N", help="of the car's route and speed (0)")
    add("--car", metavar="NAME", help="the car to land on (the first)")
    add("--drone", metavar="NAME", help="the drone to land (the default one)")
    add("--no-carry", action="store_true", help="do not teleport the landed drone along with the car")
    add("--plot", type=user_path, metavar="FILE.png", help="draw the flight")
    add("--overwrite", action="store_true", help="replace the plot's file if it exists")
    options = parser.parse(arguments)
    return until_interrupted("land", lambda: _land(options))
