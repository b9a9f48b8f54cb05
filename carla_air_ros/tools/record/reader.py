"""Reads a recording's HDF5 file as aligned samples."""

import json
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from carla_air_ros.names import suggestion
from carla_air_ros.tools.record import images
from carla_air_ros.tools.record.journal import journal_of

FORMAT, VERSION = "carla_air_ros.record", 2
JSON_ATTRIBUTES = (
    *("weather", "rig", "calibration", "versions", "route", "brightness"),
    *("categories", "agents", "episode", "label_sources"),
)
BOXES_3D, LABELS = "scene/boxes_3d", "scene/labels_"
LABELS_3D = f"{LABELS}3d"
END = "_end"  # of the column that says where each sample of a ragged one ends
_ENCODED = (f"image_{images.JPEG}", f"image_{images.PNG}")


class Dataset:
    """An HDF5 recording, as a sequence of ticks.

    `dataset[i]` is the i-th tick: `frame`, `stamp_ns`, and a dict of arrays for each stream that has it.
    `streams` limits what is read. Without `decode`, an image that is stored as a JPEG or PNG file is given
    as that file's bytes, under `image_jpeg` or `image_png`. A file that is no recording raises `ValueError`.
    """

    def __init__(
        self, path: str | os.PathLike, streams: Iterable[str] | None = None, decode: bool = True
    ) -> None:
        self._decode = decode
        self._path = path = Path(path).expanduser().absolute()
        path.stat()
        if path.suffix.lower() == ".mcap":
            raise ValueError(f"{path} is a bag, and Dataset reads only HDF5. Use rosbags, or record to .h5.")
        if journal_of(path).exists():
            raise ValueError(f"{path} was cut off in a write; run `record --recover {path}`")
        try:
            self._file = h5py.File(path, "r")
        except OSError as error:
            raise ValueError(f"{path} cannot be read as HDF5: {error}") from None
        try:
            self._open(path, [streams] if isinstance(streams, str) else streams)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path, chosen: Iterable[str] | None) -> None:
        file = self._file
        if file.attrs.get("format") != FORMAT:
            raise ValueError(f"{path} was not written by `record`")
        if (version := file.attrs["format_version"]) > VERSION:
            raise ValueError(f"{path} has format version {version}, and this reader knows up to {VERSION}")
        self.attributes = {k: json.loads(v) if k in JSON_ATTRIBUTES else v for k, v in file.attrs.items()}
        self.attributes.setdefault("every", 1)  # format 1 kept every tick
        self.frames, self._stamps_ns = file["frame"][:], file["stamp_ns"][:]
        self.gaps = [(name.decode(), int(first), int(last)) for name, first, last in file["gaps"][:]]
        known: list[str] = []
        file.visititems(lambda name, item: known.append(name) if "several_a_tick" in item.attrs else None)
        self.streams = known if chosen is None else list(chosen)
        for name in self.streams:
            self._require(name, known)
        self._frames = {name: file[name]["frame"][:] for name in self.streams}
        self._is_several = {name: file[name].attrs["several_a_tick"] for name in self.streams}
        self._columns = {
            name: {key: item for key, item in file[name].items() if isinstance(item, h5py.Dataset)}
            for name in self.streams
        }

    def _require(self, stream: str, known: list[str]) -> None:
        if stream not in known:
            hint = suggestion(stream, known) or f"; it has {', '.join(known)}"
            raise ValueError(f"{self._path} has no stream '{stream}'{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, so that a data loader's worker opens the file anew."""
        return type(self), (self._path, self.streams, self._decode)

    def frames_of(self, stream: str) -> np.ndarray:
        """The tick id, which the file calls `frame`, of each of a stream's samples."""
        self._require(stream, self.streams)
        return self._frames[stream]

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Any]:
        frame = self.frames[operator.index(index)]
        sample: dict[str, Any] = {"frame": int(frame), "stamp_ns": int(self._stamps_ns[index])}
        for name, frames in self._frames.items():
            first, end = np.searchsorted(frames, (frame, frame + 1))
            if first < end:
                rows = slice(first, end) if self._is_several[name] else first
                sample[name] = _read(self._columns[name], rows, first, end, self._decode)
        return sample

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read(columns: dict[str, Any], rows: Any, first: int, end: int, decode: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, column in columns.items():
        ends: Any = columns.get(key + END)
        if key in _ENCODED:
            files = [column[ends[n - 1] if n else 0 : ends[n]] for n in range(first, end)]
            if decode:
                key, files = "image", [images.decoded(file) for file in files]
            values[key] = files[0] if not isinstance(rows, slice) else np.stack(files) if decode else files
        elif ends is not None:
            values[key] = column[ends[first - 1] if first else 0 : ends[end - 1]]
        elif key != "frame" and not key.endswith(END):
            values[key] = (column.asstr() if column.dtype.kind == "O" else column)[rows]
    if "mask_runs" in values:
        values["mask"] = images.mask_of(values.pop("mask_runs"), values.pop("mask_shape"))
    return values
