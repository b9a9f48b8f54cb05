"""Images of a scene through a pinhole, for both simulators' cameras."""

import copy
import math
from functools import cached_property, lru_cache

import numpy as np

from ..pose import Array, clamp
from . import fog_rain, kernels
from .level import Level
from .mesh import Mesh
from .state import SceneState

MAX_SIDE_PX = 8192
_OPAQUE = np.uint32(0xFF000000)
_LAMPS = np.array([0xFFFF3020, 0xFFFFC820, 0xFF30F060], np.uint32)
_NO_DEPTH = np.empty(0, np.float32)


def pack(rgb: Array) -> Array:
    """Colours as 32-bit words, which lie in memory as B, G, R, A."""
    channels = np.clip(rgb, 0, 255).astype(np.uint32)
    return _OPAQUE | channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]


class _Daylight:
    """The sunlight, the sky colours and the haze of one weather."""

    def __init__(self, weather: tuple[float, ...]) -> None:
        clouds, rain = clamp(weather[0] / 100, 0, 1), clamp(weather[1] / 100, 0, 1)
        azimuth, altitude = math.radians(weather[4]), math.radians(weather[5])
        level, height = math.cos(altitude), math.sin(altitude)
        self.sun = np.array([level * math.cos(azimuth), level * math.sin(azimuth), height])
        day = clamp(0.62 + 0.7 * height, 0.14, 1) * (1 - 0.25 * clouds) * (1 - 0.2 * rain)
        dusk = clamp(1 - 3 * abs(height), 0, 1)
        self.rain, self.wetness = rain, clamp(max(weather[2], weather[9]) / 100, 0, 1)
        # The clear presets have a fog density of 2, which is drawn as none.
        self.haze_per_m = 0.0006 * clamp(weather[6] - 2, 0, 100) + 0.002 * rain
        self.fog_start_m = max(weather[7], 0.0)
        self.ambient = day * (0.66 + 0.06 * clouds) * np.array([0.96, 0.98, 1.04])
        self.direct = (
            (height > 0) * day * 0.46 * (1 - 0.85 * clouds) * np.array([1.04, 1 - dusk / 4, 0.9 - dusk / 2])
        )
        overcast = max(clouds, clamp(weather[6] / 100, 0, 1))
        clear = np.array([(206 + 49 * dusk, 226 - 40 * dusk, 244 - 100 * dusk), (84, 142, 222)])
        self.horizon, self.zenith = day * (clear + overcast * (np.array([176, 180, 186]) - clear))

    def shade(self, mesh: Mesh) -> Array:
        # Some light from a fixed side keeps the walls that the sun misses apart.
        sunlit, bounce = np.maximum(mesh.normals @ self.sun, 0), 1 + mesh.normals @ (0.06, -0.03, 0.04)
        light = self.ambient * bounce[:, None] + self.direct * sunlit[:, None]
        return pack(mesh.colours * light * (1 - 0.15 * self.wetness * np.maximum(mesh.normals[:, 2:], 0)))


@lru_cache(maxsize=2)
def _lit(level: Level, weather: tuple[float, ...]) -> tuple[_Daylight, Array]:
    daylight = _Daylight(weather)
    return daylight, daylight.shade(level.mesh)


def _colours(scene: SceneState) -> Array:
    if "colours" not in scene.memo:
        daylight, still = _lit(scene.level, scene.weather)
        colours = np.concatenate([still, daylight.shade(scene.moving)])
        for light, state in enumerate(scene.lights):
            if state < 3:
                colours[3 * light + state] = _LAMPS[state]
        scene.memo["colours"] = colours
    return scene.memo["colours"]


