"""The flags that say where a tool finds its simulation."""

import argparse
import dataclasses
from contextlib import AbstractContextManager

from carla_air_ros.client import SandboxConfig, Simulation, connect
from carla_air_ros.client.domains import users_domain
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import as_namespace
from carla_air_ros.tools.verb import until_interrupted, until_stopped, whole_number

__all__ = ["until_interrupted", "until_stopped", "whole_number"]  # so that a tool needs one import

_SANDBOX_FLAGS = ("map", "settings", "rig")
SEED = whole_number(0, 2**31 - 1)


def _namespace(text: str) -> str:
    try:
        return as_namespace(text)
    except ConfigError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


class Parser(argparse.ArgumentParser):
    """A tool's argument parser, with the flags that choose the simulation."""

    def __init__(self, verb: str, description: str | None) -> None:
        super().__init__(f"python -m carla_air_ros {verb}", description=description)
        add = self.add_argument_group("the simulation, by default the bridge that runs").add_argument
        add("--namespace", type=_namespace, default="", metavar="NS", help="the bridge's namespace")
        add("--sandbox", action="store_true", help="start a sandbox and a bridge")
        add("--map", metavar="FILE.xodr", help="the sandbox's road network")
        add("--settings", metavar="FILE.json", help="the sandbox's AirSim settings")
        add("--rig", metavar="FILE.json", help="the objects.json of the sandbox's bridge")

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        options = self.parse_args(arguments)
        if options.sandbox and options.namespace:
            self.error("--namespace cannot go with --sandbox")
        for flag in _SANDBOX_FLAGS:
            if getattr(options, flag) is not None and not options.sandbox:
                self.error(f"--{flag} needs --sandbox")
        return options


class NodeParser(argparse.ArgumentParser):
    """The argument parser of a tool that a launch file starts as a node, with `--ros-args` at the end."""

    def __init__(self, verb: str, description: str | None) -> None:
        super().__init__(f"python -m carla_air_ros {verb}", description=description)
        self.add_argument(
            "--namespace", type=_namespace, default="", metavar="NS", help="the bridge's namespace"
        )

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        """The options, with ROS's own in `ros_arguments`. A namespace among those counts as `--namespace`."""
        start = [*arguments, "--ros-args"].index("--ros-args")
        namespaces = (word.removeprefix("__ns:=") for word in arguments[start:] if word.startswith("__ns:="))
        options = self.parse_args([*(f"--namespace={name}" for name in namespaces), *arguments[:start]])
        options.ros_arguments = arguments[start:]
        return options


def open_simulation(
    verb: str, options: argparse.Namespace, config: SandboxConfig
) -> AbstractContextManager[Simulation]:
    """Connect as the flags say. `config` is the tool's own choice for `--sandbox`, which the flags override.

    A tool's sandbox is unpaced, and is in the user's ROS domain so that their nodes and rviz2 see it.
    """
    flags = {"map": options.map, "airsim_settings": options.settings, "rig": options.rig}
    given = {name: value for name, value in flags.items() if value is not None}
    sandbox = dataclasses.replace(config, real_time_factor=0.0, **given) if options.sandbox else False
    return connect(sandbox, namespace=options.namespace, domain_id=users_domain(), node_name=verb)
