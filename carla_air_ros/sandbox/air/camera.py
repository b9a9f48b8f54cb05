"""One of AirSim's cameras, as its settings make it and as calls change it."""

from typing import NamedTuple

import numpy as np

from ..pose import Array, angles_deg, clamp, make_pose
from .fields import Fields

ANGLES = ("Pitch", "Yaw", "Roll")
_LENS_FOV_DEG = 89.903625  # of the 11.9 mm lens that every camera starts with
_VIEWPORT = -1  # the image type whose field of view is copied over those of all others
_MAX_SIDE_PX = 16384


class Lens(NamedTuple):
    width: int
    height: int
    fov_deg: float


class Camera:
    """A pinhole camera on a gimbal. `mount` is its pose on what carries it."""

    def __init__(self, mount: Array, fields: Fields) -> None:
        self.mount = mount
        self.not_simulated: list[str] = []  # keys of its settings
        captures = {int(item.number("ImageType", 0)): item for item in fields.part("CaptureSettings").items()}
        self._sizes = {kind: _size(captures.get(kind, Fields())) for kind in range(10)}
        self.fov_deg = captures.get(_VIEWPORT, Fields()).number("FOV_Degrees", _LENS_FOV_DEG, 0.1, 179)
        for item in captures.values():
            item.check("FOV_Degrees")
        modes = {
            item.choice("ProjectionMode", "Perspective", "Orthographic", any_case=True)
            for item in captures.values()
        }
        if "Orthographic" in modes:
            self.not_simulated.append("ProjectionMode")
        if any(item.flag("Enabled", False) for item in fields.part("NoiseSettings").items()):
            self.not_simulated.append("NoiseSettings")
        gimbal = fields.part("Gimbal")
        self.stabilization = clamp(gimbal.number("Stabilization", 0), 0, 1)
        self.held_deg = [gimbal.number(key, 0) if key in gimbal else None for key in ANGLES]  # in the world
        self._steadied_frame = 0

    def lens(self, image_type: int) -> Lens:
        return Lens(*self._sizes.get(image_type, self._sizes[0]), self.fov_deg)

    def move(self, mount: Array) -> None:
        """A stabilized camera takes the angles as the world's, and holds all three from then on."""
        if self.stabilization:
            self.held_deg = list(angles_deg(mount))
            mount = np.column_stack([self.mount[:, :3], mount[:, 3]])
        self.mount = mount

    def pose_on(self, carrier: Array, frame_number: int) -> Array:
        """In the world. Each frame, the gimbal removes its share of the error in the angles it holds."""
        pose = carrier @ self.mount
        if self.stabilization:
            left = (1 - self.stabilization) ** max(frame_number - self._steadied_frame, 0)
            angles = [
                angle if held is None else held + (angle - held) * left
                for angle, held in zip(angles_deg(pose), self.held_deg, strict=True)
            ]
            pose = make_pose(pose[:3, 3], *angles)
            self.mount, self._steadied_frame = np.linalg.inv(carrier) @ pose, frame_number
        return pose


def _size(capture: Fields) -> tuple[int, int]:
    return (
        int(capture.number("Width", 256, 1, _MAX_SIDE_PX)),
        int(capture.number("Height", 144, 1, _MAX_SIDE_PX)),
    )
