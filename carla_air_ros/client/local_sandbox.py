"""A sandbox and a bridge that a client starts for itself."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carla_air_ros.client.bridge_process import BridgeProcess
from carla_air_ros.errors import ConfigError
from carla_air_ros.rig import settings
from carla_air_ros.sandbox import Sandbox

Document = str | os.PathLike[str] | dict[str, Any]  # a JSON file, or what such a file holds


def is_warning(log_line: str) -> bool:
    return not log_line.startswith(("[INFO]", "WARNING: No InMemoryMap"))


def _show_warnings(line: str) -> None:
    if is_warning(line):
        print(line, file=sys.stderr)


@dataclass(frozen=True)
class SandboxConfig:
    """How `connect` starts a sandbox and a bridge. The bridge runs in lockstep if AirSim can be stepped."""

    map: str | os.PathLike[str] | None = None  # an OpenDRIVE file
    airsim_settings: Document | None = None
    rig: Document = "default"
    seed: int = 0
    real_time_factor: float = 1.0  # of the playing world; 0 is as fast as possible. Steps are never paced.
    flags: Sequence[object] = ()  # further flags of the sandbox
    parameters: Mapping[str, Any] = field(default_factory=dict)  # of the bridge; they override all others
    simulator: tuple[str, int, int] | None = None  # host and both ports of one to use in the sandbox's place
    is_ground_only: bool = False  # without the aerial node, a step costs less
    show_log: Callable[[str], None] = _show_warnings  # gets each line of the bridge's log


def _as_file(document: Document, path: Path) -> str:
    if not isinstance(document, dict):
        return os.fspath(document)
    path.write_text(json.dumps(document))
    return str(path)


def read_airsim_settings(path: str) -> settings.AirSimSettings:
    """The settings of a sandbox that has started, and so has accepted the file."""
    return settings.parse(Path(path).expanduser().read_text("utf-8-sig", "replace"), path)


@contextlib.contextmanager
def start_sandbox(
    config: SandboxConfig, namespace: str, environment: Mapping[str, str]
) -> Iterator[BridgeProcess]:
    with contextlib.ExitStack() as exit_stack:
        folder = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        is_lockstep = True
        if (address := config.simulator) is None:
            given = config.airsim_settings
            airsim_settings = None if given is None else _as_file(given, folder / "settings.json")
            sandbox = Sandbox(
                map=config.map, settings=airsim_settings, seed=config.seed, options=config.flags
            )
            try:
                exit_stack.enter_context(sandbox)
            except RuntimeError as error:
                raise ConfigError(str(error)) from None
            address = ("127.0.0.1", sandbox.carla_port, sandbox.airsim_port)
            is_lockstep = config.is_ground_only or not (
                airsim_settings and read_airsim_settings(airsim_settings).step_refusal
            )
        host, carla_port, airsim_port = address
        parameters = {
            "host": host,
            "port": carla_port,
            **({} if config.is_ground_only else {"host_ip": host, "host_port": airsim_port}),
            "lockstep": is_lockstep,
            # Drones that run by themselves keep wall time, so the ticks must too.
            "real_time_factor": config.real_time_factor if is_lockstep else 1.0,
            "use_sim_time": True,
            "seed": config.seed,
            "objects_definition_file": _as_file(config.rig, folder / "rig.json"),
            **config.parameters,
        }
        verb = "carla_node" if config.is_ground_only else "bridge"
        yield exit_stack.enter_context(
            BridgeProcess(verb, parameters, namespace, environment, config.show_log)
        )
