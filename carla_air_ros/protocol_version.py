"""Which of CARLA's two wire dialects the `carla` module and a server speak.

A module that reads a stream of the other dialect aborts the process or returns nonsense, so this is asked on
a plain socket, before the module's first `get_world()`.
"""

import contextlib
from typing import NamedTuple

import carla

from carla_air_ros import rpc
from carla_air_ros.errors import ConfigError

CARLA = "carla"
CARLA_AIR = "carla-air"

_NAMES = {CARLA: "the dialect of CARLA 0.9.16", CARLA_AIR: "CARLA-Air's dialect"}
_REMEDIES = {
    CARLA: (
        "Install PyPI's module with `pip install --force-reinstall carla==0.9.16`, or unset CARLA_AIR_ROOT "
        "if you use the scripts. For the sandbox, pass `--dialect carla-air` instead."
    ),
    CARLA_AIR: (
        "Install CARLA-Air's own module, which needs Python 3.10: set CARLA_AIR_ROOT to CARLA-Air's folder "
        "and run through scripts/env, or pass carla_air_root:=FOLDER to the launch file. "
        'See "The carla module" in docs/install.md.'
    ),
}
WANTS_REPLY = [False]


class Dialects(NamedTuple):
    """The dialects of the module and the server: `CARLA` or `CARLA_AIR`. An unknown server's is None."""

    module: str
    server: str | None


def examine(host: str, port: int, timeout_s: float, held: rpc.Connection | None = None) -> Dialects:
    """Asks on `held` if there is one, and leaves that open."""
    module = CARLA_AIR if hasattr(carla.VehicleControl, "timestamp") else CARLA
    try:
        if held is not None:
            return Dialects(module, _ask(held))
        with contextlib.closing(rpc.Connection(host, port, timeout_s)) as connection:
            return Dialects(module, _ask(connection))
    except (OSError, UnicodeError, rpc.RemoteError):
        return Dialects(module, None)


def _ask(connection: rpc.Connection) -> str:
    # Every CARLA serves this. Any other msgpack-rpc server, such as AirSim's, refuses both calls.
    connection.call("version", WANTS_REPLY)
    try:
        # Only CARLA-Air has this call. It changes nothing, and no actor has the id 0.
        connection.call("is_actor_enabled_for_ros", WANTS_REPLY, 0)
    except rpc.RemoteError:
        return CARLA
    return CARLA_AIR


def require_match(host: str, port: int, timeout_s: float, held: rpc.Connection | None = None) -> str | None:
    """Raise `ConfigError` if the dialects differ. Return a warning if the server's cannot be told."""
    module, server = examine(host, port, timeout_s, held)
    if server is None:
        return (
            f"cannot tell which dialect the server at {host}:{port} speaks; going on. The carla module "
            f"speaks {_NAMES[module]}. If the process aborts or finds no actors, the server speaks the "
            'other one: see "The carla module" in docs/install.md.'
        )
    if server != module:
        raise ConfigError(
            f"the server at {host}:{port} speaks {_NAMES[server]}, but the carla module at {carla.__file__} "
            f"speaks {_NAMES[module]}. {_REMEDIES[server]}"
        )
    return None
