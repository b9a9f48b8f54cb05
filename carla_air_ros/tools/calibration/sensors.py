"""The calibration of a camera and of an IMU, as plain data."""

import math
from dataclasses import dataclass
from typing import Any

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.tools.calibration.imu_noise import ImuNoise

_MOST_STEREO_ANGLE_RAD = math.radians(10)
_SAME_PLACE_M = 1e-3
_FORWARD = (0.0, 0.0, 1.0)  # in an optical frame


class UnusableCamera(ConfigError):
    """A camera that no fixed calibration describes."""


@dataclass(frozen=True)
class ImuCalibration:
    """One IMU. `noise` is what the simulator adds, which may be nothing."""

    name: str
    topic: str
    frame: str
    rate_hz: float
    noise: ImuNoise
    gravity_m_s2: float


@dataclass(frozen=True)
class CameraCalibration:
    """One camera. As in Kalibr and OpenCV, the centre of the first pixel is at (0, 0)."""

    name: str
    topic: str
    optical_in_imu: Pose
    size_px: tuple[int, int]
    intrinsics_px: tuple[float, float, float, float]  # both focal lengths, and the principal point
    distortion_model: str = "radtan"  # or "equidistant", for a fisheye
    distortion_coefficients: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    baseline_m: float = 0.0  # from the left camera, if this is the right one of a declared pair

    @property
    def half_fov_rad(self) -> float:
        """Half of the horizontal field of view, roughly."""
        radius = self.size_px[0] / 2 / self.intrinsics_px[0]
        return radius if self.distortion_model == "equidistant" else math.atan(radius)

    def overlaps(self, other: "CameraCalibration") -> bool:
        """Whether both cameras see some of the same distant things."""
        forward = frames.rotate(self.pose_of(other).orientation, _FORWARD)
        return math.acos(min(max(forward[2], -1.0), 1.0)) < self.half_fov_rad + other.half_fov_rad

    def pose_of(self, other: "CameraCalibration") -> Pose:
        """The other camera's optical frame in this one's."""
        return frames.relative(self.optical_in_imu, other.optical_in_imu)

    def is_stereo_with(self, other: "CameraCalibration") -> bool:
        """Whether the two images are so alike that optical flow finds a point of one in the other."""
        return (
            self.size_px == other.size_px
            and math.isclose(self.intrinsics_px[0], other.intrinsics_px[0], rel_tol=0.05)
            and frames.angle_between(self.optical_in_imu.orientation, other.optical_in_imu.orientation)
            < _MOST_STEREO_ANGLE_RAD
            and math.hypot(*self.pose_of(other).position) > _SAME_PLACE_M
        )


def from_camera_info(
    name: str, topic: str, optical_in_imu: Pose, info: Any, is_wide_angle: bool
) -> CameraCalibration:
    """The calibration of a camera with this `CameraInfo` of the bridge."""
    fx, _, cx, _, fy, cy, *_ = map(float, info.k)
    if not fx:
        raise UnusableCamera(
            f"{name} has a wide-angle lens that no model of ROS or Kalibr describes; the bridge's log says "
            "why. Use the camera_model kannala-brandt or equidistant."
        )
    # A pinhole's camera_info counts from the image's corner, and a wide-angle one's from a pixel's centre.
    corner_px = 0.0 if is_wide_angle else 0.5
    return CameraCalibration(
        name,
        topic,
        optical_in_imu,
        (info.width, info.height),
        (fx, fy, cx - corner_px, cy - corner_px),
        "equidistant" if info.distortion_model == "equidistant" else "radtan",
        tuple(info.d[:4]),
        baseline_m=-float(info.p[3]) / fx,
    )


def default_cameras(cameras: list[CameraCalibration]) -> list[CameraCalibration]:
    """The first stereo pair that the rig declares, the left camera first. Without one, the first camera."""
    for right in (camera for camera in cameras if camera.baseline_m):
        for left in cameras:
            offset_m = math.dist(left.pose_of(right).position, (right.baseline_m, 0.0, 0.0))
            if offset_m < _SAME_PLACE_M and left.is_stereo_with(right):
                return [left, right]
    return cameras[:1]
