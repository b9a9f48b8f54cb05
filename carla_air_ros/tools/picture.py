"""The demo's picture: both vehicles' cameras, the lidar from above, depth and classes."""

from typing import Any

import cv2
import numpy as np

from carla_air_ros.client import cloud_array, image_array
from carla_air_ros.tools.drawing import write_label
from carla_air_ros.tools.monitor import Monitor

VIEW_PX, STRIP_PX, PLAN_PX = (480, 360), (660, 116), 360
PLAN_RADIUS_M, DEPTH_RANGE_M = 40.0, 80.0


def _coloured(shares: np.ndarray) -> np.ndarray:
    return cv2.applyColorMap((255 * np.clip(shares, 0, 1)).astype(np.uint8), cv2.COLORMAP_TURBO)


def depth_bgr(depth_m: np.ndarray) -> np.ndarray:
    return _coloured(1 - np.sqrt(depth_m / DEPTH_RANGE_M))


def _bgr(image: Any) -> np.ndarray:
    pixels = image_array(image)
    return depth_bgr(pixels) if pixels.ndim == 2 else pixels[..., :3]


def _plan(cloud: Any) -> np.ndarray:
    """Forward is up, left is left, and colour is height."""
    plan = np.zeros((PLAN_PX, PLAN_PX, 3), np.uint8)
    points = np.stack([cloud_array(cloud)[axis] for axis in "xyz"], axis=1)
    points = points[np.abs(points[:, :2]).max(axis=1, initial=0) < PLAN_RADIUS_M]
    if len(points):
        rows, columns = ((1 - points[:, :2] / PLAN_RADIUS_M) * (PLAN_PX - 1) / 2).astype(int).T
        plan[rows, columns] = _coloured(0.25 + (points[:, 2:] - points[:, 2].min()) / 4)[:, 0]
    return plan


def _panel(label: str, message: Any, size_px: tuple[int, int]) -> np.ndarray:
    panel: np.ndarray
    if message is None:
        panel, label = np.zeros((size_px[1], size_px[0], 3), np.uint8), f"{label}: none"
    else:
        full = _bgr(message) if hasattr(message, "encoding") else _plan(message)
        panel = cv2.resize(full, size_px, interpolation=cv2.INTER_AREA)
    write_label(panel, label)
    return panel


def picture_png(monitor: Monitor) -> bytes:
    def panel(label: str, type_name: str, size_px: tuple[int, int], *patterns: str) -> np.ndarray:
        topics = filter(None, (monitor.find(pattern, type_name) for pattern in patterns))
        return _panel(label, monitor.latest(next(topics, None)), size_px)

    top = [
        panel("car camera", "Image", VIEW_PX, "/carla/.*rgb_view/image", "/carla/.*rgb.*"),
        panel("drone camera", "Image", VIEW_PX, "/airsim_node/.*/Scene"),
        panel("lidar from above", "PointCloud2", (PLAN_PX, PLAN_PX), "/carla/.*lidar"),
    ]
    bottom = [
        panel("depth", "Image", STRIP_PX, "/carla/.*depth.*"),
        panel("classes", "Image", STRIP_PX, "/carla/.*semantic.*"),
    ]
    return cv2.imencode(".png", np.vstack([np.hstack(top), np.hstack(bottom)]))[1].tobytes()
