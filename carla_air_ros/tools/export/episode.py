"""One recording as the formats need it: its ticks, with the same kinds of labels for every format version."""

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.labels.geometry import rotation_matrices
from carla_air_ros.labels.lidar import points_in_boxes
from carla_air_ros.labels.schema import FIRST_PARKED_ID, OBJECT_3D, Category
from carla_air_ros.tools.export.agents import Agent, Sensor, Survey
from carla_air_ros.tools.export.inputs import Input
from carla_air_ros.tools.record import Dataset, images
from carla_air_ros.tools.record.progress import ProgressLine
from carla_air_ros.tools.record.reader import BOXES_3D, LABELS_3D

_MOST_TILT_DEG = 15
_INDEX_CACHE_BYTES = 1 << 19
# By the classes of derived_object_msgs. The bridge gives class 9 to buses, and to the scenery's trains.
_OLD_CLASSES = {4: Category.WALKER, 5: Category.BICYCLE, 6: Category.CAR, 7: Category.TRUCK}
_OLD_CLASSES |= {8: Category.MOTORCYCLE, 9: Category.BUS}
# What h5py and the reader raise for a file that is damaged.
_DAMAGE = (OSError, KeyError, ValueError, IndexError, RuntimeError, TypeError)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Tell a recording that cannot be read from a folder that cannot be written."""
    try:
        yield
    except _DAMAGE as error:
        is_plain = isinstance(error, ValueError) and str(error).startswith(str(path.absolute()))
        raise ConfigError(str(error) if is_plain else f"{path} cannot be read: {error}") from None


def _with_small_caches(path: Path) -> h5py.File:
    """Keep HDF5's caches from filling up over a long recording. Later openers of the file share these."""
    file = h5py.File(path, "r", rdcc_nbytes=0)
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = _INDEX_CACHE_BYTES
    file.id.set_mdc_config(cache)
    return file


def _objects_of(boxes: np.ndarray) -> np.ndarray:
    objects = np.zeros(len(boxes), OBJECT_3D)
    for name in ("id", "centre", "orientation", "size", "velocity"):
        objects[name] = boxes[name]
    objects["is_scenery"] = boxes["id"] >= FIRST_PARKED_ID
    objects["category"] = [_OLD_CLASSES.get(old, Category.OTHER_VEHICLE) for old in boxes["class"].tolist()]
    objects["category"][objects["is_scenery"] & (boxes["class"] == 9)] = Category.OTHER_VEHICLE
    return objects


def category_name(number: int) -> str:
    return Category(number).name.lower()


class Tick:
    """The samples and the objects of one recorded tick.

    A lidar in `levelled` is given in a frame that has z up, and x along the heading of the lidar's agent.
    """

    def __init__(self, sample: dict[Any, Any], levelled: dict[Any, Agent]) -> None:
        self._levelled = levelled
        self._sample, self.id, self.stamp_ns = sample, sample["frame"], sample["stamp_ns"]
        is_labelled = LABELS_3D in sample
        self.objects = sample[LABELS_3D]["objects"] if is_labelled else _objects_of(sample[BOXES_3D]["boxes"])

    def has(self, sensor: Sensor) -> bool:
        return self.is_in(sensor.ticks)

    def is_in(self, tick_ids: np.ndarray) -> bool:
        place = np.searchsorted(tick_ids, self.id)
        return bool(place < len(tick_ids) and tick_ids[place] == self.id)

    def pose(self, frame: Agent | Sensor) -> Pose:
        """In `map`. A camera's frame is the optical one."""
        pose = frame.pose.pose_in(self._sample)
        if agent := self._levelled.get(frame):
            heading_rad = frames.yaw_of(self.pose(agent).orientation)
            return Pose(pose.position, frames.quaternion_from_rpy(0.0, 0.0, heading_rad))
        return pose

    def tilt_deg(self, lidar: Sensor) -> float:
        x, y, z = frames.rotate(self.pose(lidar).orientation, (0.0, 0.0, 1.0))
        return math.degrees(math.atan2(math.hypot(x, y), z))

    def stamp_of(self, sensor: Sensor) -> int:
        return int(self._sample[sensor.stream]["stamp_ns"])

    def speed_m_s(self, agent: Agent) -> float:
        if agent.odometry in self._sample:
            return float(np.linalg.norm(self._sample[agent.odometry]["twist_linear"]))
        return float(np.linalg.norm(self.objects["velocity"][self.objects["id"] == agent.id]))

    def image_file(self, camera: Sensor) -> tuple[str, np.ndarray]:
        """A file's suffix and bytes. A stored file is not encoded again, and raw pixels lose nothing."""
        columns = self._sample[camera.stream]
        for key, suffix in (("image_jpeg", ".jpg"), ("image_png", ".png")):
            if key in columns:
                return suffix, columns[key]
        return ".png", images.encoded(np.ascontiguousarray(columns["image"][..., ::-1]), images.PNG)

    def cloud(self, lidar: Sensor) -> np.ndarray:
        """Rows of x, y, z in the lidar's frame, intensity from 0 to 1, and ring. A missing field is 0."""
        points = self._sample[lidar.stream]["points"]
        cloud = np.zeros((len(points), 5), "<f4")
        for column, name in enumerate(("x", "y", "z", "intensity", "ring")):
            if name in points.dtype.names:
                cloud[:, column] = points[name]
        if lidar in self._levelled:
            turn = frames.relative(self.pose(lidar), lidar.pose.pose_in(self._sample)).orientation
            cloud[:, :3] = cloud[:, :3] @ rotation_matrices(turn).T
        return cloud

    def point_counts(self, lidar: Sensor) -> dict[int, int]:
        """The number of points in each object that has any, by its id."""
        if lidar.labels:
            counts = self._sample[lidar.labels]["objects"]
        else:
            counts = points_in_boxes(self.objects, self.pose(lidar), self.cloud(lidar)[:, :3])[0]
        return dict(counts.tolist())

    def visible(self, camera: Sensor) -> tuple[np.ndarray, np.ndarray]:
        """A labelled camera's `OBJECT_2D` rows, and its mask."""
        columns = self._sample[camera.labels]
        return columns["objects"], columns["mask"]

    def projected(self, camera: Sensor, agent: Agent) -> np.ndarray:
        """The boxes in a camera's field of view, hidden or not, without the agent that carries it."""
        boxes = self._sample[camera.projections]["boxes"]
        return boxes[(boxes["id"] != agent.id) & np.isin(boxes["id"], self.objects["id"])]


