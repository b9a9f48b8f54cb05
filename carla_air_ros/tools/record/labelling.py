"""Makes the label streams of a recording. The maths is in `carla_air_ros.labels`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.labels.camera import label_image_in_runs
from carla_air_ros.labels.drones import drone_objects
from carla_air_ros.labels.lidar import points_in_boxes
from carla_air_ros.labels.schema import OBJECT_3D
from carla_air_ros.rig import kinds
from carla_air_ros.ros.fields import pose_of, vector_of
from carla_air_ros.tools.record import images
from carla_air_ros.tools.record.attributes import agent_of
from carla_air_ros.tools.record.columns import Ragged, frame_of, image_view
from carla_air_ros.tools.record.history import Moment
from carla_air_ros.tools.record.reader import LABELS, LABELS_3D
from carla_air_ros.tools.record.rows import Row, Sample
from carla_air_ros.tools.record.scene import Scene
from carla_air_ros.tools.record.streams import MARKERS, Stream
from carla_air_ros.tools.record.views import View, is_same_pose


class Labels(NamedTuple):
    """One sample of a label stream."""

    stream: str
    tick_id: int
    stamp_ns: int
    columns: dict[str, Any] | None  # None if something that they are made from is missing


def _is_lidar(stream: Stream, rig: dict[str, Any]) -> bool:
    source, _, path = stream.topic.partition("/")
    is_of_carla = source == "carla" and rig.get(path, {}).get("type", "").startswith("sensor.lidar.")
    return stream.kind == "PointCloud2" and (is_of_carla or source == "airsim_node")


def _xyz(points: np.ndarray) -> np.ndarray:
    """A view of a cloud's coordinates, which the bridge puts first in each point."""
    return points.view("<f4").reshape(len(points), points.itemsize // 4)[:, :3]


class Labeller:
    """Labels the objects of each tick, and each image and cloud by the scene of that sample's own tick."""

    def __init__(self, scene: Scene, streams: list[Stream], attributes: dict[str, Any]) -> None:
        self._scene, self._history = scene, scene.history
        rig, self._agents = attributes.get("rig", {}), attributes.get("agents", {})
        self._view_of = {topic: view for view in scene.views for topic in view.cameras}
        self._lidars = {s for s in streams if "label_sources" in attributes and _is_lidar(s, rig)}
        self._odometries = [stream.topic for stream in streams if stream.is_drone_odometry]
        self._drones: dict[str, str] = {}  # the names of those that have been heard of, by their topics
        self._default_drone = next(
            ((name, entry["actor_id"]) for name, entry in rig.items() if entry["type"] == kinds.DRONE), None
        )
        self._drone_box: tuple[Pose, Vector] | None = None

    def _learn_drone_box(self, moment: Moment) -> None:
        """Only the default drone has a marker. All drones are the same model."""
        name, actor_id = self._default_drone or ("", 0)
        markers, odometry = moment.samples.get(MARKERS), moment.odometries.get(f"airsim_node/{name}/odometry")
        if markers and odometry:
            self._default_drone = None
            for marker in markers.stream.decode(markers.raw).markers:
                if marker.id == actor_id:
                    in_body = frames.relative(odometry.pose, pose_of(marker.pose))
                    self._drone_box = in_body, vector_of(marker.scale)

    def _drone_objects(self, moment: Moment) -> np.ndarray | None:
        if self._default_drone:
            self._learn_drone_box(moment)
        self._drones |= {
            topic: topic.split("/")[1] for topic in self._odometries if topic in moment.odometries
        }
        if self._drone_box is None:
            return np.empty(0, OBJECT_3D)
        if not self._drones.keys() <= moment.odometries.keys():
            return None
        states = [moment.odometries[topic] for topic in self._drones]
        velocities = [frames.rotate(state.pose.orientation, state.linear) for state in states]
        return drone_objects(self._drones.values(), [s.pose for s in states], velocities, self._drone_box)

    def _objects(self, moment: Moment) -> np.ndarray | None:
        if LABELS_3D not in moment.made:
            bodies, drones = self._scene.bodies_at(moment), self._drone_objects(moment)
            if bodies is None or drones is None:
                return None
            moment.made[LABELS_3D] = bodies.objects(drones)
        return moment.made[LABELS_3D]

    def _of_view(self, view: View, sample: Sample, moment: Moment) -> dict[str, Any] | None:
        objects, info = self._objects(moment), self._scene.infos.get(sample.stream.name)
        instance, depth = moment.images.get(view.instance), moment.images.get(view.depth)
        pose = self._history.pose_in_map(frame_of(sample.raw), moment)
        if objects is None or info is None or instance is None or depth is None or pose is None:
            return None
        for source in (instance, depth):
            # A helper is attached to the camera. Any other camera may have been moved away from it.
            if not source.stream.topic.startswith(sample.stream.topic.removesuffix("image")):
                other = self._history.pose_in_map(frame_of(source.raw), moment)
                if other is None or not is_same_pose(pose, other):
                    return None
        own_id = self._agents.get(agent_of(sample.stream.name, self._agents), {}).get("id", 0)
        pixels = image_view(instance.raw)[1], image_view(depth.raw)[1]
        labels, mask = label_image_in_runs(objects, pose, info.k.reshape(3, 3), *pixels, own_id)
        return {
            "objects": Ragged(labels),
            "mask_runs": Ragged(images.as_runs(*mask.with_background())),
            "mask_shape": pixels[1].shape,
        }

    def _of_cloud(self, sample: Sample, points: np.ndarray, moment: Moment) -> dict[str, Any] | None:
        objects, pose = self._objects(moment), self._history.pose_in_map(frame_of(sample.raw), moment)
        if objects is None or pose is None:
            return None
        return {"objects": Ragged(points_in_boxes(objects, pose, _xyz(points))[0])}

    def labels_of(self, row: Row, clouds: list[tuple[Sample, np.ndarray]]) -> Iterator[Labels]:
        """The labels of a row's tick and of its samples. `clouds` are its point clouds, already decoded."""
        if row.tick_id is not None:
            objects = self._objects(self._history.at(row.stamp_ns))
            columns = None if objects is None else {"objects": Ragged(objects)}
            yield Labels(LABELS_3D, row.tick_id, row.stamp_ns, columns)
        shared: dict[tuple[str, int], dict[str, Any] | None] = {}
        for sample in row.samples:
            if view := self._view_of.get(sample.stream.topic):
                key = view.instance, sample.stamp_ns
                shared[key] = shared.get(key) or self._of_view(view, sample, self._history.of(sample))
                yield _of_sensor("2d", sample, shared[key])
        for sample, points in clouds:
            if sample.stream in self._lidars:
                yield _of_sensor("lidar", sample, self._of_cloud(sample, points, self._history.of(sample)))


def _of_sensor(kind: str, sample: Sample, columns: dict[str, Any] | None) -> Labels:
    name = sample.stream.name.replace("sensors", f"{LABELS}{kind}", 1)
    return Labels(name, sample.tick_id, sample.stamp_ns, columns)