class View:
    """What one pinhole camera sees of one scene. Pixel (u, v) looks through (u + 0.5, v + 0.5)."""

    def __init__(self, scene: SceneState, pose: Array, width: int, height: int, fov_deg: float) -> None:
        self.pose, self.width, self.height = pose, width, height
        self.focal = width / (2 * math.tan(math.radians(fov_deg) / 2))
        self._scene = scene
        key = (pose.tobytes(), width, height, fov_deg)
        if key not in scene.memo:
            still, moving = (
                kernels.project(mesh.corners, mesh.normals, pose, width, height, self.focal)
                for mesh in (scene.level.mesh, scene.moving)
            )
            moving[0][:] += len(scene.level.mesh)
            polygons = [np.concatenate(pair) for pair in zip(moving, still, strict=True)]
            near_first = np.argsort(-polygons[2][:, 8])
            scene.memo[key] = [field.take(near_first, axis=0) for field in polygons]
        self._faces, self._outlines, self._planes = scene.memo[key]

    def showing(self, is_shown: Array) -> "View":
        """The same view without some faces. `is_shown` has a row for each."""
        view, kept = copy.copy(self), is_shown[self._faces]
        if not kept.all():
            view._faces, view._outlines = self._faces[kept], self._outlines[kept]
            view._planes = self._planes[kept]
            vars(view).pop("_geometry", None)
        return view

    def _fill(self, values: Array, sky: Array, channels: int, near: Array = _NO_DEPTH) -> Array:
        out = np.empty(self.height * self.width * channels, np.uint8)
        kernels.fill(self._outlines, self._planes, values, sky, self.width, out, near)
        return out.reshape(self.height, self.width, channels)

    def paint(self, rgb: Array, channels: int) -> Array:
        """A BGR or BGRA picture, from a colour for each face and a last one for the sky."""
        return self._fill(pack(rgb[self._faces]), np.full(self.height, pack(rgb[-1])), channels)

    def picture(self, channels: int) -> Array:
        """The lit scene, BGR or BGRA."""
        daylight, _ = _lit(self._scene.level, self._scene.weather)
        up = (self.height / 2 - np.arange(self.height)) / self.focal
        rise = np.clip((self.pose[2, 0] + self.pose[2, 2] * up) / np.hypot(1, up) * 1.7, 0, 1) ** 0.7
        sky = pack(daylight.horizon + rise[:, None] * (daylight.zenith - daylight.horizon))
        near = np.empty(self.height * self.width, np.float32) if daylight.haze_per_m else _NO_DEPTH
        picture = self._fill(_colours(self._scene)[self._faces], sky, channels, near)
        if daylight.haze_per_m:
            bgr = daylight.horizon[::-1].astype(np.float32)
            fog_rain.fog(picture.reshape(-1, channels), near, bgr, daylight.haze_per_m, daylight.fog_start_m)
            fog_rain.rain(picture, bgr, daylight.rain, self._scene.tick_id)
        return picture

    @cached_property
    def _geometry(self) -> tuple[Array, Array]:
        near = np.empty(self.height * self.width, np.float32)
        sky = np.full(self.height, 0xFFFFFFFF, np.uint32)
        faces = self._fill(self._faces.astype(np.uint32), sky, 4, near).view(np.int32)[..., 0]
        return faces, near.reshape(self.height, self.width)

    def depth(self, sky_m: float) -> Array:
        """Metres along the optical axis, at most `sky_m`."""
        return 1 / np.maximum(self._geometry[1], np.float32(1 / sky_m))

    def slopes(self) -> tuple[Array, Array]:
        """Metres right for each column and up for each row, for each metre of depth."""
        right = (np.arange(self.width, dtype=np.float32) + 0.5 - self.width / 2) / self.focal
        up = (self.height / 2 - 0.5 - np.arange(self.height, dtype=np.float32)) / self.focal
        return right[None, :], up[:, None]

    def flow_px(self, previous_pose: Array, with_bodies: bool = True) -> Array:
        """How far right and down each pixel's point has moved in the picture since the tick before."""
        right, up = self.slopes()
        depth = self.depth(1e5)
        points = np.stack([depth, depth * right, depth * up, np.ones_like(depth)], axis=-1)
        back = np.linalg.inv(previous_pose)
        before = points @ (back @ self.pose).T
        numbers = self._scene.body_numbers[self._geometry[0]]
        for number in np.unique(numbers[numbers >= 0]) if with_bodies else ():
            body, own = self._scene.bodies[number], numbers == number
            before[own] = points[own] @ (back @ body.previous_pose @ np.linalg.inv(body.pose) @ self.pose).T
        ahead = np.maximum(before[..., 0], 1e-3)
        return self.focal * np.stack([right - before[..., 1] / ahead, before[..., 2] / ahead - up], axis=-1)