class Episode:
    """An HDF5 recording that is being exported. `path` differs from the input's own if that is a bag."""

    def __init__(
        self,
        source: Input,
        path: Path,
        options: argparse.Namespace,
        note: Callable[[str], None],
        written_bytes: Callable[[], int],
    ) -> None:
        self.name, self.split, self.note = source.name, source.split, note
        self._path, self._written_bytes, self._is_levelling = path, written_bytes, options.level_lidars
        with reading(path), _with_small_caches(path) as file, Dataset(path) as dataset:
            self.attributes, survey = dataset.attributes, Survey(dataset, file, note)
            self._objects_stream, self.file_name = survey.objects_stream, source.path.name
            self.agents = survey.agents(options.sensors) if self._objects_stream else []
            self.area_m = survey.area_m(self.agents) if self.agents else np.zeros((2, 2))
            self._note_lacks(dataset)

    def _note_lacks(self, dataset: Dataset) -> None:
        if self._objects_stream is None:
            self.note("no tick has boxes")
        elif self._objects_stream == BOXES_3D:
            self.note(
                "the recording has the boxes of format 1, in which drones are missing and vans are cars"
            )

    def note_unlabelled_cameras(self) -> None:
        cameras = [camera for agent in self.agents for camera in agent.cameras]
        if cameras and not any(camera.labels for camera in cameras):
            self.note(
                "the cameras have no labels, so there are no masks, visible boxes or visible shares. Every "
                "object in a camera's field of view gets a box, also if it is hidden"
            )

    def drop_older_samples(self, lidars_too: bool = True) -> None:
        """Keep only samples that were taken in their own tick, since 3D boxes exist for no other time."""
        for agent in self.agents:
            for sensor in list(agent.sensors) if lidars_too else agent.cameras:
                if lost := np.isin(sensor.ticks, sensor.older_ticks).sum():
                    self.note(
                        f"{lost} of the {len(sensor.ticks)} samples of {sensor.path} are left out, because "
                        "that slow sensor took them between the ticks that `record --every` kept"
                    )
                sensor.ticks = np.setdiff1d(sensor.ticks, sensor.older_ticks)
                if not len(sensor.ticks):
                    agent.sensors.remove(sensor)
        self.agents = [agent for agent in self.agents if agent.sensors]

    def common_ticks(self, sensors: list[Sensor]) -> tuple[np.ndarray, list[Sensor]]:
        """The ticks that the sensors share, and those sensors. One that would leave no tick is left out."""
        ticks, kept = sensors[0].ticks, list[Sensor]()
        for sensor in sensors:
            if len(shared := np.intersect1d(ticks, sensor.ticks)):
                ticks, kept = shared, [*kept, sensor]
            else:
                self.note(f"{sensor.path} is left out, because it shares no tick with the other sensors")
        return ticks, kept

    def ticks(self, wanted: dict[Agent, list[Sensor]], tick_ids: np.ndarray | None = None) -> Iterator[Tick]:
        """Read these sensors, one tick at a time, and show the progress."""
        sensors = [sensor for own in wanted.values() for sensor in own]
        lidars = {sensor: agent for agent, own in wanted.items() for sensor in own if not sensor.lens}
        streams = {self._objects_stream, *(agent.pose.stream for agent in wanted)}
        for sensor in sensors:
            streams |= {sensor.stream, sensor.pose.stream, sensor.labels or sensor.projections}
        if tick_ids is None:
            tick_ids = np.unique(np.concatenate([sensor.ticks for sensor in sensors]))
        with contextlib.ExitStack() as stack:
            with reading(self._path):
                stack.enter_context(_with_small_caches(self._path))
                dataset = stack.enter_context(Dataset(self._path, filter(None, streams), decode=False))
            progress = stack.enter_context(contextlib.closing(ProgressLine(len(tick_ids))))
            for done, index in enumerate(np.searchsorted(dataset.frames, tick_ids)):
                progress.show(done, 0, self._written_bytes())
                with reading(self._path):
                    tick = Tick(dataset[index], lidars if self._is_levelling else {})
                for lidar in filter(tick.has, lidars):
                    if tick.tilt_deg(lidar) > _MOST_TILT_DEG:
                        self.note(f"{lidar.path} is tilted. Most 3D detectors need --level-lidars for that")
                yield tick
