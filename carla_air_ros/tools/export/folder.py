"""The output folder. An export appears in it whole or not at all, and replaces only an earlier export."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.stop_signals import STOP_SIGNALS
from carla_air_ros.tools.output_folder import lock, require_free

FILE_LIST = "export_files.txt"
_HEADING = "# The files of carla_air_ros's export. `export --overwrite` deletes no others.\n"
_DRAFT, _OLDER = ".unfinished_export", ".older_export"


class Draft:
    """The files of an export that is being written."""

    def __init__(self, place: Path) -> None:
        self.root, self.scratch, self.size_bytes = place / "files", place / "scratch", 0
        self.root.mkdir(parents=True)
        self.scratch.mkdir()

    def path(self, name: str) -> Path:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, data: Any) -> None:
        with self.path(name).open("xb") as file:
            self.size_bytes += file.write(data)


def _files_under(folder: Path, name: str) -> Iterator[str]:
    """A link counts as a file. A folder may hold millions of files, so no list of them is made."""
    if os.path.islink(path := os.path.join(folder, name)) or not os.path.isdir(path):
        yield name
        return
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_under(folder, f"{name}/{entry.name}")
            else:
                yield f"{name}/{entry.name}"


def _listed(folder: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), (folder / FILE_LIST).open(errors="replace") as file:
        if file.readline(len(_HEADING)) == _HEADING:
            yield FILE_LIST
            yield from (line.rstrip("\n") for line in file)


def _in_the_way(folder: Path, names: Iterable[str]) -> list[str]:
    """The folder's entries that a new export replaces. Raises if one of them holds a file of the user's."""
    exported = np.sort(np.fromiter(map(hash, _listed(folder)), np.int64))
    replaced = {*names, FILE_LIST, *(name.partition("/")[0] for name in _listed(folder))}
    entries = sorted(replaced.intersection(os.listdir(folder)))
    for name in (name for entry in entries for name in _files_under(folder, entry)):
        place = np.searchsorted(exported, hash(name))
        if place == len(exported) or exported[place] != hash(name):
            raise ConfigError(
                f"{folder / name} is not part of an earlier export, so --overwrite does not delete it. "
                "Move it away, or choose another folder."
            )
    return entries


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Ignore Ctrl+C. A mask would not do, since the signal could reach one of OpenCV's threads."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _swap(folder: Path, draft: Draft, old: list[str], new: list[str]) -> None:
    moves = [(folder / name, folder / _OLDER / name) for name in old]
    moves += [(draft.root / name, folder / name) for name in new]
    (folder / _OLDER).mkdir()
    for done, (source, target) in enumerate(moves):
        try:
            source.rename(target)
        except OSError:
            for before, after in reversed(moves[:done]):
                after.rename(before)
            (folder / _OLDER).rmdir()
            raise
    (folder / _OLDER).rename(draft.scratch / _OLDER)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make the folder and keep other exports out of it. What was made in vain is removed again."""
    made = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            lock(handle, f"another export is writing to {folder}")
        except ConfigError as error:
            made = []
            raise BridgeError(str(error)) from None
        yield
    finally:
        with contextlib.suppress(OSError):
            for place in made:
                place.rmdir()
        os.close(handle)


@contextlib.contextmanager
def drafted(folder: Path, names: tuple[str, ...], may_overwrite: bool) -> Iterator[Draft]:
    """Give a draft, and move it into the folder if the block succeeds.

    `names` are the entries that the draft may get. They appear in this order, so the index should be last.
    """
    require_free(folder, (), may_overwrite)
    with _locked(folder):
        if os.path.lexists(folder / _OLDER):
            raise ConfigError(
                f"an export was killed while it replaced an older one, whose files are in {folder / _OLDER}. "
                f"Save what you need, and then delete the exported files and {_OLDER}."
            )
        if not may_overwrite and set(os.listdir(folder)) - {_DRAFT}:
            raise ConfigError(f"{folder} is not empty. Choose another folder, or add --overwrite.")
        _in_the_way(folder, names)
        shutil.rmtree(folder / _DRAFT, ignore_errors=True)  # of an export that was killed
        try:
            yield (draft := Draft(folder / _DRAFT))
            new = [name for name in names if (draft.root / name).exists()]
            with draft.path(FILE_LIST).open("w") as file:
                file.write(_HEADING)
                file.writelines(f"{name}\n" for entry in new for name in _files_under(draft.root, entry))
            old = _in_the_way(folder, names)  # the user may have added files in the meantime
            with _undisturbed():
                _swap(folder, draft, old, [FILE_LIST, *new])
        finally:
            with _undisturbed():
                shutil.rmtree(folder / _DRAFT, ignore_errors=True)
