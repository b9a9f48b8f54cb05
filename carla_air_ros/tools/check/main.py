"""Examine a running bridge or an MCAP bag, and print a pass, fail or skip line for each check."""

import argparse
import importlib
import math
import re
import sys
from pathlib import Path

from carla_air_ros.errors import INTERRUPTED, BridgeError

LIVE_DURATION_S = 10.0
_SIMULATOR_DEFAULTS = {
    "host": "localhost",
    "carla_port": 2000,
    "airsim_port": 41451,
    "report": Path("simulator-report.md"),
}


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 1 to 65535")
    return int(text)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m carla_air_ros check", description=__doc__)
    add = parser.add_argument
    add("bag", nargs="?", type=Path, metavar="BAG", help="an .mcap file or a bag's folder (the live graph)")
    add("--duration", type=float, metavar="S", help="how long to listen (10), or how much of a bag (all)")
    add("--plot", type=Path, metavar="FILE.png", help="draw the trajectories and a camera-lidar overlay")
    add("--namespace", metavar="NS", help="the bridge's namespace")
    add("--sandbox", action="store_true", default=None, help="start a sandbox and a bridge, and check those")
    add = parser.add_argument_group("to probe the simulator itself, without the bridge").add_argument
    add("--simulator", action="store_true", help="test what the bridge assumes of CARLA-Air")
    add("--host", metavar="H", help="its host (localhost)")
    add("--carla-port", type=_port, metavar="N", help="CARLA's port (2000)")
    add("--airsim-port", type=_port, metavar="N", help="AirSim's port (41451)")
    add("--report", type=Path, metavar="FILE", help="the report (simulator-report.md)")
    options = parser.parse_args(arguments)

    def refuse(names: list[str], why: str) -> None:
        for name in (name for name in names if getattr(options, name) is not None):
            parser.error(f"{'a bag' if name == 'bag' else '--' + name.replace('_', '-')} {why}")

    if options.simulator:
        refuse(["bag", "duration", "plot", "namespace", "sandbox"], "cannot go with --simulator")
        vars(options).update({k: v for k, v in _SIMULATOR_DEFAULTS.items() if getattr(options, k) is None})
        return options
    refuse(list(_SIMULATOR_DEFAULTS), "needs --simulator")
    if options.sandbox:
        refuse(["bag", "namespace"], "cannot go with --sandbox")
    if options.duration is not None and not 0 < options.duration < math.inf:
        parser.error("--duration must be a number of seconds above 0")
    if (plot := options.plot) and (
        plot.is_dir() or not plot.parent.is_dir() or plot.suffix.lower() != ".png"
    ):
        parser.error(f"--plot must name a .png file in a folder that exists, not {plot}")
    namespace = f"/{(options.namespace or '').strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z_]\w*)*", namespace, re.ASCII):
        parser.error(f"--namespace '{options.namespace}' is not a ROS namespace, such as /sim")
    options.namespace = namespace
    return options


def _examine(options: argparse.Namespace) -> int:
    from carla_air_ros.tools.check.checker import Checker
    from carla_air_ros.tools.check.results import FAIL, report

    checker = Checker()
    if options.plot:
        from carla_air_ros.tools.check.plot import Plot

        checker.checks.append(plot := Plot())
    if options.bag is not None:
        from carla_air_ros.tools.check.bag import read_bag

        read_bag(options.bag, options.namespace, options.duration or math.inf, checker)
    else:
        from carla_air_ros.tools.check.live import listen, listen_to_sandbox

        duration_s = options.duration or LIVE_DURATION_S
        if options.sandbox:
            listen_to_sandbox(duration_s, checker)
        else:
            listen(options.namespace, duration_s, checker)
    results = checker.finish()
    print(report(results))
    if options.plot:
        try:
            plot.save(options.plot)
        except OSError as error:
            raise BridgeError(f"cannot save {options.plot}: {error.strerror}") from None
        print(f"Saved {options.plot}")
    return int(any(result.outcome == FAIL for result in results))


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    if options.simulator:
        probe = importlib.import_module("carla_air_ros.tools.probe.main")
        return probe.probe_simulator(options.host, options.carla_port, options.airsim_port, options.report)
    try:
        return _examine(options)
    except KeyboardInterrupt:
        print("check: interrupted, so there is no verdict", file=sys.stderr)
        return INTERRUPTED
