"""CARLA-Air's wide-angle (fisheye) cameras, and the ROS calibration of their lens models."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros.ground.sensors import camera
from carla_air_ros.messages.camera import camera_info_fields
from carla_air_ros.ros.endpoints import EndpointGroup

MAX_FIT_ERROR_PX = 0.5
_MIN_FOCAL_PX = 1e-3
_ODD_POWERS = np.array([3, 5, 7, 9])  # of the Kannala-Brandt polynomial, which ROS calls `equidistant`


class _Projection(NamedTuple):
    """A radial lens model that is not a Kannala-Brandt polynomial. Radii are in focal lengths."""

    radius: Callable[[Any], Any]  # of an angle from the optical axis
    angle: Callable[[float], float]  # of a radius, limited to the lens's image circle


_FITTED = {
    "stereographic": _Projection(lambda a: 2 * np.tan(a / 2), lambda r: 2 * math.atan(r / 2)),
    "equisolid": _Projection(lambda a: 2 * np.sin(a / 2), lambda r: 2 * math.asin(min(r / 2, 1))),
    "orthographic": _Projection(np.sin, lambda r: math.asin(min(r, 1))),
}


class NoRosModel(Exception):
    """No distortion model of ROS describes a camera's image. The text says why."""


class WideAngleOptics(NamedTuple):
    """A wide-angle camera's size and its calibration fields, which are empty if it is uncalibrated."""

    width: int
    height: int
    fields: dict[str, Any]

    def calibration(self) -> dict[str, Any]:
        return self.fields


def _focal_px(height: int, radius_at_edge: float) -> float:
    """The focal length that puts a radius, given in focal lengths, on the image's top edge."""
    focal_px = height / 2 / radius_at_edge if radius_at_edge else 0.0
    if not focal_px > _MIN_FOCAL_PX:
        raise NoRosModel("its lens model cannot have this fov")
    return focal_px


def _fit(projection: _Projection, focal_px: float, max_angle_rad: float) -> list[float]:
    """The Kannala-Brandt coefficients that best match a projection, up to an angle from the axis."""
    # Chebyshev nodes make a least-squares fit nearly minimise the largest error.
    angles = max_angle_rad * np.cos(np.linspace(0, math.pi / 2, 200))
    terms, wanted = angles[:, None] ** _ODD_POWERS, projection.radius(angles) - angles
    coefficients = np.linalg.lstsq(terms, wanted, rcond=None)[0]
    if (error_px := focal_px * np.abs(terms @ coefficients - wanted).max()) > MAX_FIT_ERROR_PX:
        raise NoRosModel(
            f"the best fit of ROS's fisheye model is wrong by {error_px:.1f} pixels; "
            "reduce fov, set fov_mask, or use the camera_model kannala-brandt"
        )
    return coefficients.tolist()


def calibrate(attributes: Mapping[str, str], baseline_m: float = 0.0) -> dict[str, Any]:
    """The calibration fields of the `CameraInfo` of a camera with these attributes. Raises `NoRosModel`."""

    def is_set(flag: str) -> bool:
        return attributes[flag].lower() == "true"

    if is_set("equirectangular"):
        raise NoRosModel("ROS has no model of an equirectangular panorama")
    width, height = (int(float(attributes[f"image_size_{axis}"])) for axis in "xy")
    half_fov_rad = math.radians(float(attributes["fov"])) / 2  # vertical
    model = attributes["camera_model"].lower()
    coefficients = [float(attributes[f"k{n}"]) if model == "kannala-brandt" else 0.0 for n in range(4)]
    is_polynomial = model in ("equidistant", "kannala-brandt")
    if is_polynomial:
        radius_at_edge = half_fov_rad + float(half_fov_rad**_ODD_POWERS @ coefficients)
    elif model in _FITTED:
        radius_at_edge = float(_FITTED[model].radius(half_fov_rad))
    else:  # the server takes any other name for "perspective"
        radius_at_edge = math.tan(half_fov_rad)
    focal_px = float(attributes["focal_length"]) or _focal_px(height, radius_at_edge)
    if not focal_px > 0:
        raise NoRosModel("its focal_length is not positive")
    # The server's shader puts the axis through the centre of this pixel, which is also OpenCV's convention.
    cx, cy = width // 2, height // 2
    if is_set("perspective"):
        # A second pass undistorts the image, and reads its input half a pixel too far up and to the left.
        pinhole_px = _focal_px(height, math.tan(half_fov_rad))
        shift_px = 0.5 * pinhole_px / focal_px
        return camera_info_fields(pinhole_px, (cx + shift_px, cy + shift_px), baseline_m)
    if model in _FITTED:
        corner_rad = _FITTED[model].angle(math.hypot(cx, cy) / focal_px)
        max_angle_rad = min(corner_rad, half_fov_rad) if is_set("fov_mask") else corner_rad
        coefficients = _fit(_FITTED[model], focal_px, max_angle_rad)
    elif not is_polynomial:
        return camera_info_fields(focal_px, (cx, cy), baseline_m)
    return camera_info_fields(focal_px, (cx, cy), baseline_m, "equidistant", coefficients)


class WideAngleCamera(camera.Camera):
    """The wide-angle colour camera, and the base of the other wide-angle cameras."""

    def camera_model(self, width: int, height: int) -> WideAngleOptics:
        try:
            return WideAngleOptics(width, height, calibrate(self.entity.attributes, self.entity.baseline_m))
        except NoRosModel as cause:
            self.context.ros.log.warn(f"{self.entity.path}: camera_info is uncalibrated (K is zero): {cause}")
            return WideAngleOptics(width, height, {})


class WideAngleLosslessCamera(WideAngleCamera, camera.LosslessCamera):
    """The wide-angle instance segmentation camera and the wide-angle normals camera."""


class WideAngleSemanticCamera(WideAngleCamera, camera.SemanticCamera):
    """The wide-angle semantic segmentation camera."""


class WideAngleDepthCamera(WideAngleCamera, camera.DepthCamera):
    """The wide-angle depth camera. It publishes the server's metres, with no geometric conversion."""

    def set_up(self, group: EndpointGroup) -> None:
        super().set_up(group)
        self.context.ros.log.info(
            f"{self.entity.path}: CARLA-Air's source does not say along which direction a wide-angle camera "
            'measures depth. See "Wide-angle cameras" in docs/topics.md.'
        )

    def draw(self, raw: np.ndarray, pixels: np.ndarray) -> None:
        super().draw(raw, pixels)
        metres = pixels.view("<f4")
        metres[metres == 0] = np.nan  # a black pixel is outside the lens's view, so it is invalid (REP 117)
