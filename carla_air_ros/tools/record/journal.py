"""A file that changes only in whole steps, since HDF5 survives neither a kill nor a failed write."""

import io
import os
import struct
from pathlib import Path
from typing import Any

_PATCH = struct.Struct("<QQ")  # offset and length


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def replay(path: Path) -> None:
    """Complete a commit that was cut short. It does no harm to do so twice."""
    journal = journal_of(path)
    if journal.exists():
        patches = io.BytesIO(journal.read_bytes())
        with path.open("r+b", buffering=0) as file:
            while head := patches.read(_PATCH.size):
                offset, length = _PATCH.unpack(head)
                os.pwrite(file.fileno(), patches.read(length), offset)
        journal.unlink()


class JournaledFile(io.RawIOBase):
    """A file whose committed part changes only through a journal.

    New bytes go straight to the disk. Changes to committed ones wait in memory for the next commit.
    A write never raises: the first failure is kept in `error`, and the file stays as it was last committed.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("x+b", buffering=0)
        journal_of(path).unlink(missing_ok=True)  # of a file that is gone
        self._position = self._size = self._committed = 0
        self._patches: list[tuple[int, bytes]] = []
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = max(self._size, size or 0)
        return self._size

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        view[:] = os.pread(self._file.fileno(), len(view), start).ljust(len(view), b"\0")
        for offset, patch in self._patches:
            low, high = max(offset, start), min(offset + len(patch), start + len(view))
            if low < high:
                view[low - start : high - start] = patch[low - offset : high - offset]
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        done = held = min(max(self._committed - start, 0), len(view))
        try:
            while done < len(view) and not self.error:
                done += os.pwrite(self._file.fileno(), view[done:], start + done)
        except OSError as error:
            self.error = error
        if held or self.error:
            self._patches.append((start, bytes(view if self.error else view[:held])))
        self._position += len(view)
        self.truncate(self._position)
        return len(view)

    def commit(self) -> None:
        journal = journal_of(self._path)
        draft = journal.with_suffix(".draft")
        try:
            if self.error:
                raise self.error
            if self._size > self._committed:  # a later patch must not fall into a hole on a full disk
                os.posix_fallocate(self._file.fileno(), self._committed, self._size - self._committed)
            draft.write_bytes(b"".join(_PATCH.pack(at, len(patch)) + patch for at, patch in self._patches))
            draft.rename(journal)
            self._committed = self._size
            replay(self._path)
        except OSError as error:
            self.error = error
            draft.unlink(missing_ok=True)
            raise
        self._patches = []

    def close(self) -> None:
        if not self._file.closed:
            self._file.truncate(self._committed)
            self._file.close()
