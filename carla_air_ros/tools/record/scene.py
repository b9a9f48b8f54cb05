"""Scene truth of each tick: the sensors' poses, the boxes, the traffic lights and the calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import vector_of
from carla_air_ros.tools.record.boxes import Bodies, BodyTracker, boxes_in_image
from carla_air_ros.tools.record.columns import Ragged, frame_of
from carla_air_ros.tools.record.history import History, Moment
from carla_air_ros.tools.record.reader import BOXES_3D
from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.streams import LIGHTS, MARKERS, OBJECTS, PARKED, Stream
from carla_air_ros.tools.record.views import View, source_topics

LIGHT = np.dtype([("id", "<u4"), ("state", "u1"), ("position", "<f8", 3)])
_PINHOLE = "plumb_bob"
# The messages whose header names the sensor's own frame.
_FRAMED = ("Image", "PointCloud2", "LaserScan", "Imu", "NavSatFix", "Range", "MagneticField", "Altimeter")
_UNKNOWN = Pose((np.nan, np.nan, np.nan), (np.nan, np.nan, np.nan, np.nan))


def _boxes_2d(camera: str) -> str:
    return camera.replace("sensors", "scene/boxes_2d", 1)


class Scene:
    """Makes the sensors' poses, the boxes, the lights and the calibration from the rows of a recording."""

    def __init__(self, streams: list[Stream], attributes: dict[str, Any]) -> None:
        self.views = [View(**fields) for fields in attributes.get("label_sources", ())]
        self.history = History(streams, source_topics(self.views))
        cameras = [stream for stream in streams if stream.kind == "Image" and stream.has_group]
        self._camera_of = {f"{s.topic.removesuffix('/image')}/camera_info": s.name for s in cameras}
        self.infos: dict[str, Any] = {}  # by the camera's stream
        self._tracker = BodyTracker()
        self._light_positions: dict[int, frames.Vector] = {}
        self._light_states: dict[int, int] = {}
        self._calibrated = (0, 0)  # how many cameras and frames
        self._labelled_cameras: set[str] = set()

    def new_calibration(self) -> dict[str, Any] | None:
        """The calibration, if it has grown since the last call."""
        before, self._calibrated = self._calibrated, (len(self.infos), len(self.history.first_edges))
        if before == self._calibrated:
            return None
        cameras = {
            name: {"width": info.width, "height": info.height, "K": info.k.reshape(3, 3).tolist()}
            | {"P": info.p.reshape(3, 4).tolist(), "frame": info.header.frame_id}
            | {"distortion_model": info.distortion_model, "D": list(info.d)}
            for name, info in self.infos.items()
        }
        mounts = {
            child: {"parent": parent, **pose._asdict(), "is_fixed": is_fixed}
            for child, ((parent, pose), is_fixed) in self.history.first_edges.items()
        }
        return {"cameras": cameras, "frames": mounts}

    def take(self, row: Row) -> None:
        """Learn from a row, before anything is asked about it."""
        for sample in (*row.camera_infos, *row.context, *row.samples):
            stream, topic = sample.stream, sample.stream.topic
            self.history.add(sample)
            if topic in self._camera_of and self._camera_of[topic] not in self.infos:
                self.infos[self._camera_of[topic]] = stream.decode(sample.raw)
            elif topic == PARKED:
                self._tracker.set_parked(stream.decode(sample.raw).markers)
            elif topic == f"{LIGHTS}/info":
                lights = stream.decode(sample.raw).traffic_lights
                self._light_positions = {light.id: vector_of(light.transform.position) for light in lights}
            elif topic == f"{LIGHTS}/status":
                lights = stream.decode(sample.raw).traffic_lights
                self._light_states = {light.id: light.state for light in lights}
        if row.tick_id is not None:
            self.history.read_tf(self.history.at(row.stamp_ns))

    def sensor_pose(self, sample: Sample) -> dict[str, Any]:
        """The columns that say where a sample was taken. They are NaN if TF does not tell."""
        if sample.stream.kind not in _FRAMED:
            return {}
        pose = self.history.pose_in_map(frame_of(sample.raw), self.history.of(sample)) or _UNKNOWN
        return {"sensor_position": pose.position, "sensor_orientation": pose.orientation}

    def bodies_at(self, moment: Moment) -> Bodies | None:
        """All vehicles and walkers, or None if a message is missing."""
        if moment.made.get(BOXES_3D) is None and OBJECTS in moment.samples:
            moment.made[BOXES_3D] = self._tracker.bodies(moment.samples[OBJECTS], moment.samples.get(MARKERS))
        return moment.made.get(BOXES_3D)

    def streams_of(self, row: Row) -> Iterator[tuple[str, dict[str, Any]]]:
        """The lights and the boxes of a row's tick. Boxes that cannot be made are added to the row's gaps."""
        if row.tick_id is None:
            return
        lights = [(i, s, self._light_positions.get(i, (np.nan,) * 3)) for i, s in self._light_states.items()]
        yield "scene/lights", {"lights": Ragged(np.array(lights, LIGHT))}
        moment, labelled = self.history.at(row.stamp_ns), set()
        if (bodies := self.bodies_at(moment)) is not None:
            yield BOXES_3D, {"boxes": Ragged(bodies.boxes)}
            for camera, columns in self._projections(bodies.boxes, moment):
                labelled.add(camera)
                yield _boxes_2d(camera), columns
        else:
            row.gaps.append(Gap(BOXES_3D, row.tick_id, row.tick_id))
        self._labelled_cameras |= labelled
        taken = {sample.stream.name for sample in row.samples if sample.tick_id == row.tick_id}
        for camera in sorted(taken & self._labelled_cameras - labelled):
            row.gaps.append(Gap(_boxes_2d(camera), row.tick_id, row.tick_id))

    def _projections(self, boxes: np.ndarray, moment: Moment) -> Iterator[tuple[str, dict[str, Any]]]:
        """The 2D boxes of each camera whose pose at this tick is known."""
        views: dict[Any, np.ndarray] = {}  # cameras often share a mount and a lens
        for name, info in self.infos.items():
            if info.distortion_model != _PINHOLE:  # such as a fisheye, for which the boxes would be wrong
                continue
            if pose := self.history.pose_in_map(info.header.frame_id, moment):
                if (view := (pose, info.k.tobytes())) not in views:
                    views[view] = boxes_in_image(boxes, pose, info)
                columns = {"camera_position": pose.position, "camera_orientation": pose.orientation}
                yield name, {"boxes": Ragged(views[view]), **columns}
