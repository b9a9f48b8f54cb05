"""Measures how the drone flies through the bridge, on the sandbox or on a simulator that runs.

    scripts/isolated scripts/env python benchmarks/flight.py
    scripts/env python benchmarks/flight.py --host localhost

It starts its own bridge, so stop yours. On your simulator the lockstep rows are for the `ClockSpeed` of its
settings, and the other rows need that to be 1. It fails if a target is missed.
"""

import argparse
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import carla
import flight_tests
import landing

from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.client.domains import users_domain
from carla_air_ros.rpc import Connection
from carla_air_ros.sandbox import Sandbox
from carla_air_ros.tools.sandbox_setup import BARE_RIG

IN_REAL_TIME = {
    "takeoff": flight_tests.takeoffs,
    "rates": flight_tests.command_rates,
    "velocity": flight_tests.velocities,
    "goals": flight_tests.goals,
}
PARTS = (*IN_REAL_TIME, "lockstep", "land", "check")
_POSE = {"X": 0.2, "Y": 0, "Z": -0.1, "Pitch": -30, "Roll": 0, "Yaw": 0}
CAMERAS = {
    name: {**_POSE, "CaptureSettings": [{"ImageType": 0, "Width": 320, "Height": 240, "FOV_Degrees": 90}]}
    for name in ("left", "right")
}


@contextlib.contextmanager
def simulator(options, clock_speed=1):
    """The host and both ports."""
    if options.host:
        yield options.host, options.carla_port, options.airsim_port
        return
    drone = {"VehicleType": "SimpleFlight", "Cameras": CAMERAS}
    settings = {"SettingsVersion": 1.2, "SimMode": "Multirotor", "ClockSpeed": clock_speed}
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({**settings, "Vehicles": {"SimpleFlight": drone}}, file)
        file.flush()
        with Sandbox(settings=file.name) as sandbox:
            yield "127.0.0.1", sandbox.carla_port, sandbox.airsim_port


def bridge(address, **parameters):
    """A bridge in the domain of this shell, where `land` will look for it."""
    config = SandboxConfig(rig=BARE_RIG, real_time_factor=0.0, simulator=address, parameters=parameters)
    return connect(config, domain_id=users_domain(), node_name="flight")


def clock_speed_of(address):
    with contextlib.closing(Connection(address[0], address[2], 10.0)) as air:
        found = re.search(r'"ClockSpeed"\s*:\s*([\d.]+)', air.call("getSettingsString"))
    return float(found[1]) if found else 1.0


@contextlib.contextmanager
def busy_cores(count):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def lockstep(options):
    for asked in options.clock_speeds[: 1 if options.host else None]:
        with simulator(options, asked) as address, bridge(address) as simulation:
            flight, speed = flight_tests.Flight(simulation), clock_speed_of(address)
            for cores in (0, len(os.sched_getaffinity(0))):
                with busy_cores(cores):
                    figures, is_met = flight_tests.lockstep(flight, options.ticks, speed == 1 and not cores)
                yield f"lockstep, ClockSpeed {speed:g}, {'busy' if cores else 'idle'}", figures, is_met


def landings(options):
    with simulator(options) as address, bridge(address):
        rows = [landing.land(seed, flags=(), is_quiet=True) for seed in range(options.seeds)]
    errors_m, times_s = ([row[column] for row in rows if row] or [math.nan] for column in (1, 2))
    good = sum(map(landing.is_good, rows))
    figures = f"{good} of {len(rows)}; at most {max(errors_m):.2f} m and {max(times_s):.1f} s"
    yield "land", figures, good == len(rows)


def is_working(address):
    """Whether CARLA makes frames, and AirSim serves a call that needs one and still runs its physics."""
    try:
        client = carla.Client(*address[:2])
        client.set_timeout(10.0)
        with contextlib.closing(Connection(address[0], address[2], 10.0)) as air:
            before_ns = air.call("getMultirotorState", "")["timestamp"]
            client.get_world().wait_for_tick(10.0)
            air.call("listVehicles")
            return air.call("getMultirotorState", "")["timestamp"] > before_ns
    except (OSError, RuntimeError):
        return False


def checks(options):
    passed = working = 0
    with simulator(options) as address, tempfile.TemporaryDirectory() as folder:
        flags = [f"--{n}={v}" for n, v in zip(("host", "carla-port", "airsim-port"), address, strict=True)]
        for run in range(options.checks):
            command = ["-m", "carla_air_ros", "check", "--simulator", f"--report={Path(folder, f'{run}.md')}"]
            done = subprocess.run([sys.executable, *command, *flags], capture_output=True, text=True)
            print(
                *re.findall(r"^FAIL.*\n.*\n", done.stdout, re.M), done.stderr, sep="", end="", file=sys.stderr
            )
            passed, working = passed + (done.returncode == 0), working + is_working(address)
    figures = f"left working in {working} of {options.checks}; every probe passed in {passed}"
    yield "check --simulator", figures, working == options.checks


def measure(options):
    """Rows of a name, its figures, and whether they meet the target."""
    if tests := [test for name, test in IN_REAL_TIME.items() if name in options.only]:
        with simulator(options) as address, bridge(address, lockstep=False, real_time_factor=1.0) as running:
            flight = flight_tests.Flight(running)
            for test in tests:
                yield from test(flight, options)
    for name, test in (("lockstep", lockstep), ("land", landings), ("check", checks)):
        if name in options.only:
            yield from test(options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--host", help="of a simulator that runs (default: start a sandbox)")
    add("--carla-port", type=int, default=2000)
    add("--airsim-port", type=int, default=41451)
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run (all)")
    add("--takeoffs", type=int, default=10, help="take-offs, each with a landing (10)")
    add("--ticks", type=int, default=1000, help="of each lockstep run (1000)")
    add("--clock-speeds", type=int, nargs="+", default=[1, 10, 100], help="of the sandbox (1 10 100)")
    add("--seeds", type=int, default=20, help="of `land` (20)")
    add("--checks", type=int, default=5, help="runs of `check --simulator` (5)")
    options, missed = parser.parse_args(), 0
    print("| test | result | target |\n|---|---|---|", flush=True)
    for name, figures, is_met in measure(options):
        print(f"| {name} | {figures} | {'met' if is_met else 'MISSED'} |", flush=True)
        missed += not is_met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
