"""A camera's topics: the image, its `camera_info`, and the compressed image."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from rclpy.qos import QoSProfile

from carla_air_ros.messages.motion import header
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp
from carla_air_ros.ros.publisher import LazyPublisher

_BYTES_PER_PIXEL = {"bgra8": 4, "bgr8": 3, "rgb8": 3, "32FC1": 4, "32FC2": 8}
_FORMATS = {
    "jpeg": "bgr8; jpeg compressed bgr8",
    "png": "bgr8; png compressed bgr8",
    "depth": "16UC1; png compressed",
}
_JPEG_QUALITY = 90
_PART_PIXELS = 1 << 17


def parts_of(pixels: int) -> list[slice]:
    """Split an image into parts that fit the CPU cache, so that several steps read memory only once."""
    return [slice(start, start + _PART_PIXELS) for start in range(0, pixels, _PART_PIXELS)]


def camera_info_fields(
    focal_px: float,
    centre_px: tuple[float, float],
    baseline_m: float,
    distortion_model: str = "plumb_bob",
    coefficients: Sequence[float] = (0, 0, 0, 0, 0),
) -> dict[str, Any]:
    """The calibration fields of a `CameraInfo`, for a camera with square pixels."""
    f, (cx, cy) = focal_px, centre_px
    return {
        "distortion_model": distortion_model,
        "d": list(coefficients),
        "k": [f, 0, cx, 0, f, cy, 0, 0, 1],
        "r": [1, 0, 0, 0, 1, 0, 0, 0, 1],
        "p": [f, 0, cx, 0 - f * baseline_m, 0, f, cy, 0, 0, 0, 1, 0],
    }


class CameraModel(Protocol):
    """The size of a camera's image, and the calibration that its `camera_info` reports."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    def calibration(self) -> dict[str, Any]:
        """The calibration fields of a `CameraInfo`. An uncalibrated camera has none."""


class Optics(NamedTuple):
    """A pinhole camera with square pixels."""

    width: int
    height: int
    fov_deg: float  # horizontal
    baseline_m: float = 0.0  # the distance from the left camera of a stereo pair

    @property
    def focal_px(self) -> float:
        return self.width / (2 * math.tan(math.radians(self.fov_deg) / 2))

    def calibration(self) -> dict[str, Any]:
        return camera_info_fields(self.focal_px, (self.width / 2, self.height / 2), self.baseline_m)


class CameraPublishers:
    """The publishers of one camera: its image, its `camera_info` and its compressed image.

    `compression` is `jpeg`, `png` (for labels), `depth` (a PNG of millimetres), or None.
    """

    def __init__(
        self,
        group: EndpointGroup,
        image_name: str,
        frame: str,
        optics: CameraModel,
        encoding: str,
        compression: str | None,
        image_qos: QoSProfile | None = None,
    ) -> None:
        self._encoding, self._compression = encoding, compression
        self._shape = (optics.height, optics.width, -1)
        self._size = optics.width * optics.height * _BYTES_PER_PIXEL[encoding]
        fixed, stamp = header(group, frame), ("header.stamp",)
        size = {
            "width": optics.width,
            "height": optics.height,
            "step": optics.width * _BYTES_PER_PIXEL[encoding],
        }
        self.image = group.create_publisher(image_name, "sensor_msgs/msg/Image", image_qos)
        self.image.with_template({**fixed, **size, "encoding": encoding}, stamp, "data")
        # CARLA's bridge puts `camera_info` beside the image's topic, and AirSim's puts it under that topic.
        info_name = "camera_info" if image_name == "image" else f"{image_name}/camera_info"
        self.info = group.create_publisher(info_name, "sensor_msgs/msg/CameraInfo")
        self._header = fixed
        self.describe(optics)
        self._compressed = LazyPublisher(None)
        if compression and importlib.util.find_spec("cv2") is None:
            group.ros.log.warn(
                "without OpenCV there are no `compressed` topics. To get them, install python3-opencv",
                key="cv2",
                period_s=1e9,
            )
        elif compression:
            name = f"{image_name}/compressed"
            self._compressed = group.create_publisher(name, "sensor_msgs/msg/CompressedImage", image_qos)
            self._compressed.with_template({**fixed, "format": _FORMATS[compression]}, stamp, "data")

    def describe(self, optics: CameraModel) -> None:
        """Change what `camera_info` says. The size must stay the same."""
        fields = {**self._header, "width": optics.width, "height": optics.height, **optics.calibration()}
        self.info.with_template(fields, ("header.stamp",))

    @property
    def has_image_subscribers(self) -> bool:
        return self.image.has_subscribers or self._compressed.has_subscribers

    @property
    def has_subscribers(self) -> bool:
        return self.has_image_subscribers or self.info.has_subscribers

    def publish_info(self, stamp: Stamp) -> None:
        if self.info.has_subscribers:
            self.info.publish_values(*stamp)

    def publish(self, stamp: Stamp, pixels: np.ndarray) -> None:
        """Publish an image whose bytes need no conversion, with its info."""
        if pixels.nbytes != self._size:
            raise ValueError(f"an image of {self.image.topic} has {pixels.nbytes} bytes, not {self._size}")
        self.publish_info(stamp)
        if self.image.has_subscribers:
            self.image.publish_pixels(stamp, pixels)
        if self._compressed.has_subscribers:
            self._compressed.publish_blob(*stamp, blob=self._compress(pixels))

    def publish_drawn(self, stamp: Stamp, draw: Callable[[np.ndarray], None]) -> None:
        """As `publish`. `draw` writes the pixels into a byte array: if possible, into the message itself."""
        if self._compressed.has_subscribers:
            draw(pixels := np.empty(self._size, np.uint8))
            return self.publish(stamp, pixels)
        self.publish_info(stamp)
        if self.image.has_subscribers:
            self.image.publish_in_place(stamp, self._size, draw)

    def _compress(self, pixels: np.ndarray) -> np.ndarray:
        import cv2  # here, since it takes time and memory that most runs can do without

        if self._compression == "depth":
            millimetres = pixels.view(np.float32).reshape(self._shape) * 1000 + 0.5
            return cv2.imencode(".png", np.where(millimetres < 65536, millimetres, 0).astype(np.uint16))[1]
        image: np.ndarray = pixels.view(np.uint8).reshape(self._shape)
        if self._encoding != "bgr8":
            image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR if self._encoding == "rgb8" else cv2.COLOR_BGRA2BGR)
        if self._compression == "png":
            return cv2.imencode(".png", image)[1]
        return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1]
