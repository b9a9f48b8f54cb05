"""Scene truth of each tick: boxes in `map` and in each camera's image, and the traffic lights."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.ros.cdr import Element, Rows
from carla_air_ros.ros.fields import pose_of, quaternion_of, vector_of
from carla_air_ros.tools.record.columns import Ragged
from carla_air_ros.tools.record.streams import (
    LIGHTS,
    MARKERS,
    OBJECTS,
    PARKED,
    TF,
    TF_STATIC,
    Row,
    Sample,
    Stream,
)

NEAR_M = 0.05
BOX_3D = np.dtype(
    [("id", "<u4"), ("class", "u1"), ("centre", "<f8", 3), ("orientation", "<f8", 4)]
    + [("size", "<f4", 3), ("velocity", "<f4", 3)]
)
BOX_2D = np.dtype([("id", "<u4"), ("class", "u1"), ("box_px", "<f4", 4), ("depth_m", "<f4")])
LIGHT = np.dtype([("id", "<u4"), ("state", "u1"), ("position", "<f8", 3)])
_CLASS_OF_PARKED = {"Bicycle": 5, "Car": 6, "Truck": 7, "Motorcycle": 8, "Bus": 9, "Train": 9}
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]).T


def _turned(orientations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Both have their components on the last axis."""
    q: Any = tuple(np.moveaxis(orientations, -1, 0))
    v: Any = tuple(np.moveaxis(vectors, -1, 0))
    return np.stack(frames.rotate(q, v), axis=-1)


def corners_in_map(boxes: np.ndarray) -> np.ndarray:
    return boxes["centre"][:, None] + _turned(
        boxes["orientation"][:, None], boxes["size"][:, None] * _CORNERS
    )


def boxes_in_image(boxes: np.ndarray, corners: np.ndarray, optical_in_map: Pose, info: Any) -> np.ndarray:
    """The bounds of each box's projection, cut to the image. What hides a box is not considered."""
    seen = (corners - optical_in_map.position) @ _turned(np.array(optical_in_map.orientation), np.eye(3)).T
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


def _parked_boxes(markers: list[Any]) -> np.ndarray:
    rows = [
        (m.id, _CLASS_OF_PARKED[m.ns], *pose_of(m.pose), vector_of(m.scale), frames.ZERO) for m in markers
    ]
    return np.array(rows, BOX_3D)


class _Crowd:
    """rclpy takes milliseconds to decode the objects, so that is done only when one comes or goes."""

    def __init__(self) -> None:
        self.frame_id, self._size_bytes = "", -1
        self._boxes = np.empty(0, BOX_3D)  # with their centres in their bodies
        self._layout: Any = None

    def _learn(self, objects: Sample, markers: Sample) -> bool:
        """An object gives its body's origin. Only its marker tells where the box lies on that body."""
        message = objects.stream.decode(objects.raw)
        bodies, message.objects = message.objects, []
        boxes = {marker.id: pose_of(marker.pose) for marker in markers.stream.decode(markers.raw).markers}
        if any(body.id not in boxes for body in bodies):
            return False
        self._boxes = np.zeros(len(bodies), BOX_3D)
        for box, body in zip(self._boxes, bodies, strict=True):
            box["id"], box["class"], box["size"] = body.id, body.classification, body.shape.dimensions
            box["centre"] = frames.relative(pose_of(body.pose), boxes[body.id]).position
        self._layout = Rows(message, (), [Element(body, ("id", "pose", "twist.linear")) for body in bodies])
        self.frame_id, self._size_bytes = message.header.frame_id, len(objects.raw)
        return True

    def _is_known(self, raw: bytes) -> bool:
        ids = self._boxes["id"]
        return len(raw) == self._size_bytes and (
            not len(ids) or np.array_equal(self._layout.unpack(raw)["id"][:, 0], ids)
        )

    def boxes(self, objects: Sample, markers: Sample | None) -> np.ndarray | None:
        if not (self._is_known(objects.raw) or (markers and self._learn(objects, markers))):
            return None
        if len(boxes := self._boxes.copy()):
            rows = self._layout.unpack(objects.raw)
            boxes["orientation"], boxes["velocity"] = rows["pose"][:, 3:], rows["twist.linear"]
            boxes["centre"] = rows["pose"][:, :3] + _turned(boxes["orientation"], boxes["centre"])
        return boxes


