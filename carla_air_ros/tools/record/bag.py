"""Writes rows as a ROS 2 bag in MCAP, a chunk for each tick.

The index is made from the file itself at the end. So it takes no memory, and a file that was cut short is
completed in the same way as any other.
"""

import collections
import errno
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import yaml
import zstandard
from ament_index_python import get_package_share_directory
from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.opcode import Opcode
from rclpy.qos import DurabilityPolicy, HistoryPolicy, LivelinessPolicy, ReliabilityPolicy
from rclpy.serialization import serialize_message

from carla_air_ros.client import required_type
from carla_air_ros.errors import ConfigError
from carla_air_ros.ros.fields import build, field_types
from carla_air_ros.tools.record.columns import compressed_image, pixels_of
from carla_air_ros.tools.record.images import RAW, Packing, encoded
from carla_air_ros.tools.record.reader import FORMAT
from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.statistics import Times
from carla_air_ros.tools.record.streams import Stream, Timing

MAGIC = b"\x89MCAP0\r\n"
_HEAD, _MESSAGE, _CHUNK = struct.Struct("<BQ"), struct.Struct("<BQHIQQ"), struct.Struct("<QQQII")
MOST_GIVEN_UP = 0.1
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NOTES, COMPRESSED = "record/", "/compressed"  # the start of our own topics, and the end of an image's
_STRING = "std_msgs/msg/String"
_START = records.Header(profile="ros2", library=FORMAT)


def _packed(*items: Any) -> bytes:
    builder = RecordBuilder()
    for item in items:
        item.write(builder)
    return builder.end()


def _definition(type_name: str) -> bytes:
    """The .msg file, followed by those of all the types that it holds."""
    names = [type_name.replace("/msg/", "/")]
    texts: list[str] = []
    for name in names:
        package, short_name = name.split("/")
        text = Path(get_package_share_directory(package), "msg", f"{short_name}.msg").read_text("utf-8")
        texts.append(f"{'=' * 80}\nMSG: {name}\n{text}" if texts else text)
        held = dict.fromkeys(element for element, _ in field_types(required_type(name)).values())
        names += [element for element in held if "/" in element and element not in names]
    return "\n".join(texts).encode()


def _offer(is_latched: bool) -> str:
    """A topic's offered QoS in Humble's form, with numbers for the policies."""
    never = {"sec": 2147483647, "nsec": 4294967295}
    durability = DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE
    profile = {
        "history": int(HistoryPolicy.KEEP_LAST),
        "depth": 10,
        "reliability": int(ReliabilityPolicy.RELIABLE),
        "durability": int(durability),
        "liveliness": int(LivelinessPolicy.AUTOMATIC),
    }
    times = {name: dict(never) for name in ("deadline", "lifespan", "liveliness_lease_duration")}
    return yaml.safe_dump([{**profile, **times, "avoid_ros_namespace_conventions": False}])


