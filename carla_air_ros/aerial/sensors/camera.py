"""One of AirSim's cameras: its frames, and a topic for each image type that it is set to capture."""

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.sensors.carrier import Carrier
from carla_air_ros.aerial.sensors.field_of_view import FieldOfView
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose, Quaternion
from carla_air_ros.messages.camera import CameraPublishers, Optics, parts_of
from carla_air_ros.messages.tf import Transform
from carla_air_ros.rig.cameras import ANGLE_KEYS, IMAGE_TYPES, CameraSpec, Capture
from carla_air_ros.ros.fields import Stamp
from carla_air_ros.ros.publisher import reliable_qos

# Depth is sent at half precision, whose largest number stands for the sky.
SKY_M = 65000.0
_METRES = ("DepthPlanar", "DepthPerspective")
_FLOATS = (*_METRES, "DepthVis", "DisparityNormalized")


class Channel:
    """One image type of one camera."""

    def __init__(self, camera: "Camera", capture: Capture, colour_encoding: str) -> None:
        self.camera, self._kind = camera, IMAGE_TYPES[capture.image_type]
        self._optics = Optics(capture.width, capture.height, 90.0, camera.spec.baseline_m)  # until `zoom`
        is_float = self._kind in _FLOATS
        self.request = {
            "camera_name": camera.spec.name,
            "image_type": capture.image_type,
            "pixels_as_float": is_float,
            "compress": False,
        }
        compression = "jpeg" if self._kind == "Scene" else "depth" if self._kind in _METRES else "png"
        self.publishers = CameraPublishers(
            camera.carrier.group,
            f"{camera.token}/{self._kind}",
            camera.frame,
            self._optics,
            "32FC1" if is_float else colour_encoding,
            None if is_float and self._kind not in _METRES else compression,
            reliable_qos(1),
        )
        self._depth_per_range: np.ndarray | None = None

    def zoom(self, fov_deg: float) -> None:
        self._optics = optics = self._optics._replace(fov_deg=fov_deg)
        self.publishers.describe(optics)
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
            self.publishers.image.dropped += 1  # AirSim sends an empty image now and then
            return
        if is_float:
            self.publishers.publish(stamp, lambda canvas: self._write_floats(pixels, canvas.view("<f4")))
        else:
            self.publishers.publish(stamp, lambda canvas: np.copyto(canvas, pixels))

    def _write_floats(self, sent: np.ndarray, values: np.ndarray) -> None:
        for part in parts_of(len(values)):
            values[part] = sent[part]
            if self._kind in _METRES:
                np.copyto(values[part], np.float32(np.inf), where=values[part] >= SKY_M)
            if self._depth_per_range is not None:
                values[part] *= self._depth_per_range[part]


class Camera:
    """A camera and its channels. `mount` is its latest known pose on its carrier."""

    def __init__(self, context: AerialContext, carrier: Carrier, spec: CameraSpec) -> None:
        self.carrier, self.spec = carrier, spec
        self.token = carrier.new_frame(spec.name)
        self.frame = f"{carrier.name}/{self.token}"
        self.mount, self._held_rad = spec.mount, spec.held_rad
        encoding = "rgb8" if context.parameters.is_vulkan else "bgr8"
        self.channels = [Channel(self, capture, encoding) for capture in spec.captures]
        self.fov = FieldOfView(context, spec, carrier.address)
        self._described_deg: float | None = None
        self.transform_stamp_ns = 0
        if self.channels:
            carrier.mounts.append(Transform(f"{self.frame}_link", self.frame, frames.OPTICAL_IN_LINK))

    @property
    def is_ready(self) -> bool:
        """Nothing is published before the field of view is known."""
        return self._described_deg is not None

    def follow_fov(self) -> None:
        self.fov.take_answer()
        if (degrees := self.fov.degrees) is not None and degrees != self._described_deg:
            self._described_deg = degrees
            for channel in self.channels:
                channel.zoom(degrees)

    def stabilized(self, carrier_in_map: Pose, held_rad: dict[str, float]) -> Quaternion:
        """Its orientation in `map` while its gimbal holds these angles. The others follow the carrier."""
        free = frames.ned_from_map_pose(frames.compose(carrier_in_map, self.spec.mount), frames.ZERO)
        angles = dict(zip(ANGLE_KEYS, frames.rpy_from_quaternion(free.orientation), strict=True)) | held_rad
        held_ned = Pose(orientation=frames.quaternion_from_rpy(*angles.values()))
        return frames.map_from_ned_pose(held_ned, frames.ZERO).orientation

    def turn(self, orientation: Quaternion) -> Pose:
        """Gives the pose for `simSetCameraPose`. A stabilized camera turns in `map`, not on its carrier."""
        pose_frd = frames.frd_from_flu_pose(Pose(self.mount.position, orientation))
        if self.spec.is_stabilized:
            self._held_rad = dict(
                zip(ANGLE_KEYS, frames.rpy_from_quaternion(pose_frd.orientation), strict=True)
            )
        else:
            self.mount = Pose(self.mount.position, orientation)
        return pose_frd

    def settle(self, tick: AirTick) -> None:
        """Without an image to measure it by, put a stabilized camera where its gimbal comes to rest."""
        if self.spec.is_stabilized:
            carrier = self.carrier.pose_at(tick)
            in_map = Pose(orientation=self.stabilized(carrier, self._held_rad))
            self.mount = Pose(self.mount.position, frames.relative(carrier, in_map).orientation)

    def transforms(self, stamp_ns: int) -> list[Transform]:
        """Its moving edge, unless that has been sent for this time or a later one."""
        if stamp_ns <= self.transform_stamp_ns or not self.channels:
            return []
        self.transform_stamp_ns = stamp_ns
        return [Transform(self.carrier.frame, f"{self.frame}_link", self.mount)]
