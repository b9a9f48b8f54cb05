"""Writes rows to HDF5. On the disk, the file is always as it was at some whole tick."""

import contextlib
import json
import time
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.record import images
from carla_air_ros.tools.record.columns import Ragged, columns_of, file_in, pixels_of
from carla_air_ros.tools.record.journal import JournaledFile
from carla_air_ros.tools.record.labelling import Labeller
from carla_air_ros.tools.record.reader import END, JSON_ATTRIBUTES, LABELS
from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.scene import Scene
from carla_air_ros.tools.record.statistics import Times
from carla_air_ros.tools.record.streams import Stream, Timing

COMMIT_PERIOD_S = 1.0
CHUNK_ROWS, RAGGED_CHUNK_ROWS = 256, 1024
_BULKY_CHUNK_ROWS = {"points": 16384, "mask_runs": 8192, "image_jpeg": 1 << 16, "image_png": 1 << 16}
_GZIP = {"compression": "gzip", "compression_opts": 1}
CACHE_BYTES = 1 << 18
_TEXT = h5py.string_dtype()
_GAP = np.dtype([("stream", _TEXT), ("first_frame", "<i8"), ("last_frame", "<i8")])


class _Column:
    """A growing HDF5 dataset. Rows wait for the next commit, since each write has a high fixed cost."""

    def __init__(self, file: h5py.File, name: str, like: np.ndarray, chunk_rows: int, **filters: Any) -> None:
        shape = like.shape[1:]
        self._dataset = file.create_dataset(
            name, (0, *shape), like.dtype, maxshape=(None, *shape), chunks=(chunk_rows, *shape), **filters
        )
        self._shape, self._dtype = shape, like.dtype
        # h5py would describe a structured type anew at each write, which takes longer than the write.
        self._type = None if like.dtype.hasobject else h5py.h5t.py_create(like.dtype)
        self._waiting: list[np.ndarray] = []
        self.length = 0

    def add(self, rows: np.ndarray) -> None:
        self._waiting.append(rows)
        self.length += len(rows)

    def add_chunk(self, data: np.ndarray | bytes) -> None:
        """Write one row at once, as the column's filters would have left it."""
        self.length += 1
        self._dataset.id.set_extent((self.length, *self._shape))
        self._dataset.id.write_direct_chunk((self.length - 1, *[0] * len(self._shape)), data)

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not any(map(len, waiting)):
            return
        if self._dtype.hasobject:
            rows = np.concatenate(waiting).view(self._dtype)  # with h5py's note that it is text
        else:  # numpy would join a structured array field by field
            joined = b"".join(
                part.astype(self._dtype, copy=False).view(np.uint8).data for part in waiting if len(part)
            )
            rows = np.frombuffer(joined, self._dtype).reshape(-1, *self._shape)
        self._dataset.id.set_extent((self.length, *self._shape))
        space = self._dataset.id.get_space()  # slicing the dataset takes several times as long
        space.select_hyperslab((self.length - len(rows), *[0] * len(self._shape)), rows.shape)
        self._dataset.id.write(h5py.h5s.create_simple(rows.shape), space, rows, self._type)


