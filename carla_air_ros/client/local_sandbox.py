"""A sandbox and a bridge that a tool starts for itself."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carla_air_ros.client.bridge_process import BridgeProcess
from carla_air_ros.errors import ConfigError
from carla_air_ros.sandbox import Sandbox


@dataclass(frozen=True)
class LocalSandbox:
    """`rig` and `settings` are files, or what such a file holds. The bridge runs in unpaced lockstep."""

    map: str | None = None
    settings: str | dict[str, Any] | None = None
    rig: str | dict[str, Any] = "default"
    seed: int = 0
    flags: Sequence[object] = ()  # further ones of the sandbox
    parameters: dict[str, Any] = field(default_factory=dict)  # further ones of the bridge
    simulator: tuple[str, int, int] | None = None  # host and both ports of one that runs, in its place
    is_ground_only: bool = False  # without the aerial node, a step costs less


def _file(content: Any, path: Path) -> Any:
    if not isinstance(content, dict):
        return content
    path.write_text(json.dumps(content))
    return str(path)


def _show_trouble(line: str) -> None:
    if not line.startswith(("[INFO]", "WARNING: No InMemoryMap")):
        print(line, file=sys.stderr)


@contextlib.contextmanager
def running(plan: LocalSandbox, domain_id: int | None = None) -> Iterator[BridgeProcess]:
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        settings = _file(plan.settings, folder / "settings.json")
        if (address := plan.simulator) is None:
            try:
                sandbox = undo.enter_context(
                    Sandbox(map=plan.map, settings=settings, seed=plan.seed, options=plan.flags)
                )
            except RuntimeError as error:
                raise ConfigError(str(error)) from None
            address = ("127.0.0.1", sandbox.carla_port, sandbox.airsim_port)
        host, carla_port, airsim_port = address
        parameters = {
            **{"host": host, "port": carla_port},
            **({} if plan.is_ground_only else {"host_ip": host, "host_port": airsim_port}),
            **{"lockstep": True, "real_time_factor": 0.0, "use_sim_time": True, "seed": plan.seed},
            "objects_definition_file": _file(plan.rig, folder / "rig.json"),
            **plan.parameters,
        }
        verb = "carla_node" if plan.is_ground_only else "bridge"
        yield undo.enter_context(BridgeProcess(parameters, _show_trouble, domain_id, verb))
