"""CARLA-Air's wide-angle cameras: six pinhole images on a cube, resampled through a lens model."""

import math
from typing import NamedTuple

import numpy as np

from ..pose import Array
from ..scene.camera import MAX_SIDE_PX, View
from . import cameras, carla_types
from .sensor import Capture, Payload

# The forward and right axes of each face: front, back, right, left, top, bottom.
_FORWARD = np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)], float)
_RIGHT = np.array([(0, 1, 0), (0, -1, 0), (-1, 0, 0), (1, 0, 0), (0, 1, 0), (0, -1, 0)], float)
_FACE_AXES = np.stack([_FORWARD, _RIGHT, np.cross(_FORWARD, _RIGHT)], axis=2)
_NEWTON_STEPS = 32
_FOCAL_WITHOUT_FOV_PX = 640.0  # the server keeps its constructor's value when `fov` is 0


class _Lens(NamedTuple):
    """A radial lens model: the angle from the axis against the distance from the centre, in focal lengths."""

    model: str
    coefficients: tuple[float, ...]

    def radius(self, angle: Array | float) -> Array:
        match self.model:
            case "stereographic":
                return 2 * np.tan(angle / 2)
            case "equidistant":
                return np.asarray(angle)
            case "equisolid":
                return 2 * np.sin(angle / 2)
            case "orthographic":
                return np.sin(angle)
            case "kannala-brandt":
                return angle * np.polyval((*self.coefficients[::-1], 1), np.square(angle))
        return np.tan(angle)  # the server takes any unknown name for "perspective"

    def angle(self, radius: Array) -> Array:
        match self.model:
            case "stereographic":
                return 2 * np.arctan(radius / 2)
            case "equidistant":
                return radius
            case "equisolid":
                return 2 * np.arcsin(radius / 2)
            case "orthographic":
                return np.arcsin(radius)
            case "kannala-brandt":
                slope = np.array((*self.coefficients[::-1], 1)) * (9, 7, 5, 3, 1)
                angle = radius
                for _ in range(_NEWTON_STEPS):
                    angle = angle - (self.radius(angle) - radius) / np.polyval(slope, angle**2)
                return angle
        return np.arctan(radius)


def _sample(image: Array, x: Array, y: Array, is_linear: bool) -> Array:
    """Read an image as a GPU reads a texture: the centre of a texel is at +0.5, and the edges repeat."""
    height, width, _ = image.shape

    def texels(column: Array, row: Array) -> Array:
        return image[row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int)]

    if not is_linear:
        return texels(x, y)
    (left, across), (top, down) = np.divmod(x - 0.5, 1), np.divmod(y - 0.5, 1)
    across, down = across[:, None], down[:, None]
    upper = texels(left, top) * (1 - across) + texels(left + 1, top) * across
    lower = texels(left, top + 1) * (1 - across) + texels(left + 1, top + 1) * across
    return np.rint(upper * (1 - down) + lower * down)


