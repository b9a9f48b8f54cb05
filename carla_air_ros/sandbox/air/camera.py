"""An AirSim camera: its settings, and the changes that calls make to it."""

from typing import NamedTuple

import numpy as np

from ..pose import Array, angles_deg, clamp, make_pose
from .json_section import JsonSection

ANGLES = ("Pitch", "Yaw", "Roll")
_LENS_FOV_DEG = 89.903625  # of the 11.9 mm lens that every camera starts with
_VIEWPORT = -1  # the image type whose field of view is copied over those of all others
_MAX_SIDE_PX = 16384


class Lens(NamedTuple):
    """The size in pixels and the field of view of one of a camera's image types."""

    width: int
    height: int
    fov_deg: float


class Camera:
    """A pinhole camera on a gimbal. `mount` is its pose relative to its vehicle, or else to the world."""

    def __init__(self, mount: Array, section: JsonSection) -> None:
        self.mount = mount
        self.not_simulated: list[str] = []  # keys of its settings
        captures = {
            int(item.number("ImageType", 0)): item for item in section.section("CaptureSettings").items()
        }
        self._sizes = {kind: _size(captures.get(kind, JsonSection())) for kind in range(10)}
        self.fov_deg = captures.get(_VIEWPORT, JsonSection()).number("FOV_Degrees", _LENS_FOV_DEG, 0.1, 179)
        for item in captures.values():
            item.check("FOV_Degrees")
        modes = {
            item.choice("ProjectionMode", "Perspective", "Orthographic", any_case=True)
            for item in captures.values()
        }
        if "Orthographic" in modes:
            self.not_simulated.append("ProjectionMode")
        if any(item.flag("Enabled", False) for item in section.section("NoiseSettings").items()):
            self.not_simulated.append("NoiseSettings")
        gimbal = section.section("Gimbal")
        self.stabilization = clamp(gimbal.number("Stabilization", 0), 0, 1)
        self.held_deg = [gimbal.number(key, 0) if key in gimbal else None for key in ANGLES]  # in the world
        self._stabilized_tick_id = 0

    def lens(self, image_type: int) -> Lens:
        return Lens(*self._sizes.get(image_type, self._sizes[0]), self.fov_deg)

    def move(self, mount: Array) -> None:
        """Set the mount. A stabilized camera takes the angles as world angles, and holds all three."""
        if self.stabilization:
            self.held_deg = list(angles_deg(mount))
            mount = np.column_stack([self.mount[:, :3], mount[:, 3]])
        self.mount = mount

    def pose_on(self, carrier: Array, tick_id: int) -> Array:
        """The camera's pose in the world. Each tick, the gimbal removes a share of its angle error."""
        pose = carrier @ self.mount
        if self.stabilization:
            left = (1 - self.stabilization) ** max(tick_id - self._stabilized_tick_id, 0)
            angles = [
                angle if held is None else held + (angle - held) * left
                for angle, held in zip(angles_deg(pose), self.held_deg, strict=True)
            ]
            pose = make_pose(pose[:3, 3], *angles)
            self.mount, self._stabilized_tick_id = np.linalg.inv(carrier) @ pose, tick_id
        return pose


def _size(capture: JsonSection) -> tuple[int, int]:
    return (
        int(capture.number("Width", 256, 1, _MAX_SIDE_PX)),
        int(capture.number("Height", 144, 1, _MAX_SIDE_PX)),
    )
