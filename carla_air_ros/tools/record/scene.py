"""Scene truth of each tick: boxes in `map` and in each camera's image, and the traffic lights."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.client import ObjectDecoder, Objects, required_type
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import pose_of, quaternion_of, vector_of
from carla_air_ros.tools.record.columns import Ragged
from carla_air_ros.tools.record.rows import Gap, Row, Sample
from carla_air_ros.tools.record.streams import LIGHTS, MARKERS, OBJECTS, PARKED, TF, TF_STATIC, Stream

NEAR_M = 0.05
BOXES_3D = "scene/boxes_3d"
_PINHOLE = "plumb_bob"
BOX_3D = np.dtype(
    [("id", "<u4"), ("class", "u1"), ("centre", "<f8", 3), ("orientation", "<f8", 4)]
    + [("size", "<f4", 3), ("velocity", "<f4", 3)]
)
BOX_2D = np.dtype([("id", "<u4"), ("class", "u1"), ("box_px", "<f4", 4), ("depth_m", "<f4")])
LIGHT = np.dtype([("id", "<u4"), ("state", "u1"), ("position", "<f8", 3)])
_CLASS_OF_PARKED = {
    "Bicycle": "CLASSIFICATION_BIKE",
    "Car": "CLASSIFICATION_CAR",
    "Truck": "CLASSIFICATION_TRUCK",
    "Motorcycle": "CLASSIFICATION_MOTORCYCLE",
    "Bus": "CLASSIFICATION_OTHER_VEHICLE",
    "Train": "CLASSIFICATION_OTHER_VEHICLE",
}
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]).T


def _rotated(orientations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate vectors by quaternions. Both arrays have their components on the last axis."""
    q: Any = tuple(np.moveaxis(orientations, -1, 0))
    v: Any = tuple(np.moveaxis(vectors, -1, 0))
    return np.stack(frames.rotate(q, v), axis=-1)


def corners_in_map(boxes: np.ndarray) -> np.ndarray:
    return boxes["centre"][:, None] + _rotated(
        boxes["orientation"][:, None], boxes["size"][:, None] * _CORNERS
    )


def boxes_in_image(boxes: np.ndarray, corners: np.ndarray, optical_in_map: Pose, info: Any) -> np.ndarray:
    """The bounds of each box's projection, cut to the image. What hides a box is not considered."""
    seen = (corners - optical_in_map.position) @ _rotated(np.array(optical_in_map.orientation), np.eye(3)).T
    starts, ends = seen[:, _EDGES[0]], seen[:, _EDGES[1]]
    with np.errstate(all="ignore"):
        share = (NEAR_M - starts[..., 2]) / (ends[..., 2] - starts[..., 2])
        points = np.concatenate([seen, starts + share[..., None] * (ends - starts)], axis=1)
        is_ahead = np.concatenate([seen[..., 2] >= NEAR_M, (share > 0) & (share < 1)], axis=1)[..., None]
        pixels = points[..., :2] / points[..., 2:] * info.k[[0, 4]] + info.k[[2, 5]]
    low = np.maximum(np.where(is_ahead, pixels, np.inf).min(axis=1), 0)
    high = np.minimum(np.where(is_ahead, pixels, -np.inf).max(axis=1), (info.width, info.height))
    shown = (low < high).all(axis=1)
    result = np.zeros(shown.sum(), BOX_2D)
    result["id"], result["class"] = boxes["id"][shown], boxes["class"][shown]
    result["box_px"], result["depth_m"] = np.hstack([low, high])[shown], seen[shown, :, 2].mean(axis=1)
    return result


def _boxes_2d(camera: str) -> str:
    return camera.replace("sensors", "scene/boxes_2d", 1)


def _parked_boxes(markers: list[Any]) -> np.ndarray:
    constants = required_type("derived_object_msgs/msg/Object")
    rows = [
        (m.id, getattr(constants, _CLASS_OF_PARKED[m.ns]), *pose_of(m.pose), vector_of(m.scale), frames.ZERO)
        for m in markers
    ]
    return np.array(rows, BOX_3D)


class _MovingBoxes:
    """The boxes of the vehicles and walkers, from `carla/objects` and `carla/markers`.

    rclpy takes milliseconds to decode the markers, so that is done only when an object comes or goes.
    """

    def __init__(self) -> None:
        self.frame_id = ""
        self._decoder = ObjectDecoder()
        self._boxes = np.empty(0, BOX_3D)  # with their centres in their bodies

    def _learn(self, objects: Objects, markers: Sample) -> bool:
        """Find where each box lies on its body. Return False if a marker is missing.

        An object gives its body's origin. Only its marker tells where the box lies on that body.
        """
        poses = {marker.id: pose_of(marker.pose) for marker in markers.stream.decode(markers.raw).markers}
        if not poses.keys() >= set(objects.ids.tolist()):
            return False
        boxes = self._boxes = np.zeros(len(objects.ids), BOX_3D)
        boxes["id"], boxes["class"], boxes["size"] = objects.ids, objects.classes, objects.sizes
        for box, position, orientation in zip(boxes, objects.positions, objects.orientations, strict=True):
            body = Pose(tuple(position), tuple(orientation))
            box["centre"] = frames.relative(body, poses[box["id"]]).position
        return True

    def boxes(self, sample: Sample, markers: Sample | None) -> np.ndarray | None:
        """The boxes of one tick in `map`, or None if a new object's marker is missing."""
        objects = self._decoder.decode(sample.raw)
        if not (
            np.array_equal(objects.ids, self._boxes["id"]) or (markers and self._learn(objects, markers))
        ):
            return None
        self.frame_id, boxes = objects.frame_id, self._boxes.copy()
        boxes["orientation"], boxes["velocity"] = objects.orientations, objects.velocities
        boxes["centre"] = objects.positions + _rotated(objects.orientations, boxes["centre"])
        return boxes


