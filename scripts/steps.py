"""A step of the set-up, and the stamp that says that it is done."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    """A piece of the set-up, to be run whenever `inputs` differ from those of its last complete run.

    A step with `skips` leaves those parts for later. A run that has skipped no more than those serves it too.
    """

    name: str
    title: str
    inputs: str
    work: Callable[[], None]
    skips: tuple[str, ...] = ()

    def _stamp(self, folder: Path) -> tuple[Path, str]:
        return folder / f".{self.name}.stamp", "v1 " + hashlib.sha256(self.inputs.encode()).hexdigest()

    def last_skips(self, folder: Path) -> set[str] | None:
        """What the last run has skipped, or None if that run was interrupted or had other inputs."""
        path, text = self._stamp(folder)
        found, *skips = (path.read_text() if path.exists() else "").split("\n")
        return set(skips) if found == text else None

    def is_done(self, folder: Path) -> bool:
        skips = self.last_skips(folder)
        return skips is not None and skips <= set(self.skips)

    def run(self, folder: Path) -> None:
        path, text = self._stamp(folder)
        path.unlink(missing_ok=True)
        self.work()
        path.write_text("\n".join([text, *self.skips]))
