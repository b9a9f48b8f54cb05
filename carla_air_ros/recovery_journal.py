"""A file of what a run has changed in a simulator, so that the next run can undo it after a crash."""

import contextlib
import fcntl
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from carla_air_ros import recovery_entries
from carla_air_ros.recovery_entries import FORMAT_VERSION, Reading

MAX_FILE_BYTES = 1 << 20
UNKNOWN_ADDRESS = "0.0.0.0:0"


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "carla_air_ros")


def _read_if_dead(path: Path, undo: contextlib.ExitStack) -> Reading | None:
    """Read a file that no run has locked, and lock it until `undo` ends."""
    try:
        if not path.is_file():
            return Reading({}, "it is not a regular file") if os.path.lexists(path) else None
        file = undo.enter_context(path.open("rb"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        text = file.read(MAX_FILE_BYTES).decode(errors="replace")
        return recovery_entries.read(text) if path.exists() else None
    except OSError:  # its run lives or has just ended, or it is another user's
        return None


class RecoveryJournal:
    """A file of one run's changes. The run locks it, and the kernel frees the lock however the run ends."""

    def __init__(self, kind: str, address: str, warn: Callable[[str], None]) -> None:
        self._kind, self._warn = kind, warn
        self.entries: dict[str, Any] = {"version": FORMAT_VERSION, "address": address}
        self.on_note: Callable[[str], None] = lambda text: None
        self._size = 0
        self._descriptor: int | None = None
        self._reported: set[Path] = set()
        try:
            _folder().mkdir(parents=True, exist_ok=True)
            self._descriptor, draft = tempfile.mkstemp(".draft", f"{kind}-", _folder())
            self._path = Path(draft)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self.note()
            self._path = self._path.rename(self._path.with_suffix(".json"))  # others see it only now
        except OSError as error:
            warn(
                f"cannot write a recovery file in {_folder()} ({error.strerror}), so the next start may not "
                "undo this run's changes after a crash. Set XDG_STATE_HOME to a folder that you can write to."
            )

    def note(self, **entries: Any) -> None:
        """One write that covers the old text, so that a kill leaves either the old or the new."""
        self.entries.update(entries)
        text = json.dumps(self.entries)
        self._size = max(self._size, len(text))
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # a full disk must not stop the simulation
                os.pwrite(self._descriptor, text.encode().ljust(self._size), 0)
        self.on_note(text)

    def _dead_files(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Each dead run's file, which is locked meanwhile, and its valid entries."""
        for path in sorted(_folder().glob(f"{self._kind}-*.json")):
            with contextlib.ExitStack() as undo:
                if reading := _read_if_dead(path, undo):
                    entries = self._repair(path, reading) if reading.fault else reading.entries
                    if entries:
                        yield path, entries

    def _repair(self, path: Path, reading: Reading) -> dict[str, Any]:
        """Rewrite a damaged file with its valid entries, or set it aside if they say nothing of a world."""
        known = reading.entries.keys() - {"version"}
        is_usable = len(known) > 1 and not known.isdisjoint({"address", "episode", "run"})
        entries = {"version": FORMAT_VERSION, "address": UNKNOWN_ADDRESS, **reading.entries}
        try:
            if is_usable:
                path.write_text(json.dumps(entries))
                outcome = "The valid entries are kept."
            else:
                aside = path.rename(path.with_name(f"{path.name}.{os.urandom(3).hex()}.damaged"))
                outcome = f"It is of no use, and now has the suffix {''.join(aside.suffixes[-2:])}."
        except OSError as error:
            outcome = f"It cannot be changed ({error.strerror}); delete it."
        if path not in self._reported:
            self._reported.add(path)
            self._warn(f"the recovery file {str(path)!a} is damaged: {reading.fault}. {outcome}")
        return entries if is_usable else {}

    def dead_runs(self) -> set[str]:
        """The ids of the runs that are known to have ended without cleaning up."""
        return {entries["run"] for _, entries in self._dead_files() if "run" in entries}

    def abandoned(self, is_ours: Callable[[dict[str, Any]], bool]) -> Iterator[dict[str, Any]]:
        """The valid entries of dead runs on this simulator. Each file goes once they have been dealt with."""
        for path, entries in self._dead_files():
            if is_ours(entries):
                yield entries
                with contextlib.suppress(OSError):
                    path.unlink()

    def close(self, is_settled: bool) -> None:
        """A file that is not settled stays, for the next run."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            if is_settled:
                with contextlib.suppress(OSError):
                    self._path.unlink()
            os.close(descriptor)
