"""Reads an MCAP bag, a chunk at a time."""

import contextlib
import errno
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import yaml
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.records import Channel, Schema
from mcap.stream_reader import StreamReader
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.check.checker import Checker
from carla_air_ros.tools.check.topics import Topic, within

MAGIC = b"\x89MCAP0\r\n"
_CONVERT = "convert it to plain MCAP with `ros2 bag convert`"
_FOREIGN = {
    b"SQLite f": f"is an SQLite bag; {_CONVERT}",
    b"\x28\xb5\x2f\xfd": "is compressed as a whole; unpack it with `zstd -d`",
    b"#ROSBAG": "is a ROS 1 bag, and check reads ROS 2's MCAP bags",
}


def _files(path: Path) -> list[Path]:
    if path.name == "metadata.yaml" and path.is_file():
        path = path.parent
    if not path.is_dir():
        return [path]
    files = [*path.glob("*.mcap")] or [*path.glob("*.db3"), *path.glob("*.zstd")]
    if not files:
        raise ConfigError(f"{path} holds no .mcap file")
    # rosbag2 numbers the parts without padding.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(12), file.name))


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a regular file")
        with path.open("rb") as file:
            if (start := file.read(len(MAGIC))) != MAGIC:
                known = (text for magic, text in _FOREIGN.items() if start.startswith(magic))
                raise ConfigError(f"{path} {next(known, 'is not an MCAP file' if start else 'is empty')}")
            if file.seek(-len(MAGIC), 2) == 0 or file.read() != MAGIC:
                raise ConfigError(
                    f"{path} is cut short. End its recording, or repair it with `mcap recover`."
                )
            file.seek(0)
            yield file
    except ConfigError:
        raise
    except Exception as error:  # mcap and its decompressors have no common base
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which is a seek to an invalid offset
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        cause = str(error) or type(error).__name__
        raise ConfigError(f"{path} is damaged ({cause}). Try `mcap recover`.") from None


def _offers(channel: Channel) -> list[tuple[str, QoSProfile]]:
    """Humble writes the policies as numbers, and later releases as names."""

    def policy(kind: Any, value: Any) -> Any:
        return kind[value.upper()] if isinstance(value, str) else kind(value)

    try:
        return [
            (
                "the recorded publisher",
                QoSProfile(
                    depth=1,
                    reliability=policy(ReliabilityPolicy, offer["reliability"]),
                    durability=policy(DurabilityPolicy, offer["durability"]),
                ),
            )
            for offer in yaml.safe_load(channel.metadata.get("offered_qos_profiles", "")) or ()
        ]
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return []


def topics_of(path: Path) -> dict[str, Topic]:
    with opened(path) as file:
        schemas: dict[int, Schema] = {}
        channels: dict[int, Channel] = {}
        if (summary := SeekingReader(file).get_summary()) and summary.channels:
            schemas, channels = summary.schemas, summary.channels
        else:
            file.seek(0)
            for record in StreamReader(file).records:
                if isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    channels[record.id] = record
        ours = [c for c in channels.values() if c.message_encoding == "cdr" and c.schema_id in schemas]
        if channels and not ours:
            encodings = ", ".join(sorted({channel.message_encoding for channel in channels.values()}))
            raise ConfigError(f"{path} holds {encodings} messages, but no ROS 2 messages")
        return {_absolute(c.topic): Topic(schemas[c.schema_id].name, _offers(c)) for c in ours}


def _absolute(topic: str) -> str:
    return f"/{topic.lstrip('/')}"


def messages_of(path: Path, wanted: set[str]) -> Iterator[tuple[str, int, bytes]]:
    with opened(path) as file:
        reader: Any = SeekingReader(file, validate_crcs=True)
        summary = reader.get_summary()
        if not (is_indexed := bool(summary and summary.channels and summary.chunk_indexes)):
            file.seek(0)  # sorting without an index would load it all, so it is read as it was written
            reader = NonSeekingReader(file, validate_crcs=True)
        names = [*wanted, *(topic.lstrip("/") for topic in wanted)]
        for _, channel, message in reader.iter_messages(topics=names, log_time_order=is_indexed):
            yield _absolute(channel.topic), message.log_time, message.data


def read_bag(path: Path, namespace: str, duration_s: float, checker: Checker) -> None:
    files = _files(path)
    checker.topics = within(namespace, {n: t for file in files for n, t in topics_of(file).items()})
    checker.expected = wanted = set(filter(checker.wants, checker.topics))
    first_ns = 0  # a recorder on simulation time logs at 0 until it receives the clock
    for topic, logged_ns, raw in itertools.chain(*(messages_of(file, wanted) for file in files if wanted)):
        first_ns = first_ns or logged_ns
        if (logged_ns - first_ns) / 1e9 > duration_s:
            break
        checker.add_message(topic, raw)
