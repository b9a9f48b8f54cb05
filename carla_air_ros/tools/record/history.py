"""The scene at each of the last ticks, since a late sample needs the poses of its own tick."""

import bisect
import contextlib
from dataclasses import dataclass, field
from typing import Any

from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.ros.frame_lookup import Edge, edge_of, pose_in_root
from carla_air_ros.ros.odometry_reader import OdometryFields, read_odometry
from carla_air_ros.tools.record.columns import frame_of
from carla_air_ros.tools.record.rows import Sample
from carla_air_ros.tools.record.streams import (
    LONGEST_DELAY_NS,
    MARKERS,
    OBJECTS,
    TF,
    TF_STATIC,
    Stream,
    Timing,
)

IMAGE_TICKS = 3  # an image comes at most a tick or two late, and those of many ticks would fill the memory


@dataclass
class Moment:
    """The messages of one tick from which poses and labels are made, and what has been made of them."""

    stamp_ns: int
    samples: dict[str, Sample] = field(default_factory=dict)  # by topic
    images: dict[str, Sample] = field(default_factory=dict)
    odometries: dict[str, OdometryFields] = field(default_factory=dict)
    unread_tf: list[Sample] = field(default_factory=list)
    edges: dict[str, Edge] = field(default_factory=dict)
    poses: dict[str, Pose] = field(default_factory=dict)
    made: dict[Any, Any] = field(default_factory=dict)


class History:
    """The moments of the last seconds, by their stamps, and the TF tree at each of them."""

    def __init__(self, streams: list[Stream], image_topics: set[str]) -> None:
        self._image_topics = image_topics
        # A lidar's cloud has the stamp of its sweep's first tick.
        sweep_s = max((stream.period_s for stream in streams if stream.kind == "PointCloud2"), default=0)
        self._span_ns = 2 * LONGEST_DELAY_NS + round(sweep_s * 1e9)
        self._moments: dict[int, Moment] = {}
        self._stamps_ns: list[int] = []
        self._written_ns: list[int] = []
        self._forgotten_ns = 0  # a sensor's delay can outlast the history
        self._fixed: dict[str, Edge] = {}
        self.map_frame = ""  # it may have been renamed
        self.first_edges: dict[str, tuple[Edge, bool]] = {}  # of each frame, and whether it is fixed

    def at(self, stamp_ns: int) -> Moment:
        if stamp_ns not in self._moments:
            self._moments[stamp_ns] = Moment(stamp_ns)
            bisect.insort(self._stamps_ns, stamp_ns)
        return self._moments[stamp_ns]

    def of(self, sample: Sample) -> Moment:
        """The moment of a sample's own tick. For a sample between two ticks, that is the later one."""
        index = bisect.bisect_left(self._stamps_ns, sample.stamp_ns)
        is_between = sample.stream.timing is Timing.FAST and index < len(self._stamps_ns)
        is_known = sample.stamp_ns > self._forgotten_ns
        return self.at(self._stamps_ns[index] if is_between and is_known else sample.stamp_ns)

    def add(self, sample: Sample) -> None:
        topic = sample.stream.topic
        if topic == TF_STATIC:
            self._read(sample, self._fixed)
        elif topic == TF:
            self.at(sample.stamp_ns).unread_tf.append(sample)
        elif topic in self._image_topics:
            self.at(sample.stamp_ns).images[topic] = sample
        elif sample.stream.is_odometry:
            # TF may lack a vehicle's pose, or hold a user's estimate of it, by `external_frames`.
            with contextlib.suppress(BadInput):  # such as NaN from a vehicle's physics
                moment, state = self.at(sample.stamp_ns), read_odometry(sample.raw)
                moment.odometries[topic], moment.poses[state.child_frame_id] = state, state.pose
        elif topic in (OBJECTS, MARKERS):
            self.at(sample.stamp_ns).samples[topic] = sample
            if topic == OBJECTS and not self.map_frame:
                self.map_frame = frame_of(sample.raw)

    def _read(self, sample: Sample, edges: dict[str, Edge]) -> None:
        for transform in sample.stream.decode(sample.raw).transforms:
            edge = edges[transform.child_frame_id] = edge_of(transform)
            self.first_edges.setdefault(transform.child_frame_id, (edge, edges is self._fixed))

    def read_tf(self, moment: Moment, frame: str = "") -> None:
        """Decode a tick's TF messages, or only those that name a frame. That of the traffic is large."""
        name = frame.encode() + b"\0"
        for sample in [sample for sample in moment.unread_tf if name in sample.raw]:
            self._read(sample, moment.edges)
            moment.unread_tf.remove(sample)

    def pose_in_map(self, frame: str, moment: Moment) -> Pose | None:
        """A frame's pose, or None unless every moving transform on the way is of this very tick."""
        if frame not in moment.poses:

            def parent_of(child: str) -> Edge | None:
                if child == self.map_frame:
                    return None
                if child in moment.poses:
                    return self.map_frame, moment.poses[child]
                self.read_tf(moment, child)
                return moment.edges.get(child) or self._fixed.get(child)

            root, pose = pose_in_root(frame, parent_of)
            if root != self.map_frame:
                return None
            moment.poses[frame] = pose
        return moment.poses[frame]

    def end_tick(self, stamp_ns: int) -> None:
        """Forget what no sample can need any more, now that this tick is written."""
        self._written_ns = [*self._written_ns[1 - IMAGE_TICKS :], stamp_ns]
        too_old = bisect.bisect_left(self._stamps_ns, self._written_ns[-2:][0] - self._span_ns)
        for old_ns in self._stamps_ns[:too_old]:
            del self._moments[old_ns]
            self._forgotten_ns = max(self._forgotten_ns, old_ns)
        del self._stamps_ns[:too_old]
        for old_ns in self._stamps_ns[: bisect.bisect_left(self._stamps_ns, self._written_ns[0])]:
            self._moments[old_ns].images.clear()
