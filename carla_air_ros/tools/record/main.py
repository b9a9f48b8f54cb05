"""Saves every sensor, tick by tick, as HDF5 or as a ROS 2 bag in MCAP."""

import argparse
from pathlib import Path

from carla_air_ros.client import LEAST_HEIGHT_M, CarAndDrone, SandboxConfig, Simulation
from carla_air_ros.client.local_sandbox import read_airsim_settings
from carla_air_ros.errors import INTERRUPTED, BridgeError
from carla_air_ros.tools.command_line import open_simulation, until_interrupted
from carla_air_ros.tools.overhangs import overhangs_of
from carla_air_ros.tools.record.images import RAW
from carla_air_ros.tools.record.options import IMAGE_SIZE_PX, ROUTE_M, parse_options
from carla_air_ros.tools.record.output import Output, recover, require_free
from carla_air_ros.tools.record.presets.escort import EscortHook
from carla_air_ros.tools.record.presets.sensors import COOPERATIVE, NAVIGATION, PRESETS, RIG, equip
from carla_air_ros.tools.record.presets.weather import WeatherHook
from carla_air_ros.tools.record.recorder import Recorder, RecordingHook
from carla_air_ros.tools.sandbox_setup import BARE_RIG, QUICK_SETTINGS

# Faster, and the drone's polled IMU would have ticks without a sample.
_AIRSIM_SETTINGS = {"SimMode": "Multirotor", "ClockSpeed": 3}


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
        if not recorder.statistics.was_interrupted and (
            defects := recorder.defects(output, bool(options.labels))
        ):
            raise BridgeError(f"{output.path} is incomplete: {'; '.join(defects)}")
    return INTERRUPTED if recorder.statistics.was_interrupted else 0


def _record_episodes(options: argparse.Namespace) -> int:
    # As for the navigation preset, SciPy and NetworkX are imported only when they are needed.
    from carla_air_ros.tools.record.presets.cooperative.run import record_episodes

    return record_episodes(options)


def main(arguments: list[str]) -> int:
    options = parse_options(arguments, __doc__)
    if options.recover:
        print(f"{options.recover} is whole, with {recover(options.recover):,} ticks")
        return 0
    return until_interrupted(
        "record", lambda: (_record_episodes if options.preset == COOPERATIVE else _record)(options)
    )
