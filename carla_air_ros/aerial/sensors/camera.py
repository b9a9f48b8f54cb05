"""One of a drone's cameras: its frames, and a topic for each image type that it is set to capture."""

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.drone import Drone
from carla_air_ros.aerial.wire import Struct
from carla_air_ros.messages.camera import CameraOutlets, Optics, parts_of
from carla_air_ros.messages.fields import Stamp
from carla_air_ros.messages.outlet import stream
from carla_air_ros.messages.tf import Edge
from carla_air_ros.rig.settings import IMAGE_TYPES, CameraSpec, Capture

# Depth is sent at half precision, whose largest number stands for the sky.
SKY_M = 65000.0
_METRES = ("DepthPlanar", "DepthPerspective")
_FLOATS = (*_METRES, "DepthVis", "DisparityNormalized")


class Channel:
    """One image type of one camera."""

    def __init__(self, camera: "Camera", capture: Capture, colour_encoding: str) -> None:
        self.camera, self._kind = camera, IMAGE_TYPES[capture.image_type]
        self._optics = optics = Optics(capture.width, capture.height, capture.fov_deg, camera.spec.baseline_m)
        is_float = self._kind in _FLOATS
        self.request = {
            "camera_name": camera.spec.name,
            "image_type": capture.image_type,
            "pixels_as_float": is_float,
            "compress": False,
        }
        compression = "jpeg" if self._kind == "Scene" else "depth" if self._kind in _METRES else "png"
        self.outlets = CameraOutlets(
            camera.drone.group,
            f"{camera.token}/{self._kind}",
            camera.frame,
            optics,
            "32FC1" if is_float else colour_encoding,
            None if is_float and self._kind not in _METRES else compression,
            stream(1),
        )
        self._depth_per_range: np.ndarray | None = None
        if self._kind == "DepthPerspective":
            right, down = ((np.arange(size) + 0.5 - size / 2) / optics.focal_px for size in optics[:2])
            self._depth_per_range = ((1 + right**2 + down[:, None] ** 2) ** -0.5).astype("f4").ravel()

    def publish(self, stamp: Stamp, image: Struct) -> None:
        width, height = self._optics[:2]
        is_float = self.request["pixels_as_float"]
        pixels = image["image_data_float" if is_float else "image_data_uint8"]
        if (image["width"], image["height"], len(pixels)) != (
            width,
            height,
            width * height * (1 if is_float else 3),
        ):
            self.outlets.image.dropped += 1  # AirSim sends an empty image now and then
            return
        if is_float:
            self.outlets.send(stamp, lambda canvas: self._write_floats(pixels, canvas.view("<f4")))
        else:
            self.outlets.send(stamp, lambda canvas: np.copyto(canvas, pixels))

    def _write_floats(self, sent: np.ndarray, values: np.ndarray) -> None:
        for part in parts_of(len(values)):
            values[part] = sent[part]
            if self._kind in _METRES:
                np.copyto(values[part], np.float32(np.inf), where=values[part] >= SKY_M)
            if self._depth_per_range is not None:
                values[part] *= self._depth_per_range[part]


class Camera:
    """`mount` is its latest known pose in the body, which a gimbal command or another client may change."""

    def __init__(self, drone: Drone, spec: CameraSpec, colour_encoding: str) -> None:
        self.drone, self.spec = drone, spec
        self.token = drone.new_frame(spec.name, "camera")
        self.frame = f"{drone.name}/{self.token}"
        self.mount, self.mount_is_known = spec.mount, spec.mount_is_known
        self.channels = [Channel(self, capture, colour_encoding) for capture in spec.captures]
        self.edge_stamp_ns = 0
        if self.channels:
            drone.mounts.append(Edge(f"{self.frame}_link", self.frame, frames.OPTICAL_IN_LINK))

    def edges(self, stamp_ns: int) -> list[Edge]:
        """Its moving edge, unless that has been sent for this time or a later one."""
        if stamp_ns <= self.edge_stamp_ns or not self.channels or not self.mount_is_known:
            return []
        self.edge_stamp_ns = stamp_ns
        return [Edge(self.drone.name, f"{self.frame}_link", self.mount)]
