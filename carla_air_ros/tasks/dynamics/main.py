"""Moves a car by an FMI 2 or 3 co-simulation FMU, in lockstep, in place of CARLA's physics."""

import argparse
import contextlib
import dataclasses
import math
import os
import tempfile
import time
from pathlib import Path

from carla_air_ros.client import SandboxConfig, Simulation
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tasks.dynamics import example, signal_map
from carla_air_ros.tasks.dynamics.coupling import Coupling
from carla_air_ros.tasks.dynamics.fmu import Fmu
from carla_air_ros.tasks.dynamics.vehicle import FmuVehicle
from carla_air_ros.tools.command_line import Parser, open_simulation, until_interrupted
from carla_air_ros.tools.sandbox_setup import QUICK_SETTINGS
from carla_air_ros.tools.verb import user_path

VERB = "external_dynamics"
SANDBOX_TICK_S = 0.02
SETTLING_S = 1.0
PROGRESS_PERIOD_S = 2.0  # by the wall clock
_NO_INPUTS = "The signal map has no inputs, so the car obeys no command"


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")


def _assignment(text: str) -> tuple[str, signal_map.Setting]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form friction=0.1")
    return name.strip(), signal_map.Setting(value, "--set")


def _build_example(path: Path, fmi: int) -> int:
    if path.suffix.lower() != ".fmu":
        raise ConfigError(f"--build-example {path}: the name must end in .fmu")
    signals = path.with_suffix(".yaml")
    if taken := [file for file in (path, signals) if os.path.lexists(file)]:
        raise ConfigError(f"{taken[0]} exists. Choose another name, or remove it.")
    for file, content in ((path, example.build(fmi)), (signals, example.signals_file().read_bytes())):
        try:
            with file.open("xb") as new:
                new.write(content)
        except OSError as error:
            raise ConfigError(f"cannot write {file}: {error.strerror}") from None
    print(f"wrote {path} (FMI {fmi}) and {signals}")
    return 0


def _vehicle(fmu: Fmu, options: argparse.Namespace) -> FmuVehicle:
    beside = (file for suffix in (".yaml", ".yml") if (file := fmu.path.with_suffix(suffix)).exists())
    path = options.signals or next(beside, None)
    if path is None and fmu.description.modelName != example.NAME:
        raise ConfigError(
            f"there is no signal map {fmu.path.with_suffix('.yaml')}. "
            f"Write one after {example.signals_file()}, or name yours with --signals."
        )
    signals = signal_map.read(path or example.signals_file())
    return FmuVehicle(fmu, dataclasses.replace(signals, parameters=signals.parameters | dict(options.set)))


def _serve(
    simulation: Simulation, car: str, coupling: Coupling, vehicle: FmuVehicle, duration_s: float
) -> None:
    answers, shown_at = 0, time.monotonic()
    while answers * simulation.step_s < duration_s - 1e-9:
        if coupling.answer(0.5):
            answers += 1
        elif not coupling.is_served:
            simulation.node.require_bridge()
            if car not in simulation.car_names():
                raise BridgeError(f"{car} is no longer in the world")
            raise BridgeError(f"the bridge has given {car} back to CARLA's physics; its log says why")
        else:
            simulation.node.require_bridge()
            continue
        if coupling.state and time.monotonic() > shown_at + PROGRESS_PERIOD_S:
            shown_at, (pose, velocity, rate, _) = time.monotonic(), coupling.state
            print(
                f"{vehicle.seconds:7.2f} s  at ({pose.position[0]:.1f}, {pose.position[1]:.1f})  "
                f"{velocity[0] * 3.6:5.1f} km/h  {math.degrees(rate[2]):+6.1f}°/s",
                flush=True,
            )
    coupling.finish()
    print(f"the model moved the car for {answers} ticks")


def _run(options: argparse.Namespace) -> int:
    with contextlib.ExitStack() as exit_stack:
        if (path := options.fmu) is None:
            path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()), f"{example.NAME}.fmu")
            path.write_bytes(example.build(options.fmi or 2))
        fmu = exit_stack.enter_context(Fmu(path))
        vehicle = _vehicle(fmu, options)
        if options.sandbox:
            vehicle.steps_in(SANDBOX_TICK_S)
        paced = {"fixed_delta_seconds": SANDBOX_TICK_S, "real_time_factor": 1.0}
        sandbox = SandboxConfig(airsim_settings=QUICK_SETTINGS, parameters=paced)
        simulation = exit_stack.enter_context(open_simulation(VERB, options, sandbox))
        car = simulation.car(options.car, sensors=()).name
        if simulation.is_own:  # the car is spawned above the road, and the model would keep it there
            simulation.run_for(SETTLING_S)
        coupling = Coupling(simulation, car, vehicle)
        how = "Drive it by any of its command topics" if vehicle.has_inputs else _NO_INPUTS
        print(
            f"{path.name} (FMI {fmu.description.fmiVersion}) moves {car} from the next tick on, in "
            f"{vehicle.steps_in(simulation.step_s)} steps per tick. {how}.",
            flush=True,
        )
        _serve(simulation, car, coupling, vehicle, options.duration)
    return 0


def main(arguments: list[str]) -> int:
    parser = Parser(VERB, __doc__)
    add, either = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    either("--fmu", type=user_path, metavar="FILE", help="the model (the example, a bicycle model)")
    add("--signals", type=user_path, metavar="FILE.yaml", help="its signal map (the FMU's name, with .yaml)")
    add(
        "--set",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a model's parameter",
    )
    add("--car", metavar="NAME", help="the car to move (the first)")
    add("--duration", type=_seconds, default=math.inf, metavar="S", help="simulated seconds (until Ctrl+C)")
    either(
        "--build-example",
        type=user_path,
        metavar="FILE.fmu",
        help="only write the example and its signal map",
    )
    add("--fmi", type=int, choices=(2, 3), help="the example's standard (2)")
    options = parser.parse(arguments)
    if options.fmu and options.fmi:
        parser.error("--fmi is for the example; an FMU tells its own")
    if options.build_example:
        return _build_example(options.build_example, options.fmi or 2)
    return until_interrupted(VERB, lambda: _run(options))
