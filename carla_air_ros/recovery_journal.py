"""A file of what a run has changed in a simulator, so that the next run can undo it after a crash."""

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "carla_air_ros")


def _try_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class RecoveryJournal:
    """A file of one run's changes. The run locks it, and the kernel frees the lock however the run ends."""

    def __init__(self, kind: str, address: str, warn: Callable[[str], None]) -> None:
        self._kind, self._warn = kind, warn
        self.entries: dict[str, Any] = {"version": FORMAT_VERSION, "address": address}
        self._size = 0
        self._descriptor: int | None = None
        try:
            _folder().mkdir(parents=True, exist_ok=True)
            self._descriptor, self._path = tempfile.mkstemp(".json", f"{kind}-", _folder())
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except OSError as error:
            warn(f"cannot keep notes in {_folder()}, so a crash would leave things behind: {error.strerror}")
        self.note()

    def note(self, **entries: Any) -> None:
        """One write that covers the old text, so that a kill leaves either the old or the new."""
        self.entries.update(entries)
        text = json.dumps(self.entries).encode().ljust(self._size)
        self._size = len(text)
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # a full disk must not stop the simulation
                os.pwrite(self._descriptor, text, 0)

    def _runs(self) -> Iterator[tuple[Path, dict[str, Any], bool]]:
        """Each run's file and entries, and whether it is alive. A dead one's is locked meanwhile."""
        for path in sorted(_folder().glob(f"{self._kind}-*.json")):
            with contextlib.ExitStack() as undo:
                try:
                    file = undo.enter_context(path.open("rb"))
                    entries = json.load(file)
                except (OSError, ValueError):  # it has just gone, or only just begun
                    continue
                if entries.get("version") == FORMAT_VERSION:
                    yield path, entries, not _try_lock(file)

    def claim(self, key: int) -> bool:
        """Whether no other living run holds this key. Of two that ask at once, one gets it."""
        if self._descriptor is None:
            return True
        with (_folder() / "claims.lock").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            self.note(claim=None)
            if any(is_alive and entries.get("claim") == key for _, entries, is_alive in self._runs()):
                return False
            self.note(claim=key)
            return True

    def abandoned(self, is_ours: Callable[[dict[str, Any]], bool]) -> Iterator[dict[str, Any]]:
        """The entries of dead runs on this simulator. Each file goes once they have been dealt with."""
        for path, entries, is_alive in self._runs():
            if not is_alive and is_ours(entries):
                yield entries
                path.unlink(missing_ok=True)

    def close(self, is_settled: bool) -> None:
        """A file that is not settled stays, for the next run."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            if is_settled:
                Path(self._path).unlink(missing_ok=True)
            os.close(descriptor)
