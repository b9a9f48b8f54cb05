"""Which recordings are exported, under which names, and into which split."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from carla_air_ros.errors import ConfigError

TRAIN, VAL = SPLITS = ("train", "val")
_SUFFIXES = (".h5", ".mcap")
_LONGEST_NAME = 60  # three names are joined in a file's name, which may have 255 bytes


class Input(NamedTuple):
    """One recording, which is one episode."""

    path: Path
    name: str  # safe in a path, and unique
    split: str

    @property
    def is_bag(self) -> bool:
        return self.path.suffix.lower() == ".mcap"


def safe_names(texts: Iterable[str]) -> list[str]:
    """Names of letters, digits and single underscores. They differ even where a disk ignores the case."""
    names: dict[str, str] = {}
    for text in texts:
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_") or "unnamed"
        number = 1
        while name.lower() in names:
            name = f"{stem}_{(number := number + 1)}"
        names[name.lower()] = name
    return list(names.values())


def _recordings_at(path: Path) -> list[Path]:
    if not path.exists():
        raise ConfigError(f"{path} does not exist")
    if not path.is_dir():
        if not path.is_file():
            raise ConfigError(f"{path} is neither a file nor a folder")
        return [path]
    found = [file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and file.name[0] != "."]
    if not found:
        raise ConfigError(f"the folder {path} has no recording: no name in it ends in .h5 or .mcap")
    return sorted(found)


def find_inputs(paths: list[Path], val_share: float) -> list[Input]:
    """The recordings, each once. Those for validation are spread, since the weather goes in order."""
    by_identity: dict[tuple[int, int], Path] = {}
    try:
        for path in (file for place in paths for file in _recordings_at(place)):
            status = os.stat(path)
            by_identity.setdefault((status.st_dev, status.st_ino), path)
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be read: {error.strerror}") from None
    files = list(by_identity.values())
    in_val = round(len(files) * val_share)
    if 0 < val_share < 1:  # neither split is empty, if that is possible
        in_val = min(max(in_val, 1), len(files) - 1)
    splits = [VAL if number * in_val % len(files) < in_val else TRAIN for number in range(1, len(files) + 1)]
    return list(map(Input, files, safe_names(file.stem for file in files), splits))