class BagWriter:
    """Writes rows to an MCAP file, and adds the index when it is closed."""

    def __init__(
        self, path: Path, streams: list[Stream], attributes: dict[str, Any], packing: Packing, times: Times
    ) -> None:
        self._image_format, self._times = packing.image_format, times
        self._path, self._file = path, path.open("xb", buffering=0)
        # ROS has no message for depth that is both compact and exact, so the chunks are compressed instead.
        is_packed = packing.compress or packing.image_format != RAW
        self._compressor = zstandard.ZstdCompressor(1) if is_packed else None
        self._schemas: dict[str, int] = {}
        self._channels: dict[str, int] = {}
        self.saved_ticks = self._whole_bytes = 0
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in attributes.items()}
        self._waiting = [MAGIC, _packed(_START, records.Metadata(name=FORMAT, metadata=texts))]
        for stream in streams:
            if stream.timing is not Timing.COMMAND:  # most are never sent
                self._channel_of(stream)

    def _encodes(self, stream: Stream) -> bool:
        return self._image_format != RAW and stream.kind == "Image" and stream.is_colour

    def _channel_of(self, stream: Stream) -> int:
        if self._encodes(stream):
            return self._channel(stream.topic + COMPRESSED, "sensor_msgs/msg/CompressedImage")
        return self._channel(stream.topic, stream.type_name, stream.timing is Timing.STATE)

    def _message(self, sample: Sample) -> bytes:
        if not self._encodes(sample.stream):
            return sample.raw
        pixels = pixels_of(sample.raw, as_bgr=True)
        with self._times.compression:
            file = encoded(pixels, self._image_format)
        return compressed_image(sample.raw, f"bgr8; {self._image_format} compressed bgr8", file)

    def _channel(self, topic: str, type_name: str, is_latched: bool = False) -> int:
        if type_name not in self._schemas:
            number = self._schemas[type_name] = len(self._schemas) + 1
            schema = records.Schema(
                id=number, name=type_name, encoding="ros2msg", data=_definition(type_name)
            )
            self._waiting.append(_packed(schema))
        if topic not in self._channels:
            number = self._channels[topic] = len(self._channels) + 1
            qos = {"offered_qos_profiles": _offer(is_latched)}
            self._waiting.append(
                _packed(records.Channel(number, f"/{topic}", "cdr", qos, self._schemas[type_name]))
            )
        return self._channels[topic]

    def write(self, row: Row) -> None:
        messages = [
            (s.stamp_ns, self._channel_of(s.stream), self._message(s)) for s in (*row.context, *row.samples)
        ]
        for name, note in [*row.notes.items(), *(("gaps", gap._asdict()) for gap in row.gaps)]:
            raw = serialize_message(build(_STRING, {"data": json.dumps(note)}))
            messages.append((row.stamp_ns, self._channel(f"{NOTES}{name}", _STRING), raw))
        if messages:
            self._waiting += self._chunk(sorted(messages, key=lambda message: message[0]))
        waiting, self._waiting = self._waiting, []
        for part in waiting:
            _write_all(self._file, part)
        self._whole_bytes = self._file.tell()
        self.saved_ticks += row.tick_id is not None

    def _chunk(self, messages: list[tuple[int, int, bytes]]) -> list[bytes]:
        parts, size, crc = [], 0, 0
        places = collections.defaultdict(list)
        for stamp_ns, channel, raw in messages:
            head = _MESSAGE.pack(
                Opcode.MESSAGE, _MESSAGE.size - _HEAD.size + len(raw), channel, 0, stamp_ns, stamp_ns
            )
            places[channel].append((stamp_ns, size))
            parts += [head, raw]
            size, crc = size + len(head) + len(raw), zlib.crc32(raw, zlib.crc32(head, crc))
        compression, stored = b"", size
        if self._compressor:
            with self._times.compression:
                parts = [self._compressor.compress(b"".join(parts))]
            compression, stored = b"zstd", len(parts[0])
        head = _CHUNK.pack(messages[0][0], messages[-1][0], size, crc, len(compression))
        head += compression + struct.pack("<Q", stored)
        indexes = (records.MessageIndex(channel_id=c, records=rows) for c, rows in places.items())
        return [_HEAD.pack(Opcode.CHUNK, len(head) + stored) + head, *parts, _packed(*indexes)]

    def close(self) -> None:
        self._file.close()
        if self.saved_ticks:
            self.saved_ticks = _complete(self._path, self._whole_bytes)


def _complete(path: Path, end: int) -> int:
    """Add the index, and return the number of ticks.

    On a full disk the last ticks make room for the index, but not many: others may be filling it too.
    """
    least_bytes, spare = (1 - MOST_GIVEN_UP) * end, 1
    while True:
        try:
            return _add_summary(path, end)
        except OSError as error:
            if error.errno not in _FULL or (end := _last_chunks(path, end, spare)[0]) < least_bytes:
                raise OSError(error.errno, f"{error.strerror}; give it its index with --recover") from None
            spare *= 2