class WideAngleLens(cameras.Camera):
    """Turns a pinhole camera into a wide-angle camera. The pinhole's `render` draws each face of the cube.

    `fov` is vertical. The pixel (width // 2, height // 2) looks along the axis.
    """

    is_filtered = True  # the server interpolates each byte, even those of an encoded depth

    def set_up(self) -> None:
        self.require("image_size_x", 1, MAX_SIDE_PX)
        self.require("image_size_y", 1, MAX_SIDE_PX)
        self.require("fov", 0, 360)
        values = self.values
        self._width, self._height = values["image_size_x"], values["image_size_y"]
        self._fov_rad = math.radians(values["fov"] or 90)
        lens = _Lens(values["camera_model"].lower(), tuple(values[f"k{n}"] for n in range(4)))
        with np.errstate(all="ignore"):  # a pixel that a lens gives no direction is NaN, and stays black
            of_fov = self._height / 2 / lens.radius(self._fov_rad / 2)
            focal_px = values["focal_length"] or (float(of_fov) if values["fov"] else _FOCAL_WITHOUT_FOV_PX)
            rays, off_axis = (
                self._panorama_rays() if values["equirectangular"] else self._rays(lens, focal_px)
            )
            self._lookups = self._look_up_faces(rays)
            self._brightness = self._mask(off_axis) if values["fov_mask"] else None
            is_rectified = values["perspective"] and not values["equirectangular"]
            self._rectification = self._rectify(lens, focal_px) if is_rectified else None

    def on_weather(self, weather: tuple[float, ...]) -> None:
        """The server puts rain and dust on the lens of its pinhole colour camera only."""

    def _from_centre_px(self) -> tuple[Array, Array]:
        rows, columns = np.indices((self._height, self._width)).reshape(2, -1)
        return columns - self._width // 2, rows - self._height // 2

    def _rays(self, lens: _Lens, focal_px: float) -> tuple[Array, Array]:
        """Each pixel's direction, and its angle from the axis."""
        right, down = np.array(self._from_centre_px()) / focal_px
        off_axis, around = lens.angle(np.hypot(right, down)), np.arctan2(down, right)
        sideways = np.sin(off_axis)
        rays = np.stack([np.cos(off_axis), sideways * np.cos(around), -sideways * np.sin(around)], axis=1)
        return rays, off_axis

    def _panorama_rays(self) -> tuple[Array, Array]:
        """Without a `longitude_offset`, the middle of the panorama looks to the right."""
        rows, columns = np.indices((self._height, self._width)).reshape(2, -1)
        longitude = math.tau * (columns / self._width - 0.5) + math.radians(self.values["longitude_offset"])
        below = math.pi * (rows / self._height - 0.5)
        level = np.cos(below)
        rays = np.stack([-level * np.sin(longitude), level * np.cos(longitude), -np.sin(below)], axis=1)
        return rays, np.arccos(rays[:, 0].clip(-1, 1))

    def _rendered_faces(self) -> list[int]:
        """The server chooses them by `fov` alone, even for a panorama or with a `focal_length`."""
        vertical = self._fov_rad * (1 if self.values["fov_mask"] else math.sqrt(2))
        horizontal = vertical * self._width / self._height
        sides, poles = horizontal > math.pi / 2, vertical > math.pi / 2
        is_rendered = (True, max(horizontal, vertical) > math.pi, sides, sides, poles, poles)
        return np.flatnonzero(is_rendered).tolist()

    def _look_up_faces(self, rays: Array) -> dict[int, tuple[Array, Array, Array]]:
        """For each face that is seen: the pixels that show it, and their x and y in it, from 0 to 1."""
        faces = np.where(np.isfinite(rays).all(axis=1), (rays @ _FORWARD.T).argmax(axis=1), -1)
        lookups = {}
        for face in self._rendered_faces():
            if len(pixels := np.flatnonzero(faces == face)):
                ahead, right, up = (rays[pixels] @ _FACE_AXES[face]).T
                lookups[face] = pixels, (1 + right / ahead) / 2, (1 - up / ahead) / 2
        return lookups

    def _mask(self, off_axis: Array) -> Array:
        """The server compares `fov_fade_size` with radians, and does not convert it from degrees."""
        fade_rad = self.values["fov_fade_size"]
        share = np.nan_to_num((2 * off_axis - self._fov_rad + fade_rad) / fade_rad).clip(0, 1)
        return (1 - share**2 * (3 - 2 * share))[:, None]

    def _rectify(self, lens: _Lens, focal_px: float) -> tuple[Array, Array, Array]:
        """The pixels of a pinhole image that the lens's image covers, and their x and y in that image."""
        right, down = np.array(self._from_centre_px()) * math.tan(self._fov_rad / 2) / (self._height / 2)
        radius = np.hypot(right, down)
        scale = focal_px * lens.radius(np.arctan(radius)) / radius  # 0 / 0 in the centre, as in the server
        x, y = self._width // 2 + scale * right, self._height // 2 + scale * down
        pixels = np.flatnonzero((x >= 0) & (x <= self._width) & (y >= 0) & (y <= self._height))
        return pixels, x[pixels], y[pixels]

    def measure(self, capture: Capture) -> list[Payload]:
        side = max(self._width, self._height)
        bgra = np.zeros((self._height * self._width, 4), np.uint8)
        for face, (pixels, x, y) in self._lookups.items():
            pose = capture.pose.copy()
            pose[:3, :3] = pose[:3, :3] @ _FACE_AXES[face]
            image = self.render(View(capture.scene, pose, side, side, 90.0), capture._replace(pose=pose))
            image = image.view(np.uint8).reshape(side, side, 4)
            bgra[pixels] = _sample(image, x * side, y * side, self.is_filtered)
        if self._brightness is not None:
            bgra[:, :3] = np.rint(bgra[:, :3] * self._brightness)
        if self._rectification is not None:
            pixels, x, y = self._rectification
            distorted, bgra = bgra.reshape(self._height, self._width, 4), np.zeros_like(bgra)
            bgra[pixels] = _sample(distorted, x, y, self.is_filtered)
        # The header has the field of view in radians here, but in degrees for a pinhole camera.
        return [carla_types.image(self._width, self._height, self._fov_rad, bgra)]


class ColourCamera(WideAngleLens, cameras.ColourCamera):
    """The wide-angle colour camera."""


class DepthCamera(WideAngleLens, cameras.DepthCamera):
    """The wide-angle depth camera. Depth is along the axis of each cube face.

    That is an assumption: the server's depth material for this camera is not in CARLA-Air's source.
    """


class NormalsCamera(WideAngleLens, cameras.NormalsCamera):
    """The wide-angle normals camera. Each cube face gives the normals in its own axes."""


class SemanticCamera(WideAngleLens, cameras.SemanticCamera):
    """The wide-angle semantic segmentation camera."""

    is_filtered = False


class InstanceCamera(WideAngleLens, cameras.InstanceCamera):
    """The wide-angle instance segmentation camera."""

    is_filtered = False
