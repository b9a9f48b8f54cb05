"""Converts a bag of `record` to HDF5, a tick at a time, with the writer that `record` itself uses."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcap.reader import SeekingReader
from rclpy.qos import DurabilityPolicy

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.check.bag import messages_of, opened, topics_of
from carla_air_ros.tools.record.attributes import format_attributes
from carla_air_ros.tools.record.bag import COMPRESSED, NOTES
from carla_air_ros.tools.record.images import RAW
from carla_air_ros.tools.record.output import Output
from carla_air_ros.tools.record.reader import FORMAT, JSON_ATTRIBUTES, VERSION
from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.streams import (
    CLOCK,
    COMMANDS,
    STATUS,
    Stream,
    StreamTable,
    Timing,
    image_topic_of,
)
from carla_air_ros.tools.record.views import View, source_topics

_NOT_TEXT = (*JSON_ATTRIBUTES, "format_version", "was_stepped", "seed", "every")
_Message = tuple[Stream, int, bytes]


def _attributes(bag: Path) -> dict[str, Any]:
    with opened(bag) as file:
        texts = next((r.metadata for r in SeekingReader(file).iter_metadata() if r.name == FORMAT), None)
        if texts is None:
            raise ConfigError(f"{bag} was not written by `record`")
        attributes = {key: json.loads(text) if key in _NOT_TEXT else text for key, text in texts.items()}
        if (version := int(attributes["format_version"])) > VERSION:
            raise ConfigError(f"{bag} has format version {version}, and this reader knows up to {VERSION}")
    # A lidar's labels need no further topic, so every bag gets them.
    return {"every": 1, "image_format": RAW, "label_sources": [], **attributes}


def _streams(bag: Path, rig: dict[str, Any], views: list[View]) -> dict[str, Stream]:
    """The streams, by the bag's own names of their topics."""
    table, streams = StreamTable(rig, lambda: 0.0), {}
    helpers = source_topics(views) - {topic for view in views for topic in view.cameras}
    for name, found in sorted(topics_of(bag).items()):
        topic, type_name, timing = name[1:], found.type_name, None
        if is_encoded := type_name.endswith("/CompressedImage"):
            topic, type_name = topic.removesuffix(COMPRESSED), "sensor_msgs/msg/Image"
        if any(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for _, qos in found.offers):
            timing = Timing.STATE
        elif re.fullmatch(COMMANDS, topic):
            timing = Timing.COMMAND
        is_context = topic.startswith(NOTES) or image_topic_of(topic) in helpers
        streams[name] = table.add(topic, type_name, timing, is_context)
        streams[name].is_encoded = is_encoded
    return streams


def _ticks(bag: Path, streams: dict[str, Stream]) -> Iterator[list[_Message]]:
    """The messages since the last clock, up to and with those of the next clock's stamp."""
    waiting: list[_Message] = []
    for _, same_stamp in itertools.groupby(messages_of(bag, set(streams)), lambda message: message[1]):
        new = [(streams[topic], stamp_ns, raw) for topic, stamp_ns, raw in same_stamp]
        waiting += new
        if any(stream.topic == CLOCK for stream, _, _ in new):
            yield waiting
            waiting = []
    yield [message for message in waiting if message[0].topic.startswith(NOTES)]  # the last gaps


def _row(messages: list[_Message], sources: set[str]) -> Row:
    row = Row(None, messages[-1][1])
    for stream, stamp_ns, raw in messages:
        if stream.topic == STATUS and stamp_ns == row.stamp_ns:
            row.tick_id = stream.decode(raw).frame
    for stream, stamp_ns, raw in messages:
        if stream.topic == f"{NOTES}gaps":
            row.gaps.append(Gap(**json.loads(stream.decode(raw).data)))
        elif stream.topic.startswith(NOTES):
            row.notes[stream.topic.removeprefix(NOTES)] = json.loads(stream.decode(raw).data)
        elif row.tick_id is not None:
            # These are in a skipped tick only for the poses and the labels of other samples.
            is_aid = stamp_ns != row.stamp_ns and (stream.is_odometry or stream.topic in sources)
            samples = row.context if is_aid or stream.is_context else row.samples
            samples.append(Sample(stream, row.tick_id, stamp_ns, raw))
    return row


def convert(bag: Path, target: Path) -> None:
    """Write the recording in `bag` to the new file `target`. A bad bag raises `ConfigError`."""
    attributes = _attributes(bag)
    views = [View(**fields) for fields in attributes["label_sources"]]
    streams, sources = _streams(bag, attributes["rig"], views), source_topics(views)
    attributes |= format_attributes(attributes["rig"], list(streams.values()))
    output = Output(target, may_overwrite=False, compress=False, image_format=attributes["image_format"])
    try:
        with output.open(list(streams.values()), attributes):
            for messages in filter(None, _ticks(bag, streams)):
                output.write(_row(messages, sources))
    except BaseException:
        if output.saved_ticks:  # a part of the recording must not pass for all of it
            target.unlink()
        raise
    if not output.saved_ticks:
        raise ConfigError(f"{bag} holds no tick")
