"""Starts the bridge, and optionally the sandbox and rviz2. Every node uses simulation time."""

import contextlib
import dataclasses
import functools
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    LogInfo,
    OpaqueFunction,
    Shutdown,
)
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.parameters import AerialParameters, GroundParameters, parse_boolean, parse_value

PACKAGE = "carla_air_ros"
SHARE = Path(get_package_share_directory(PACKAGE))
RESPAWN_DELAY_S = 2.0


def file(text: str) -> str:
    path = Path(text).expanduser().absolute()  # a shell leaves the ~ of name:=~/file alone
    if not path.is_file():
        raise ValueError("no such file")
    return str(path)


def folder(text: str) -> str:
    path = Path(text).expanduser().absolute()
    if not path.is_dir():
        raise ValueError("no such folder")
    return str(path)


def checkout(text: str) -> str:
    if not Path(folder(text), "scripts", "carla_air.py").is_file():
        raise ValueError(f"this folder does not contain the source of {PACKAGE}")
    return folder(text)


def find_checkout() -> str:
    """This package's source folder: the target of a symlink install, or else in the workspace's src/."""
    for place in [(SHARE / "package.xml").resolve().parent, *(up / "src" / PACKAGE for up in SHARE.parents)]:
        with contextlib.suppress(ValueError):
            return checkout(str(place))
    raise ValueError(f"carla_air_root needs the source of {PACKAGE} too: pass its folder as checkout:=FOLDER")


def preset(text: str) -> str:
    files = {path.stem: path for path in sorted((SHARE / "config").glob("*.yaml"))}
    if text not in files:
        raise ValueError(f"choose from {', '.join(files)}")
    return str(files[text])


# Each argument's name, reader and description. An empty argument counts as not given.
Arguments = dict[str, tuple[Callable[[str], Any], str]]
DEFAULTS = {
    "composed": "true",
    "sandbox": "false",
    "rviz": "false",
    "carla_air_root": os.environ.get("CARLA_AIR_ROOT", ""),
}
LAUNCH: Arguments = {
    "composed": (
        parse_boolean,
        "If true, both nodes run in one process. If false, each has its own process.",
    ),
    "sandbox": (parse_boolean, "If true, the launch file also starts the sandbox simulator."),
    "rviz": (parse_boolean, "If true, the launch file also starts rviz2 and the node for its goal tools."),
    "namespace": (str, "A ROS namespace for all nodes and topics, including clock, tf and tf_static."),
    "preset": (
        preset,
        "The name of a ready-made parameter file in the package's config folder, such as nav2.",
    ),
    "params_file": (file, "A ROS parameter file of your own. Its values override those of the preset."),
    "map": (file, "An OpenDRIVE file from which the sandbox builds its town."),
    "settings": (file, "An AirSim settings.json file for the sandbox."),
    "carla_air_root": (
        folder,
        "The folder of CARLA-Air. The bridge and the sandbox then run with CARLA-Air's carla module.",
    ),
    "checkout": (
        checkout,
        "The source folder of this package, which is needed only with carla_air_root. By default, the launch "
        "file looks for that folder in the workspace.",
    ),
}


def parameter_value(field: dataclasses.Field, text: str) -> Any:
    """Check a parameter as the node does. A list stays text, because ROS cannot load an empty YAML list."""
    value = parse_value(field, text)
    return text if isinstance(value, tuple) else value


def arguments_of(parameters: type) -> Arguments:
    """One launch argument for each of a node's parameters."""
    return {
        field.name: (functools.partial(parameter_value, field), field.metadata["meaning"])
        for field in dataclasses.fields(parameters)
    }


GROUND = arguments_of(GroundParameters) | {
    "spawn_point_ego_vehicle": (
        str,
        "The start pose of the car ego_vehicle in map, as x,y,z,roll,pitch,yaw in metres and degrees.",
    )
}
AERIAL = arguments_of(AerialParameters)
ARGUMENTS = LAUNCH | GROUND | AERIAL
NODES = {"carla_ros_bridge": GROUND, "airsim_node": AERIAL}
SANDBOX_FLAGS = {
    "port": "--carla-port",
    "host_port": "--airsim-port",
    "map": "--map",
    "settings": "--settings",
}


# ROS gives an included launch file all arguments of its parent, and does not say which were meant for it.
SHARED_NAMES = ("map", "settings", "params_file", "namespace", "rviz", "host", "port", "timeout", "seed")
ISOLATE = (
    "If a parent launch file uses this name for something else, include bridge.launch.py in a GroupAction "
    "with forwarding=False."
)


def why_ignored(name: str, text: str, has_sandbox: bool) -> str:
    """Why a value cannot be meant for this file, if so. Nav2, for one, has an argument `map` too."""
    if name in ("map", "settings") and not has_sandbox:
        return "only the sandbox uses it, and the sandbox is off"
    if name in ("map", "settings") and Path(text).suffix.lower() in (".yaml", ".yml"):
        return f"it is a YAML file, and the sandbox needs {'OpenDRIVE' if name == 'map' else 'JSON'}"
    return ""


def read_arguments(context: Any) -> tuple[dict[str, Any], list[str]]:
    """The checked values of the arguments that were given, and the lines to log about them."""
    given: dict[str, Any] = {}
    notes, shared = [], []
    for name, (read, _) in ARGUMENTS.items():
        if not (text := LaunchConfiguration(name).perform(context)):
            continue
        if reason := why_ignored(name, text, given.get("sandbox", False)):
            notes.append(f"{PACKAGE} ignores {name}:={text}, because {reason}")
            continue
        try:
            given[name] = read(text)
        except ValueError as error:
            hint = f". {ISOLATE}" if name in SHARED_NAMES else ""
            raise ValueError(f"{name}:={text}: {error}{hint}") from None
        if name in SHARED_NAMES and text != DEFAULTS.get(name):
            shared.append(f"{name}:={text}")
    return given, [*notes, *([f"{PACKAGE} uses {' '.join(shared)}"] if shared else [])]


