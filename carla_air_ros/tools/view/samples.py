"""Turns images and point clouds into the small arrays that go to the browser."""

import cv2
import numpy as np
from sensor_msgs.msg import Image, PointCloud2

from carla_air_ros.client import cloud_array, image_array
from carla_air_ros.errors import BridgeError
from carla_air_ros.ros.fields import BadInput
from carla_air_ros.tools.picture import depth_bgr

MOST_PICTURE_PX, MOST_POINTS = 640, 50_000
COLOURED_HEIGHT_M = 5.0
# From the lowest point upwards. The town has none of these colours.
_RAMP_RGB = np.array([(30, 170, 255), (150, 80, 255), (255, 50, 150), (255, 150, 0)])
_HEIGHT_RGB = np.stack([np.interp(range(256), (0, 60, 140, 255), c) for c in _RAMP_RGB.T], 1).astype(np.uint8)
_TO_RGB = {"bgra8": cv2.COLOR_BGRA2RGB, "bgr8": cv2.COLOR_BGR2RGB, "mono8": cv2.COLOR_GRAY2RGB}
FULL_FLOW_PX = 10.0


def _flow_rgb(flow_px: np.ndarray) -> np.ndarray:
    """The hue is the direction, and the saturation is the length."""
    length_px, angle_deg = cv2.cartToPolar(flow_px[..., 0], flow_px[..., 1], angleInDegrees=True)
    hsv = [angle_deg / 2, 255 * np.minimum(length_px / FULL_FLOW_PX, 1), np.full_like(length_px, 255)]
    return cv2.cvtColor(np.dstack(hsv).astype(np.uint8), cv2.COLOR_HSV2RGB)


def picture_rgb(image: Image) -> np.ndarray:
    """An image in colours, halved until no side is longer than `MOST_PICTURE_PX`."""
    try:
        pixels = image_array(image)
    except BridgeError:
        raise BadInput(f"its encoding is '{image.encoding}'") from None
    except ValueError:
        raise BadInput("the size of its data does not match its width and height") from None
    if not pixels.size:
        raise BadInput("the image is empty")
    if image.encoding == "mono16":  # a mask, whose numbers must become colours before any are averaged
        pixels = (pixels[..., None] * np.array((97, 173, 59), np.uint16)).astype(np.uint8)
    while max(pixels.shape[:2]) > MOST_PICTURE_PX:  # halving is OpenCV's fastest way to shrink
        size_px = (max(pixels.shape[1] // 2, 1), max(pixels.shape[0] // 2, 1))
        pixels = cv2.resize(pixels, size_px, interpolation=cv2.INTER_LINEAR)
    if image.encoding == "32FC1":
        return cv2.cvtColor(depth_bgr(np.nan_to_num(pixels).clip(0)), cv2.COLOR_BGR2RGB)
    if image.encoding == "32FC2":
        return _flow_rgb(np.nan_to_num(pixels, posinf=0, neginf=0))
    return cv2.cvtColor(pixels, _TO_RGB[image.encoding]) if image.encoding in _TO_RGB else pixels


def cloud_points(cloud: PointCloud2) -> np.ndarray:
    """At most `MOST_POINTS` of a cloud's finite points, in rows."""
    try:
        table = cloud_array(cloud)
        table = table[:: -(-len(table) // MOST_POINTS) or 1]
        points = np.stack([table[axis] for axis in "xyz"], axis=1).astype(np.float32, copy=False)
    except (KeyError, ValueError):
        raise BadInput("its data are not points with the fields x, y and z") from None
    return points if np.isfinite(points).all() else points[np.isfinite(points).all(axis=1)]


def height_colours(heights_m: np.ndarray) -> np.ndarray:
    shares = (heights_m - (heights_m.min() if heights_m.size else 0)) / COLOURED_HEIGHT_M
    return _HEIGHT_RGB.take((255 * np.minimum(shares, 1)).astype(np.uint8), axis=0)
