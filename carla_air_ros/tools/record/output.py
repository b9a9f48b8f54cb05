"""The recording's file: its name, its writer, and its recovery."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.tools.output_folder import lock
from carla_air_ros.tools.record import bag, journal
from carla_air_ros.tools.record.hdf5 import Hdf5Writer
from carla_air_ros.tools.record.images import RAW, Packing
from carla_air_ros.tools.record.reader import Dataset
from carla_air_ros.tools.record.rows import Row
from carla_air_ros.tools.record.statistics import Times
from carla_air_ros.tools.record.streams import Stream

_WRITERS: dict[str, Any] = {".h5": Hdf5Writer, ".hdf5": Hdf5Writer, ".mcap": bag.BagWriter}


def _writer_of(path: Path) -> Any:
    if path.suffix.lower() not in _WRITERS:
        raise ConfigError(f"{path}: the name must end in .h5 or .mcap")
    return _WRITERS[path.suffix.lower()]


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lock a file. HDF5's readers respect the same lock."""
    with path.open("rb") as file:
        lock(file.fileno(), f"{path} is still being written or read")
        yield


def require_free(path: Path, may_overwrite: bool) -> None:
    if os.path.lexists(path) and not may_overwrite:
        raise ConfigError(f"{path} exists. Choose another name, or add --overwrite.")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise ConfigError(f"{path} exists, and is not a file")
    if not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):
        raise ConfigError(f"{path}: {path.parent} is not a folder that can be written to")


class Output:
    """The file of one recording. An older file stays until the first tick is about to be written."""

    def __init__(self, path: Path, may_overwrite: bool, compress: bool, image_format: str = RAW) -> None:
        self.path, self._may_overwrite = path, may_overwrite
        self._packing = Packing(image_format, compress)
        self._kind = _writer_of(path)
        self._writer: Any = None
        require_free(path, may_overwrite)

    @property
    def saved_ticks(self) -> int:
        return self._writer.saved_ticks if self._writer else 0

    @property
    def is_bag(self) -> bool:
        return self._kind is bag.BagWriter

    @property
    def size_bytes(self) -> int:
        with contextlib.suppress(OSError):  # it may have been moved meanwhile
            return self.path.stat().st_size
        return 0

    @contextlib.contextmanager
    def open(
        self, streams: list[Stream], attributes: dict[str, Any], times: Times | None = None
    ) -> Iterator[None]:
        try:
            if self._may_overwrite and self.path.is_file():
                with _locked(self.path):
                    self.path.unlink()
            attributes = {**attributes, "image_format": self._packing.image_format}
            self._writer = self._kind(self.path, streams, attributes, self._packing, times or Times())
            with _locked(self.path), contextlib.closing(self._writer):
                yield
        except OSError as error:
            raise BridgeError(f"cannot write {self.path}: {error.strerror}") from None
        finally:
            if self._writer and not self._writer.saved_ticks:
                self.path.unlink(missing_ok=True)

    def write(self, row: Row) -> None:
        self._writer.write(row)


def recover(path: Path) -> int:
    """Make a file whole again after a kill, and count its ticks."""
    try:
        with _locked(path):
            if _writer_of(path) is bag.BagWriter:
                return bag.recover(path)
            journal.replay(path)
        with Dataset(path, ()) as dataset:
            return len(dataset)
    except OSError as error:
        raise ConfigError(f"cannot recover {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(str(error)) from None