class Scene:
    """Makes the `scene/` streams and the calibration from the rows of a recording."""

    def __init__(self, streams: list[Stream]) -> None:
        cameras = [stream for stream in streams if stream.kind == "Image"]
        self._camera_of = {f"{s.topic.removesuffix('/image')}/camera_info": s.name for s in cameras}
        self._infos: dict[str, Any] = {}  # by the camera's stream
        self._transforms: dict[str, tuple[str, Pose, int | None]] = {}  # parent, pose, tick id if it moves
        self._moving, self._parked = _MovingBoxes(), np.empty(0, BOX_3D)
        self._light_positions: dict[int, frames.Vector] = {}
        self._light_states: dict[int, int] = {}
        self._calibration: dict[str, Any] = {"cameras": {}, "frames": {}}
        self._is_calibration_new = False
        self._labelled_cameras: set[str] = set()

    def new_calibration(self) -> dict[str, Any] | None:
        is_new, self._is_calibration_new = self._is_calibration_new, False
        return self._calibration if is_new else None

    def _note(self, section: str, name: str, values: dict[str, Any]) -> None:
        if name not in self._calibration[section]:
            self._calibration[section][name], self._is_calibration_new = values, True

    def _take(self, sample: Sample) -> None:
        stream, topic = sample.stream, sample.stream.topic
        if topic in (TF, TF_STATIC):
            for transform in stream.decode(sample.raw).transforms:
                parent, child = transform.header.frame_id, transform.child_frame_id
                pose = Pose(
                    vector_of(transform.transform.translation), quaternion_of(transform.transform.rotation)
                )
                self._transforms[child] = (parent, pose, sample.tick_id if topic == TF else None)
                self._note("frames", child, {"parent": parent, **pose._asdict(), "is_fixed": topic != TF})
        elif topic in self._camera_of and self._camera_of[topic] not in self._infos:
            info = self._infos[self._camera_of[topic]] = stream.decode(sample.raw)
            lens = {"width": info.width, "height": info.height, "K": info.k.reshape(3, 3).tolist()}
            lens |= {"P": info.p.reshape(3, 4).tolist(), "frame": info.header.frame_id}
            lens |= {"distortion_model": info.distortion_model, "D": list(info.d)}
            self._note("cameras", self._camera_of[topic], lens)
        elif topic == PARKED:
            self._parked = _parked_boxes(stream.decode(sample.raw).markers)
        elif topic == f"{LIGHTS}/info":
            lights = stream.decode(sample.raw).traffic_lights
            self._light_positions = {light.id: vector_of(light.transform.position) for light in lights}
        elif topic == f"{LIGHTS}/status":
            self._light_states = {light.id: light.state for light in stream.decode(sample.raw).traffic_lights}

    def _pose_in(self, root: str, child: str, tick_id: int) -> Pose | None:
        """A frame's pose, or None unless every moving transform on the way is of this very tick."""
        pose = Pose()
        for _ in self._transforms:
            if child not in self._transforms or self._transforms[child][2] not in (None, tick_id):
                break
            child, transform, _ = self._transforms[child]
            pose = frames.compose(transform, pose)
        return pose if child == root else None

    def streams_of(self, row: Row) -> Iterator[tuple[str, dict[str, Any]]]:
        """The row's labels. Each one that cannot be made is added to the row's gaps."""
        for sample in (*row.camera_infos, *row.samples):
            self._take(sample)
        if row.tick_id is None:
            return
        lights = [(i, s, self._light_positions.get(i, (np.nan,) * 3)) for i, s in self._light_states.items()]
        yield "scene/lights", {"lights": Ragged(np.array(lights, LIGHT))}
        now = {sample.stream.topic: sample for sample in row.samples if sample.tick_id == row.tick_id}
        labelled = set()
        if OBJECTS in now and (boxes := self._moving.boxes(now[OBJECTS], now.get(MARKERS))) is not None:
            boxes = np.concatenate([boxes, self._parked])
            yield BOXES_3D, {"boxes": Ragged(boxes)}
            for camera, columns in self._views(boxes, row.tick_id):
                labelled.add(camera)
                yield _boxes_2d(camera), columns
        else:
            row.gaps.append(Gap(BOXES_3D, row.tick_id, row.tick_id))
        self._labelled_cameras |= labelled
        for camera in sorted({s.stream.name for s in now.values()} & self._labelled_cameras - labelled):
            row.gaps.append(Gap(_boxes_2d(camera), row.tick_id, row.tick_id))

    def _views(self, boxes: np.ndarray, tick_id: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """The 2D boxes of each camera whose pose at this tick is known."""
        corners = corners_in_map(boxes)
        views: dict[Any, np.ndarray] = {}  # cameras often share a mount and a lens
        for name, info in self._infos.items():
            if info.distortion_model != _PINHOLE:  # such as a fisheye, for which the boxes would be wrong
                continue
            if pose := self._pose_in(self._moving.frame_id, info.header.frame_id, tick_id):
                if (view := (pose, info.k.tobytes())) not in views:
                    views[view] = boxes_in_image(boxes, corners, pose, info)
                columns = {"camera_position": pose.position, "camera_orientation": pose.orientation}
                yield name, {"boxes": Ragged(views[view]), **columns}