def write_parameters(sections: dict[str, dict[str, Any]]) -> str:
    """A parameter file in JSON, which is YAML with all text quoted: a town called 1e3 stays text."""
    content = {nodes: {"ros__parameters": values} for nodes, values in sections.items()}
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="launch_params_", delete=False) as output:
        json.dump(content, output, ensure_ascii=False, indent=1)
    return output.name


def parameter_files(given: dict[str, Any]) -> list[str]:
    """The parameter files in the order to load them. A later file overrides an earlier one."""
    defaults = {"use_sim_time": True} | ({"host_ip": given["host"]} if "host" in given else {})
    # Under `/**`, an argument would lose to a section of params_file that names the node.
    namespace = f"/{given.get('namespace', '').strip('/')}".rstrip("/")
    overrides = {
        f"{prefix}/{node}": {name: given[name] for name in names if name in given}
        for node, names in NODES.items()
        for prefix in (namespace, "/**")
        if given.keys() & names.keys()
    }
    return [
        write_parameters({"/**": defaults}),
        *(given[name] for name in ("preset", "params_file") if name in given),
        *([write_parameters(overrides)] if overrides else []),
    ]


def on_bridge_exit(event: Any, context: Any) -> list[Any]:
    """End the launch where a restart cannot help. A lost simulator or a crash is left to respawn."""
    if context.is_shutdown:
        return []
    # A negative code is a signal: the `carla` module may abort the process when its server goes away.
    if event.returncode == BridgeError.exit_code or event.returncode < 0:
        return []
    if event.returncode == 0:
        return [Shutdown(reason="the bridge has finished")]
    refused = event.returncode == ConfigError.exit_code
    cause = "refused its configuration" if refused else f"exited with code {event.returncode}"
    # Only an exception makes `ros2 launch` itself exit non-zero.
    raise RuntimeError(f"{event.process_name} {cause}; its message is above")


def on_sandbox_exit(event: Any, context: Any) -> list[Any]:
    if context.is_shutdown:
        return []
    if event.returncode:
        raise RuntimeError(f"the sandbox exited with code {event.returncode}; its message is above")
    return [Shutdown(reason="the sandbox has finished")]


def scope(given: dict[str, Any], *absolute_topics: str) -> dict[str, Any]:
    """The options that put a node in the namespace, with the topics that ROS's libraries name absolutely."""
    if not given.get("namespace", "").strip("/"):
        return {}
    return {"namespace": given["namespace"], "remappings": [(f"/{name}", name) for name in absolute_topics]}


def in_carla_air_environment(given: dict[str, Any], verb: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment variables that run a verb with CARLA-Air's `carla` module."""
    script = Path(given.get("checkout") or find_checkout(), "scripts", "env")
    return [str(script), "python", "-m", PACKAGE, verb], {"CARLA_AIR_ROOT": given["carla_air_root"]}


def program(given: dict[str, Any], verb: str) -> dict[str, Any]:
    """The options that tell `Node` what to run. They hold no node name: both nodes would take that name."""
    if "carla_air_root" not in given:
        return {"package": PACKAGE, "executable": verb}
    (script, *arguments), variables = in_carla_air_environment(given, verb)
    return {"executable": script, "arguments": arguments, "additional_env": variables, "exec_name": verb}


def bridge(given: dict[str, Any]) -> list[Node]:
    parameters = parameter_files(given)
    return [
        Node(
            **program(given, verb),
            parameters=parameters,
            output="screen",
            respawn=True,
            respawn_delay=RESPAWN_DELAY_S,
            on_exit=on_bridge_exit,
            **scope(given, "clock"),
        )
        for verb in (["bridge"] if given.get("composed", True) else ["carla_node", "airsim_node"])
    ]


def sandbox(given: dict[str, Any]) -> ExecuteProcess:
    flags = [f"{flag}={given[name]}" for name, flag in SANDBOX_FLAGS.items() if name in given]
    command, variables = [str(SHARE.parents[1] / "lib" / PACKAGE / "sandbox")], {}
    if "carla_air_root" in given:
        command, variables = in_carla_air_environment(given, "sandbox")
    return ExecuteProcess(
        cmd=[*command, *flags],
        name="sandbox",
        additional_env=variables,
        output="screen",
        on_exit=on_sandbox_exit,
    )


def rviz(given: dict[str, Any]) -> list[Node]:
    """rviz2 with a layout for the running bridge, and the node that obeys its goal tools."""
    get_package_prefix("rviz2")  # where it is not installed, fail before anything has spawned
    return [
        Node(package=PACKAGE, executable="rviz", output="screen", **scope(given)),
        Node(**program(given, "goals"), output="screen", **scope(given)),
    ]


def processes(context: Any) -> list[Any]:
    given, notes = read_arguments(context)
    actions: list[Any] = rviz(given) if given.get("rviz") else []
    if given.get("sandbox"):
        actions.append(sandbox(given))
    return [*(LogInfo(msg=note) for note in notes), *actions, *bridge(given)]


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=DEFAULTS.get(name, ""), description=description)
        for name, (_, description) in ARGUMENTS.items()
    ]
    # The group keeps these defaults from the parent launch file, where they would replace its own.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=processes)])])
