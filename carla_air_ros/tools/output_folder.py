"""Writes a tool's files into a folder, and never over the user's files unasked."""

import fcntl
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from carla_air_ros.errors import ConfigError


def require_free(folder: Path, names: Iterable[str], may_overwrite: bool, folder_flag: str = "") -> None:
    """Raise unless these files can be written. `folder_flag` is the option that names the folder, if any."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigError(f"{nearest} is not a folder that can be written to")
    for path in (folder / name for name in names if os.path.lexists(folder / name)):
        if not may_overwrite:
            how = f" with {folder_flag}" if folder_flag else ""
            raise ConfigError(f"{path} exists. Choose another folder{how}, or add --overwrite.")
        if not path.is_file():
            raise ConfigError(f"{path} exists, and is not a file")


def lock(descriptor: int, refusal: str) -> None:
    """Lock an open file or folder until it is closed. If another process has it, raise with this message."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(refusal) from None
    except OSError:
        pass  # a file system without locks


def write_all(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all files before replacing any, so that a full disk leaves older ones whole. Raises `OSError`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as draft:
        for name, data in files.items():
            Path(draft, name).write_bytes(data)
        for name in files:
            Path(draft, name).replace(folder / name)