class Scene:
    def __init__(self, streams: list[Stream]) -> None:
        cameras = [stream for stream in streams if stream.kind == "Image"]
        self._camera_of = {f"{s.topic.removesuffix('/image')}/camera_info": s.name for s in cameras}
        self._infos: dict[str, Any] = {}  # by the camera's stream
        self._edges: dict[str, tuple[str, Pose, int | None]] = {}  # parent, pose, and frame unless fixed
        self._crowd, self._parked = _Crowd(), np.empty(0, BOX_3D)
        self._light_positions: dict[int, frames.Vector] = {}
        self._light_states: dict[int, int] = {}
        self._calibration: dict[str, Any] = {"cameras": {}, "frames": {}}
        self._is_calibration_new = False

    def new_calibration(self) -> dict[str, Any] | None:
        is_new, self._is_calibration_new = self._is_calibration_new, False
        return self._calibration if is_new else None

    def _note(self, section: str, name: str, values: dict[str, Any]) -> None:
        if name not in self._calibration[section]:
            self._calibration[section][name], self._is_calibration_new = values, True

    def _take(self, sample: Sample) -> None:
        stream, topic = sample.stream, sample.stream.topic
        if topic in (TF, TF_STATIC):
            for edge in stream.decode(sample.raw).transforms:
                parent, child = edge.header.frame_id, edge.child_frame_id
                pose = Pose(vector_of(edge.transform.translation), quaternion_of(edge.transform.rotation))
                self._edges[child] = (parent, pose, sample.frame if topic == TF else None)
                self._note("frames", child, {"parent": parent, **pose._asdict(), "is_fixed": topic != TF})
        elif topic in self._camera_of and self._camera_of[topic] not in self._infos:
            info = self._infos[self._camera_of[topic]] = stream.decode(sample.raw)
            lens = {"width": info.width, "height": info.height, "K": info.k.reshape(3, 3).tolist()}
            lens |= {"P": info.p.reshape(3, 4).tolist(), "frame": info.header.frame_id}
            self._note("cameras", self._camera_of[topic], lens)
        elif topic == PARKED:
            self._parked = _parked_boxes(stream.decode(sample.raw).markers)
        elif topic == f"{LIGHTS}/info":
            lights = stream.decode(sample.raw).traffic_lights
            self._light_positions = {light.id: vector_of(light.transform.position) for light in lights}
        elif topic == f"{LIGHTS}/status":
            self._light_states = {light.id: light.state for light in stream.decode(sample.raw).traffic_lights}

    def _pose_in(self, root: str, child: str, frame: int) -> Pose | None:
        """None unless every moving edge on the way is of this very tick."""
        pose = Pose()
        for _ in self._edges:
            if child not in self._edges or self._edges[child][2] not in (None, frame):
                break
            child, edge, _ = self._edges[child]
            pose = frames.compose(edge, pose)
        return pose if child == root else None

    def streams_of(self, row: Row) -> Iterator[tuple[str, dict[str, Any]]]:
        for sample in (*row.lenses, *row.samples):
            self._take(sample)
        if row.frame is None:
            return
        lights = [(i, s, self._light_positions.get(i, (np.nan,) * 3)) for i, s in self._light_states.items()]
        yield "scene/lights", {"lights": Ragged(np.array(lights, LIGHT))}
        now = {sample.stream.topic: sample for sample in row.samples if sample.frame == row.frame}
        if OBJECTS not in now or (boxes := self._crowd.boxes(now[OBJECTS], now.get(MARKERS))) is None:
            return
        boxes = np.concatenate([boxes, self._parked])
        yield "scene/boxes_3d", {"boxes": Ragged(boxes)}
        corners = corners_in_map(boxes)
        views: dict[Any, np.ndarray] = {}  # cameras often share a mount and a lens
        for name, info in self._infos.items():
            if pose := self._pose_in(self._crowd.frame_id, info.header.frame_id, row.frame):
                if (view := (pose, info.k.tobytes())) not in views:
                    views[view] = boxes_in_image(boxes, corners, pose, info)
                columns = {"camera_position": pose.position, "camera_orientation": pose.orientation}
                yield name.replace("sensors", "scene/boxes_2d", 1), {"boxes": Ragged(views[view]), **columns}
