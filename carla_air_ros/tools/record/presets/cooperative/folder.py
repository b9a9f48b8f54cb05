"""The folder of a run: its manifest, its finished episodes, and the rules for going on in it."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.output_folder import lock, require_free

FORMAT, VERSION = "carla_air_ros.cooperative", 1
MANIFEST, UNFINISHED = "manifest.json", "unfinished.hdf5"
_DRAFT = f"{MANIFEST}.draft"
_EPISODE = re.compile(r"episode_([0-9]{4}|[1-9][0-9]{4,})\.h5")
_WAY_OUT = "choose another --output, or add --overwrite to delete the episodes in it and begin anew"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not given" if value is None else str(value)


def _differences(stored: dict[str, Any], given: dict[str, Any], prefix: str) -> list[str]:
    return [
        f"{prefix}{name} was {_shown(stored.get(name))}, and is now {_shown(value)}"
        for name, value in given.items()
        if stored.get(name) != value
    ]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RunFolder:
    """The folder of one run. An episode is finished when its file has its final name.

    Nothing in the folder changes before `begin`. With `may_overwrite`, what would be refused is replaced.
    """

    def __init__(self, path: Path, options: dict[str, Any], may_overwrite: bool) -> None:
        self.path, self._may_overwrite = path, may_overwrite
        self.unfinished = path / UNFINISHED
        self._manifest: dict[str, Any] = {"format": FORMAT, "format_version": VERSION, "options": options}
        self._stored: dict[str, Any] | None = None  # None if the run begins anew

    def episode(self, index: int) -> Path:
        return self.path / f"episode_{index:04}.h5"

    def _indices(self) -> list[int]:
        return sorted(int(match[1]) for name in os.listdir(self.path) if (match := _EPISODE.fullmatch(name)))

    def finished(self) -> list[int]:
        """The episodes that this run need not record."""
        return [] if self._stored is None else self._indices()

    def lacking(self, episodes: int) -> list[int]:
        return sorted(set(range(episodes)).difference(self.finished()))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and refuse a folder that this run cannot go on in."""
        require_free(self.path, (), False)
        with contextlib.ExitStack() as stack:
            try:
                is_new = not self.path.exists()
                self.path.mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                lock(descriptor, f"another run is recording into {self.path}")
                if is_new:
                    stack.callback(self._remove_if_empty)
                self._examine()
            except OSError as error:
                raise ConfigError(f"cannot use {error.filename or self.path}: {error.strerror}") from None
            yield

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _refuse(self, reason: str) -> None:
        self._stored = None
        if not self._may_overwrite:
            raise ConfigError(f"{reason}{_WAY_OUT}.")

    def _examine(self) -> None:
        names, manifest = sorted(set(os.listdir(self.path)) - {_DRAFT}), self.path / MANIFEST
        if MANIFEST not in names:
            if names:
                self._refuse(f"{self.path} has no {MANIFEST}, but other files, such as {names[0]}. Please ")
            return None
        try:
            stored = json.loads(manifest.read_bytes())
        except (ValueError, RecursionError) as error:
            return self._refuse(f"{manifest} is damaged: {error}. Correct it, or ")
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            return self._refuse(f"{manifest} is damaged, or was not written by this preset. Please ")
        if (version := stored.get("format_version")) != VERSION:
            return self._refuse(
                f"{manifest} has format version {version!r}, not {VERSION}. Use the release that wrote it, "
            )
        if not all(isinstance(stored.get(part), dict) for part in ("options", "world")):
            return self._refuse(f"{manifest} is damaged. Please ")
        self._stored = stored
        return self._compare("options", "other options", "--")

    def _compare(self, part: str, what: str, prefix: str) -> None:
        if self._stored and (differences := _differences(self._stored[part], self._manifest[part], prefix)):
            if self._indices():
                self._refuse(
                    f"{self.path} was begun with {what}: {'; '.join(differences)}. Go on as before, "
                )
            self._stored = None  # without a finished episode, there is nothing to lose

    def require_world(self, world: dict[str, Any]) -> None:
        """Refuse to go on in another world, which is known only once the bridge answers."""
        self._manifest["world"] = world
        self._compare("world", "another world", "")

    def begin(self, episodes: int) -> None:
        """Write the manifest. A run that begins anew first deletes the episodes of the old one."""
        manifest = {**self._manifest, "episodes": episodes}
        with self._writing():
            for index in self._indices() if self._stored is None else ():
                self.episode(index).unlink()
            if manifest != self._stored:
                (self.path / _DRAFT).write_text(json.dumps(manifest, indent=2) + "\n")
                self._rename(self.path / _DRAFT, self.path / MANIFEST)
        self._stored = manifest

    def finish(self, index: int) -> None:
        """Make the unfinished file an episode."""
        with self._writing():
            self._rename(self.unfinished, self.episode(index))

    def _rename(self, draft: Path, final: Path) -> None:
        _sync(draft)  # after a power failure, a file must not have its final name without its data
        draft.replace(final)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BridgeError(f"cannot write {error.filename or self.path}: {error.strerror}") from None