def _write_all(file: IO[bytes], data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[file.write(view) :]


def _records(file: IO[bytes], end: int) -> Iterator[tuple[int, int, int]]:
    """The opcode, start and end of each whole record of the data. The file stands at its content."""
    start = len(MAGIC)
    while start + _HEAD.size <= end:
        file.seek(start)
        opcode, length = _HEAD.unpack(file.read(_HEAD.size))
        if opcode in (0, Opcode.DATA_END) or start + _HEAD.size + length > end:
            return
        yield opcode, start, (start := start + _HEAD.size + length)


def _summary(file: IO[bytes], end: int) -> Iterator[Any]:
    """The records of the summary, with those of one kind together."""
    stream = ReadDataStream(file)
    total = records.Statistics(0, 0, collections.Counter(), 0, 0, 0, 0, 1, 0)
    names: list[Any] = []
    chunk: Any = None
    for opcode, start, stop in _records(file, end):
        if opcode == Opcode.CHUNK:
            yield from filter(None, [chunk])
            first_ns, last_ns, size, _, length = _CHUNK.unpack(file.read(_CHUNK.size))
            chunk = records.ChunkIndex(
                message_start_time=first_ns,
                message_end_time=last_ns,
                uncompressed_size=size,
                chunk_start_offset=start,
                chunk_length=stop - start,
                compression=file.read(length).decode(),
                compressed_size=stream.read8(),
                message_index_offsets={},
                message_index_length=0,
            )
            total.message_start_time = min(total.message_start_time or first_ns, first_ns)
            total.message_end_time = max(total.message_end_time, last_ns)
            total.chunk_count += 1
        elif opcode == Opcode.MESSAGE_INDEX:
            channel, count = stream.read2(), stream.read4() // 16
            chunk.message_index_offsets[channel] = start
            chunk.message_index_length += stop - start
            total.channel_message_counts[channel] += count
            total.message_count += count
        elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            names.append((records.Schema if opcode == Opcode.SCHEMA else records.Channel).read(stream))
        elif opcode == Opcode.METADATA:
            names.append(records.MetadataIndex(offset=start, length=stop - start, name=FORMAT))
    yield from filter(None, [chunk])
    total.schema_count = sum(isinstance(record, records.Schema) for record in names)
    total.channel_count = sum(isinstance(record, records.Channel) for record in names)
    yield from sorted(names, key=lambda record: type(record).__name__, reverse=True)
    yield total


def _add_summary(path: Path, end: int) -> int:
    """Write the summary after the first `end` bytes, and return the number of ticks."""
    with path.open("rb") as source, path.open("r+b", buffering=0) as file:
        file.truncate(file.seek(end))
        _write_all(file, _packed(records.DataEnd(data_section_crc=0)))
        start, clock = file.tell(), 0
        groups: dict[int, Any] = {}
        for record in _summary(source, end):
            data = _packed(record)
            groups.setdefault(data[0], records.SummaryOffset(data[0], file.tell(), 0)).group_length += len(
                data
            )
            _write_all(file, data)
            clock = record.id if getattr(record, "topic", "") == "/clock" else clock
        footer = records.Footer(summary_start=start, summary_offset_start=file.tell(), summary_crc=0)
        _write_all(file, _packed(*groups.values(), footer) + MAGIC)
    return record.channel_message_counts[clock]


def _last_chunks(path: Path, end: int, count: int) -> collections.deque[int]:
    with path.open("rb") as file:
        return collections.deque((at for code, at, _ in _records(file, end) if code == Opcode.CHUNK), count)


def recover(path: Path) -> int:
    """Give its index to a bag that was cut short, and count its ticks."""
    with path.open("rb") as file:
        if file.read(len(start := MAGIC + _packed(_START))) != start:
            raise ConfigError(f"{path} was not written by `record`; try `mcap recover`")
        size = file.seek(0, 2)
        end = max(stop for _, _, stop in _records(file, size))
        file.seek(end)
        is_whole = file.read(1) not in (b"", b"\0", bytes([Opcode.MESSAGE_INDEX]))
    if not (last := _last_chunks(path, size, 1)):
        raise ConfigError(f"{path} holds no tick")
    return _add_summary(path, end if is_whole else last[0])  # the last chunk's own index may lack a part
