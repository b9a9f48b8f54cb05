"""Images and clouds as arrays, and a lidar's points as a camera sees them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sensor_msgs.msg import PointField

from carla_air_ros.tools.check import topics
from carla_air_ros.tools.check.poses import rotated
from carla_air_ros.tools.check.window import WindowView, seconds

MOST_APART_S, MOST_POINTS, NEAREST_M, GROUND_M = 0.3, 30_000, 0.5, 0.5
ENCODINGS = {
    **{"32FC1": ("f4", 1), "32FC2": ("f4", 2), "16UC1": ("u2", 1), "mono8": ("u1", 1)},
    **{"bgr8": ("u1", 3), "rgb8": ("u1", 3), "bgra8": ("u1", 4), "rgba8": ("u1", 4)},
}
_FLOATS = {PointField.FLOAT32: "f4", PointField.FLOAT64: "f8"}
_NOT_METRES = ("DepthVis", "DisparityNormalized")  # AirSim's other images of one float


class Overlay(NamedTuple):
    """The points that fall in an image, with their depth from its camera."""

    image_topic: str
    cloud_topic: str
    image: Any
    columns: np.ndarray
    rows: np.ndarray
    depths_m: np.ndarray
    is_above_ground: np.ndarray


def pixels_of(image: Any) -> np.ndarray | None:
    """Rows, columns and channels. None for an unknown encoding, or data that does not fit its description."""
    if image.encoding not in ENCODINGS:
        return None
    code, channels = ENCODINGS[image.encoding]
    number = np.dtype(f"{'>' if image.is_bigendian else '<'}{code}")
    row_bytes = image.width * channels * number.itemsize
    if not 0 < row_bytes <= image.step or not 0 < len(image.data) == image.height * image.step:
        return None
    rows = np.frombuffer(image.data, np.uint8).reshape(image.height, image.step)[:, :row_bytes]
    return np.ascontiguousarray(rows).view(number).reshape(image.height, image.width, channels)


def is_depth(topic: str, image: Any) -> bool:
    return image.encoding in ("32FC1", "16UC1") and not topic.endswith(_NOT_METRES)


def is_uncalibrated(info: Any) -> bool:
    """ROS's way to say that it has no model for a lens, as for a panorama."""
    return not info.distortion_model and not np.any(info.k)


def info_topic_of(view: WindowView, topic: str) -> str | None:
    """Under the image's topic or beside it; else, after a remapping, the only one in its frame."""
    infos = {name: s for name, s in view.around.items() if s.type_name == topics.CAMERA_INFO}
    frame = view.around[topic].frame
    cameras = [s for s in view.around.values() if (s.type_name, s.frame) == (topics.IMAGE, frame)]
    alike = [name for name, series in infos.items() if series.frame == frame]
    names = [f"{topic}/camera_info", f"{topics.parent_of(topic)}/camera_info"]
    return next((n for n in names if n in infos), alike[0] if len(alike) == len(cameras) == 1 else None)


def _lidar_points(view: WindowView, cloud: Any) -> np.ndarray | None:
    """In the root, each from where the lidar was when it cast that ray. None for a radar or for events."""
    order, size = ">" if cloud.is_bigendian else "<", cloud.point_step
    fields = {
        f.name: (np.dtype(order + _FLOATS[f.datatype]), f.offset)
        for f in cloud.fields
        if f.datatype in _FLOATS
    }
    if (
        not {*"xyz"} <= set(fields)
        or "Velocity" in fields
        or any(o + t.itemsize > size for t, o in fields.values())
    ):
        return None
    count = len(cloud.data) // size
    table = np.frombuffer(cloud.data, np.dtype(_layout(fields, size)), count)[:: count // MOST_POINTS + 1]
    delays_s = np.nan_to_num(table["time"]) if "time" in fields else np.zeros(len(table))
    delays_s, indices = np.unique(delays_s.astype(float).round(3), return_inverse=True)
    poses = view.world.poses(cloud.header.frame_id, seconds(cloud.header.stamp) + delays_s)[indices]
    points = rotated(poses, np.stack([table[axis] for axis in "xyz"], axis=1).astype(float)) + poses[:, :3, 3]
    return points[np.isfinite(points).all(axis=1)]


def _layout(fields: dict[str, tuple[np.dtype, int]], size: int) -> Any:
    formats, offsets = zip(*fields.values(), strict=True)
    return {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}


def _project(view: WindowView, image: Any, info: Any, points: np.ndarray) -> tuple[np.ndarray, ...]:
    camera = view.world.poses(image.header.frame_id, np.array([seconds(image.header.stamp)]))[0]
    seen = (points - camera[:3, 3]) @ camera[:3, :3]
    ahead = seen[:, 2] > NEAREST_M
    points, seen = points[ahead], seen[ahead]
    columns, rows = (seen @ np.reshape(info.k, (3, 3))[:2].T / seen[:, 2:]).T
    inside = (columns >= 0) & (columns < image.width) & (rows >= 0) & (rows < image.height)
    heights_m = points[inside, 2]
    ground_m = np.quantile(heights_m, 0.05) if len(heights_m) else 0.0
    return columns[inside], rows[inside], seen[inside, 2], heights_m > ground_m + GROUND_M


def overlays(view: WindowView, depth_only: bool) -> Iterator[Overlay]:
    """For each camera and each lidar on one vehicle, every kept image with the sweep nearest in time."""
    for topic, camera in view.of_type(topics.IMAGE).items():
        info_topic, vehicle = info_topic_of(view, topic), view.vehicle_of(camera.frame)
        if info_topic not in view.window.series or vehicle is None:
            continue
        if any(is_uncalibrated(i) or i.distortion_model == "equidistant" for i in view.messages(info_topic)):
            continue  # only a pinhole's projection is known here
        images = [i for i in view.messages(topic) if is_depth(topic, i) or not depth_only]
        for cloud_topic, lidar in view.of_type(topics.CLOUD).items():
            if view.vehicle_of(lidar.frame) != vehicle or not view.messages(cloud_topic):
                continue
            for image in (image for image in images if pixels_of(image) is not None):
                apart_s = [
                    abs(seconds(c.header.stamp) - seconds(image.header.stamp))
                    for c in view.messages(cloud_topic)
                ]
                if min(apart_s) > MOST_APART_S:
                    continue
                points = _lidar_points(view, view.messages(cloud_topic)[int(np.argmin(apart_s))])
                if points is not None and (infos := view.messages(info_topic)):
                    yield Overlay(topic, cloud_topic, image, *_project(view, image, infos[-1], points))