class Hdf5Writer:
    """Writes rows and their scene truth to an HDF5 file, and commits them once per second."""

    def __init__(
        self,
        path: Path,
        streams: list[Stream],
        attributes: dict[str, Any],
        packing: images.Packing,
        times: Times,
    ) -> None:
        self._packing, self._times = packing, times
        self._disk = JournaledFile(path)
        self._file = h5py.File(self._disk, "w", rdcc_nbytes=0)
        cache = self._file.id.get_mdc_config()  # else the chunks' index would pile up in memory
        cache.set_initial_size, cache.initial_size = True, CACHE_BYTES
        cache.min_size = cache.max_size = CACHE_BYTES
        self._file.id.set_mdc_config(cache)
        self._scene = Scene(streams, attributes)
        self._labeller = Labeller(self._scene, streams, attributes)
        self._columns: dict[str, _Column] = {}
        self._committed_at = 0.0
        self.saved_ticks = 0
        for name, value in attributes.items():
            self._file.attrs[name] = json.dumps(value) if name in JSON_ATTRIBUTES else value
        for name in ("controls", "dynamics", "sensors", "scene"):
            self._file.create_group(name)
        self._column("gaps", np.empty(0, _GAP))
        self._add_index("")
        for stream in filter(lambda stream: stream.has_group, streams):
            is_several = stream.timing in (Timing.FAST, Timing.EVENT, Timing.COMMAND)
            self._add_group(stream.name, is_several, topic=stream.topic, type=stream.type_name)

    def _column(self, name: str, like: np.ndarray, chunk_rows: int = CHUNK_ROWS, **filters: Any) -> _Column:
        if name not in self._columns:
            self._require_free(name)
            self._columns[name] = _Column(self._file, name, like, chunk_rows, **filters)
        return self._columns[name]

    def _require_free(self, name: str) -> None:
        """An id with a slash, such as `lidar/points`, can have the name of another sensor's column."""
        if name in self._file:
            raise ConfigError(
                f"in HDF5, {name} would be both a stream and a column of the stream "
                f"{name.rpartition('/')[0]}. Give one of these sensors another id, or record to .mcap"
            )

    def _add_index(self, group: str) -> None:
        for name in ("frame", "stamp_ns"):
            self._column(f"{group}/{name}", np.empty(0, "<i8"))

    def _add_group(self, name: str, is_several: bool, **attributes: str) -> None:
        for parent in map(str, (name, *PurePosixPath(name).parents)):
            if parent in self._columns:
                self._require_free(parent)
        self._file.require_group(name).attrs.update(several_a_tick=is_several, **attributes)
        self._add_index(name)

    def _append(self, group: str, tick_id: int, stamp_ns: int, columns: dict[str, Any]) -> None:
        if f"{group}/frame" not in self._columns:
            self._add_group(group, False)
        for key, value in {"frame": tick_id, "stamp_ns": stamp_ns, **columns}.items():
            name = f"{group}/{key}"
            if isinstance(value, Ragged):
                column = self._column(name, value.rows, _BULKY_CHUNK_ROWS.get(key, RAGGED_CHUNK_ROWS))
                column.add(value.rows)
                name, value = name + END, column.length
            rows = np.array([value], _TEXT if isinstance(value, str) else None)
            self._column(name, rows).add(rows)

    def _store_image(self, sample: Sample) -> dict[str, Any]:
        """Write an array of pixels at once, or else return the column of its JPEG or PNG file."""
        image_format, name = self._packing.format_of(sample.stream.is_colour), f"{sample.stream.name}/image"
        if sample.stream.is_encoded:
            return {f"image_{image_format}": Ragged(file_in(sample.raw))}
        pixels = pixels_of(sample.raw, as_bgr=image_format != images.RAW)
        if image_format == images.RAW and not self._packing.compress:
            self._column(name, pixels[None], 1).add_chunk(pixels)
            return {}
        with self._times.compression:
            if image_format != images.RAW and pixels.dtype == np.uint8:
                return {f"image_{image_format}": Ragged(images.encoded(pixels, image_format))}
            shuffle = pixels.itemsize > 1
            data = images.shuffled_and_deflated(pixels) if shuffle else zlib.compress(pixels.data, 1)
        self._column(name, pixels[None], 1, shuffle=shuffle, **_GZIP).add_chunk(data)
        return {}

    def write(self, row: Row) -> None:
        scene, clouds = self._scene, []
        scene.take(row)
        for sample in (sample for sample in row.samples if sample.stream.has_group):
            stream = sample.stream
            columns = self._store_image(sample) if stream.kind == "Image" else columns_of(stream, sample.raw)
            self._append(stream.name, sample.tick_id, sample.stamp_ns, columns | scene.sensor_pose(sample))
            if stream.kind == "PointCloud2":
                clouds.append((sample, columns["points"].rows))
        if row.tick_id is not None:
            notes = [(f"scene/{name}", note) for name, note in row.notes.items()]
            for group, columns in [("", {}), *scene.streams_of(row), *notes]:
                self._append(group, row.tick_id, row.stamp_ns, columns)
        with self._times.labelling:
            for name, tick_id, stamp_ns, labels in self._labeller.labels_of(row, clouds):
                if labels is None:
                    row.gaps.append(Gap(name, tick_id, tick_id))
                else:
                    self._append(name, tick_id, stamp_ns, labels)
        if row.tick_id is not None:
            scene.history.end_tick(row.stamp_ns)
        self._columns["gaps"].add(np.array([tuple(gap) for gap in row.gaps], _GAP))
        if self._disk.error or time.monotonic() >= self._committed_at + COMMIT_PERIOD_S:
            self._commit()

    def _commit(self) -> None:
        if calibration := self._scene.new_calibration():
            self._file.attrs["calibration"] = json.dumps(calibration)
        for name, column in self._columns.items():
            with self._times.labelling if name.startswith(LABELS) else contextlib.nullcontext():
                column.flush()
        self._file.flush()
        self._disk.commit()
        self._committed_at, self.saved_ticks = time.monotonic(), self._columns["/frame"].length

    def close(self) -> None:
        try:
            self._commit()
        finally:
            self._file.close()  # whatever it still writes is not needed
            self._disk.close()
