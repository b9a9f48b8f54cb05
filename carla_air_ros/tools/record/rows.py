"""What the aligner hands to a writer: the samples and the gaps of one tick."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from carla_air_ros.tools.record.streams import Stream

WHOLE_TICK = "frame"  # the stored name of a gap's stream, if all of a tick is missing


class Sample(NamedTuple):
    """One serialized message of a stream, the tick under which it is stored, and its own stamp."""

    stream: Stream
    tick_id: int
    stamp_ns: int
    raw: bytes


class Gap(NamedTuple):
    """The ticks that a stream lacks. The field names are stored, and files call a tick's id `frame`."""

    stream: str
    first_frame: int
    last_frame: int


@dataclass
class Row:
    """What is written at once: one tick, and late samples of earlier ticks.

    After the last tick, a row has only late samples, and its `tick_id` is None. So has what is written of a
    tick that is not kept.
    """

    tick_id: int | None
    stamp_ns: int
    samples: list[Sample] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    camera_infos: list[Sample] = field(default_factory=list)  # in the first row: each camera's last before it
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)  # the recorder's own streams
    context: list[Sample] = field(default_factory=list)  # needed for poses and labels; HDF5 does not store it
    is_kept: bool = True  # false if `--every` skips the tick
