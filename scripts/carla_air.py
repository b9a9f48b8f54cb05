"""Helpers for a set-up with CARLA_AIR_ROOT: they find CARLA-Air's module and a Python that can load it."""

from __future__ import annotations  # so that an old Python gets as far as finding a newer one

import os
import shutil
import subprocess
from pathlib import Path

PYTHON = "3.10"
ARCHIVE = "env_setup/carla_python_module.tar.gz"
_PREFIX_PATHS = ("AMENT_PREFIX_PATH", "COLCON_PREFIX_PATH")
_SYSTEM_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))


def find_root(text: str) -> Path:
    """Check that a path is an unpacked CARLA-Air release, and return it as an absolute path."""
    root = Path(os.path.abspath(os.path.expanduser(text)))
    if not root.is_dir():
        raise FileNotFoundError(f"CARLA_AIR_ROOT is {root}, which is not a folder")
    if not (root / ARCHIVE).is_file():
        nearby = [
            folder for folder in (root.parent, *sorted(root.iterdir())) if os.path.isfile(folder / ARCHIVE)
        ]
        hint = f"Did you mean {nearby[0]}?" if nearby else "Name the folder of an unpacked CARLA-Air release."
        raise FileNotFoundError(f"CARLA_AIR_ROOT is {root}, which has no {ARCHIVE}. {hint}")
    return root


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def _conda_environments() -> list[Path]:
    """The active conda environment, then those that conda and mamba list. CARLA-Air's set-up makes one."""
    listing = Path(os.path.expanduser("~/.conda/environments.txt"))
    listed = listing.read_text().splitlines() if os.path.isfile(listing) else []
    return [Path(folder) for folder in (os.environ.get("CONDA_PREFIX"), *listed) if folder]


def python_of_sourced_ros() -> str | None:
    """The interpreter of the `ros2` command. `python3` may be conda's, which lacks what ROS needs."""
    if not (ros2 := shutil.which("ros2")):
        return None
    with open(ros2, errors="replace") as script:
        path = script.readline().lstrip("#!").strip()
    return path if Path(path).name.startswith("python") and os.path.isfile(path) else None


def find_python() -> str:
    """Find a Python 3.10. Each candidate is run, because pyenv's shim may exist and yet not start."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    candidates = [
        f"python{PYTHON}",
        _output("uv", "python", "find", "--system", "--no-project", PYTHON),
        *map(str, sorted(pyenv.glob(f"versions/{PYTHON}.*/bin/python"), reverse=True)),
        *(str(folder / "bin" / f"python{PYTHON}") for folder in _conda_environments()),
    ]
    code = f"import sys; sys.version.startswith('{PYTHON}.') and print(sys.executable)"
    for candidate in filter(None, candidates):
        path = _output(candidate, "-I", "-c", code)
        if path:
            return path
    raise FileNotFoundError(
        f"this needs Python {PYTHON}, and neither the PATH, uv, pyenv nor conda has one. Run "
        f"`uv python install {PYTHON}` or `pyenv install {PYTHON}`, or set CARLA_AIR_ROS_PYTHON to one."
    )


def without_sourced_ros() -> dict[str, str | None]:
    """The changes to the environment variables that remove a sourced ROS 2. None unsets a variable.

    The variables that configure the ROS graph, such as ROS_DOMAIN_ID, stay.
    """
    prefixes = [
        Path(path) for name in _PREFIX_PATHS for path in os.environ.get(name, "").split(os.pathsep) if path
    ]
    prefixes = [prefix for prefix in prefixes if prefix not in _SYSTEM_PREFIXES]
    changes: dict[str, str | None] = dict.fromkeys(
        (*_PREFIX_PATHS, "CMAKE_PREFIX_PATH", "PYTHONPATH", "PYTHONHOME", "ROS_PYTHON_VERSION")
    )
    # CMake also looks for packages beside each folder of the PATH.
    for name in ("PATH", "LD_LIBRARY_PATH"):
        folders = os.environ.get(name, "").split(os.pathsep)
        kept = [folder for folder in folders if not any(map(Path(folder).is_relative_to, prefixes))]
        changes[name] = os.pathsep.join(kept)
    if os.environ.get("RMW_IMPLEMENTATION", "") not in ("", "rmw_fastrtps_cpp"):
        changes["RMW_IMPLEMENTATION"] = None  # the wheels have no other
    return changes
