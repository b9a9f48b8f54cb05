"""One of AirSim's cameras: its frames, and a topic for each image type that it is set to capture."""

from carla_air_ros import frames
from carla_air_ros.aerial.sensors.camera_parent import CameraParent
from carla_air_ros.aerial.sensors.field_of_view import FieldOfView
from carla_air_ros.aerial.sensors.image_stream import ImageStream
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose, Quaternion
from carla_air_ros.messages.tf import Transform
from carla_air_ros.rig.cameras import ANGLE_KEYS, CameraSpec


class Camera:
    """One camera with its image streams and its gimbal. `mount` is its latest known pose on its parent."""

    def __init__(
        self, parent: CameraParent, spec: CameraSpec, fov: FieldOfView, colour_encoding: str
    ) -> None:
        self.parent, self.spec, self.fov = parent, spec, fov
        self.token = parent.sensor_frames.new_name(spec.name, "camera")
        self.frame = f"{parent.name}/{self.token}"
        self.mount, self._held_rad = spec.mount, spec.held_rad
        self._confirmed = spec.mount, spec.held_rad  # the same, as AirSim last accepted them
        self.streams = [
            ImageStream(parent.group, self.token, self.frame, spec, capture, colour_encoding)
            for capture in spec.captures
        ]
        self._described_deg: float | None = None
        self.transform_stamp_ns = 0
        if self.streams:
            optical = Transform(f"{self.frame}_link", self.frame, frames.OPTICAL_IN_LINK)
            parent.sensor_frames.static_transforms.append(optical)

    @property
    def is_ready(self) -> bool:
        """Whether its field of view is known. Nothing is published before that."""
        return self._described_deg is not None

    def update_fov(self) -> None:
        self.fov.take_answer()
        if (degrees := self.fov.degrees) is not None and degrees != self._described_deg:
            self._described_deg = degrees
            for stream in self.streams:
                stream.set_fov(degrees)

    def stabilized(self, parent_in_map: Pose, held_rad: dict[str, float]) -> Quaternion:
        """Its orientation in `map` while its gimbal holds these angles. The others follow the parent."""
        free = frames.ned_from_map_pose(frames.compose(parent_in_map, self.spec.mount), frames.ZERO)
        angles = dict(zip(ANGLE_KEYS, frames.rpy_from_quaternion(free.orientation), strict=True)) | held_rad
        held_ned = Pose(orientation=frames.quaternion_from_rpy(*angles.values()))
        return frames.map_from_ned_pose(held_ned, frames.ZERO).orientation

    def turn(self, orientation: Quaternion) -> Pose:
        """Turn it, and return the pose for `simSetCameraPose`. A stabilized camera turns in `map`."""
        pose_frd = frames.frd_from_flu_pose(Pose(self.mount.position, orientation))
        if self.spec.is_stabilized:
            self._held_rad = dict(
                zip(ANGLE_KEYS, frames.rpy_from_quaternion(pose_frd.orientation), strict=True)
            )
        else:
            self.mount = Pose(self.mount.position, orientation)
        return pose_frd

    def confirm_turn(self) -> None:
        self._confirmed = self.mount, self._held_rad

    def undo_turn(self) -> None:
        """Forget a turn that AirSim has not made."""
        self.mount, self._held_rad = self._confirmed

    def assume_gimbal_at_rest(self, tick: AirTick) -> None:
        """Without an image to measure it by, put a stabilized camera where its gimbal comes to rest."""
        if self.spec.is_stabilized:
            parent = self.parent.pose_at(tick)
            in_map = Pose(orientation=self.stabilized(parent, self._held_rad))
            self.mount = Pose(self.mount.position, frames.relative(parent, in_map).orientation)

    def transforms(self, stamp_ns: int) -> list[Transform]:
        """Its moving transform, unless that has been sent for this time or a later one."""
        if stamp_ns <= self.transform_stamp_ns or not self.streams:
            return []
        self.transform_stamp_ns = stamp_ns
        return [Transform(self.parent.frame, f"{self.frame}_link", self.mount)]
