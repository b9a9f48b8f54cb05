"""`python -m carla_air_ros VERB`, and the entry point behind `ros2 run carla_air_ros VERB`."""

import importlib
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from carla_air_ros.errors import INTERRUPTED, BridgeError, ConfigError
from carla_air_ros.names import suggestion
from carla_air_ros.standard_streams import ignore_closed_pipes

# Modules are imported on demand: the sandbox must start without ROS, and the bridge without the sandbox.
VERBS = {
    "bridge": ("run:bridge", "run the ground and the aerial node in one process"),
    "carla_node": ("run:carla_node", "run the ground node alone"),
    "airsim_node": ("run:airsim_node", "run the aerial node alone"),
    "sandbox": ("sandbox.main:main", "run the headless stand-in simulator"),
    "demo": ("tools.demo:main", "drive a car and fly a drone, and show what is published"),
    "view": ("tools.view.main:main", "show and steer the simulation in a web browser"),
    "rviz": ("tools.rviz.main:main", "start rviz2 with a layout for the running bridge"),
    "goals": ("tasks.goals.main:main", "send cars and drones to the goals that are clicked"),
    "interfaces": ("interfaces.main:main", "build the message packages that this environment lacks"),
    "save_maps": ("tools.save_maps:main", "save the occupancy maps as Nav2's map files"),
    "calibration": ("tools.calibration.main:main", "write a vehicle's calibration in Kalibr's format"),
    "mavros": ("tools.mavros.main:main", "offer MAVROS's topics and services for a drone"),
    "planner_adapter": ("tools.planner_adapter.main:main", "connect a drone to EGO-Planner or its like"),
    "check": ("tools.check.main:main", "examine a running bridge, a bag or the simulator itself"),
    "record": ("tools.record.main:main", "save every sensor, tick by tick, as an MCAP bag or as HDF5"),
    "export": ("tools.export.main:main", "write recordings in the format of COCO, nuScenes or OPV2V"),
    "land": ("tasks.landing.main:main", "land the drone on a moving car"),
    "drive": ("tasks.driving.drive:main", "plan a route over the lanes, and drive it"),
    "driving_benchmark": ("tasks.driving.benchmark:main", "score a driver on the CARLA paper's benchmark"),
    "learned_driver": ("tasks.driving.learned_driver_node:main", "drive a car by its camera and a policy"),
    "train": ("tasks.training.main:main", "train a driver or a drone pilot, and write it as ONNX"),
    "external_dynamics": ("tasks.dynamics.main:main", "move a car by an FMU in place of CARLA's physics"),
}
_ENDED_BY_SIGNAL = (
    "bridge",
    "carla_node",
    "airsim_node",
    "demo",
    "view",
    "rviz",
    "goals",
    "mavros",
    "planner_adapter",
    "learned_driver",
)


def _usage() -> str:
    lines = [f"  {verb:<18} {summary}" for verb, (_, summary) in VERBS.items()]
    return "\n".join(["usage: python -m carla_air_ros VERB [--help]", "", *lines])


def _imported(verb: str) -> Callable[[list[str]], int]:
    """Import a verb's main function.

    Ctrl+C ends the process at once: inside an import, KeyboardInterrupt can turn into any other error.
    """
    module, function = VERBS[verb][0].split(":")
    if verb in _ENDED_BY_SIGNAL:
        for number in (signal.SIGINT, signal.SIGTERM):  # until the verb has its own handlers
            signal.signal(number, lambda *_: os._exit(0))
    found = signal.signal(signal.SIGINT, lambda *_: os._exit(0 if verb in _ENDED_BY_SIGNAL else INTERRUPTED))
    try:
        return getattr(importlib.import_module(f"carla_air_ros.{module}"), function)
    finally:
        signal.signal(signal.SIGINT, found)


def _run(verb: str, arguments: list[str]) -> int:
    try:
        return int(_imported(verb)(arguments))
    except ModuleNotFoundError as error:
        is_ros_missing = importlib.util.find_spec("rclpy") is None and verb != "sandbox"
        remedy = "Source your ROS 2" if is_ros_missing else "Install that module"
        print(
            f"{verb}: needs the Python module '{error.name}'. {remedy}, or use scripts/env, which sets up "
            "everything.",
            file=sys.stderr,
        )
        return ConfigError.exit_code
    except BridgeError as error:
        print(f"{verb}: {error}", file=sys.stderr)
        return error.exit_code


def main() -> int:
    """Run the verb that the executable is named after, or else the one in the first argument."""
    ignore_closed_pipes()
    program, *arguments = sys.argv
    if Path(program).name in VERBS:
        return _run(Path(program).name, arguments)
    if arguments and arguments[0] in VERBS:
        return _run(arguments[0], arguments[1:])
    if arguments in (["-h"], ["--help"]):
        print(_usage())
        return 0
    if arguments:
        print(f"there is no verb '{arguments[0]}'{suggestion(arguments[0], VERBS)}\n", file=sys.stderr)
    print(_usage(), file=sys.stderr)
    return ConfigError.exit_code


if __name__ == "__main__":
    sys.exit(main())
