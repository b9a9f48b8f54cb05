"""Converts one type of AirSim's images, and publishes it."""

from typing import Any

import numpy as np

from carla_air_ros.aerial import replies, samples
from carla_air_ros.messages.camera import CameraPublishers, Optics, parts_of
from carla_air_ros.rig.cameras import IMAGE_TYPES, CameraSpec, Capture
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fields import Stamp
from carla_air_ros.ros.publisher import reliable_qos

# Depth is sent at half precision, whose largest number stands for the sky.
SKY_M = 65000.0
_METRES = ("DepthPlanar", "DepthPerspective")
_FLOATS = (*_METRES, "DepthVis", "DisparityNormalized")


class ImageStream:
    """One image type of one camera: its request to AirSim, and its topics under `name`."""

    def __init__(
        self,
        group: EndpointGroup,
        name: str,
        frame: str,
        spec: CameraSpec,
        capture: Capture,
        colour_encoding: str,
    ) -> None:
        self._kind = IMAGE_TYPES[capture.image_type]
        self._optics = Optics(capture.width, capture.height, 90.0, spec.baseline_m)  # until `set_fov`
        is_float = self._kind in _FLOATS
        self.request = {
            "camera_name": spec.name,
            "image_type": capture.image_type,
            "pixels_as_float": is_float,
            "compress": False,
        }
        compression = "jpeg" if self._kind == "Scene" else "depth" if self._kind in _METRES else "png"
        self.publishers = CameraPublishers(
            group,
            f"{name}/{self._kind}",
            frame,
            self._optics,
            "32FC1" if is_float else colour_encoding,
            None if is_float and self._kind not in _METRES else compression,
            reliable_qos(1),
        )
        self._depth_per_range: np.ndarray | None = None

    def set_fov(self, fov_deg: float) -> None:
        self._optics = optics = self._optics._replace(fov_deg=fov_deg)
        self.publishers.describe(optics)
        if self._kind == "DepthPerspective":
            right, down = ((np.arange(size) + 0.5 - size / 2) / optics.focal_px for size in optics[:2])
            self._depth_per_range = ((1 + right**2 + down[:, None] ** 2) ** -0.5).astype("f4").ravel()

    def decode(self, sent: Any) -> samples.Image:
        """Check this stream's part of a reply. Raises `InvalidValue`."""
        return replies.image(sent, self._optics.width, self._optics.height, self._kind in _FLOATS)

    def publish(self, stamp: Stamp, pixels: np.ndarray) -> None:
        if self._kind in _FLOATS:
            self.publishers.publish_drawn(
                stamp, lambda canvas: self._write_floats(pixels, canvas.view("<f4"))
            )
        else:
            self.publishers.publish(stamp, pixels)

    def _write_floats(self, sent: np.ndarray, values: np.ndarray) -> None:
        for part in parts_of(len(values)):
            values[part] = sent[part]
            if self._kind in _METRES:
                np.copyto(values[part], np.float32(np.inf), where=values[part] >= SKY_M)
            if self._depth_per_range is not None:
                values[part] *= self._depth_per_range[part]
