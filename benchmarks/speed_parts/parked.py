"""How fast the world steps while its drone is parked, beside the unpaced tick rate outside lockstep.

The rig and AirSim's settings are the defaults. The Python client is the only reader, and reads no sensor.
"""

import contextlib
import statistics
import time

from table import show

from carla_air_ros.client import SandboxConfig, connect

TARGET = 0.5
LOW_START = ("--ned-origin", 23.5, -17.25, 1.0)  # so that the drone has only 1 m to fall
LANDING_TICKS, TICKS_A_REQUEST = 30, 50


@contextlib.contextmanager
def parked_world(lockstep):
    flags, parameters = ("--repeat-frames", *LOW_START), {"lockstep": lockstep}
    with connect(SandboxConfig(real_time_factor=0, flags=flags, parameters=parameters)) as simulation:
        simulation.step(LANDING_TICKS)
        yield simulation


def play(simulation, seconds):
    simulation.play()
    time.sleep(seconds)
    simulation.step()


def ticks_per_s(simulation, advance, seconds):
    """Repeat `advance`, which must end with a step, so that the client knows the time."""
    start_ns, started_at = simulation.step(), time.monotonic()
    while time.monotonic() < started_at + seconds:
        advance()
    return (simulation.time_ns - start_ns) / 1e9 / simulation.step_s / (time.monotonic() - started_at)


def median_rates(simulation, ways, options):
    rounds = [
        [ticks_per_s(simulation, advance, options.seconds) for advance in ways.values()]
        for _ in range(options.rounds)
    ]
    return dict(zip(ways, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def run(options):
    with parked_world(lockstep=False) as simulation:
        ways = {
            "unpaced, outside lockstep": lambda: play(simulation, options.seconds),
            f"paused, {TICKS_A_REQUEST} steps in one request": lambda: simulation.step(TICKS_A_REQUEST),
            "paused, single steps of the Python client": simulation.step,
        }
        rates = median_rates(simulation, ways, options)
    with parked_world(lockstep=True) as simulation:
        rates |= median_rates(
            simulation, {"unpaced, in lockstep": lambda: play(simulation, options.seconds)}, options
        )
    unpaced = next(iter(rates.values()))
    show("with a parked drone", "ticks/s", "share of the unpaced rate", "target", heading=True)
    for number, (name, rate) in enumerate(rates.items()):
        show(name, rate, f"{rate / unpaced:.0%}", f"{TARGET:.0%}" if number else "-")
