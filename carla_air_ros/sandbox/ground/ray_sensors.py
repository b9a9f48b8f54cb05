"""CARLA's sensors that cast rays: both lidars, the radar and the obstacle detector."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..pose import Array, directions
from . import carla_types
from .sensor import Capture, Payload, Sensor
from .world import World, scenery_actor


@lru_cache(maxsize=16)
def _fan(
    channels: int, upper: float, lower: float, fov: float, start: float, sweep: float, count: int
) -> Array:
    azimuth = (start + sweep * np.arange(count) / max(count, 1)) % fov - fov / 2
    return directions(np.radians(azimuth)[None, :], np.radians(np.linspace(upper, lower, channels))[:, None])


class SemanticLidar(Sensor):
    """The rotating lidar whose points have the id and the class of what they hit."""

    is_rendered = True

    def set_up(self) -> None:
        self.require("channels", 1, 1024)
        self.require("points_per_second", 1, 20_000_000)
        self.require("horizontal_fov", 0.01, 360)
        self._angle_rad = np.float32(0)

    @property
    def _angle_deg(self) -> float:
        return float(self._angle_rad * (np.float32(180) / np.float32(math.pi)))

    @property
    def phase(self) -> float:
        return self._angle_deg / self.values["horizontal_fov"]

    def _sweep(self, capture: Capture) -> tuple[Array, Array, Array]:
        """This tick's part of a turn, all from one pose: rays in the sensor's frame, ranges and faces."""
        values, fov = self.values, self.values["horizontal_fov"]
        delta_s, f4 = capture.scene.delta_s, np.float32
        count = int(f4(values["points_per_second"]) * f4(min(delta_s, 1.0)) / f4(values["channels"]) + 0.5)
        sweep = float(f4(values["rotation_frequency"]) * f4(fov) * f4(delta_s))
        fan = (
            values["channels"],
            values["upper_fov"],
            values["lower_fov"],
            fov,
            self._angle_deg,
            sweep,
            count,
        )
        if count:  # a float32 in radians, so the end of a turn creeps
            self._angle_rad = f4(self._angle_deg + sweep) % f4(fov) * (f4(math.pi) / f4(180))
        rays, key = _fan(*fan), (fan, values["range"], capture.pose.tobytes())
        if key not in capture.scene.memo:
            capture.scene.memo[key] = capture.scene.cast(
                capture.pose[:3, 3], rays @ capture.pose[:3, :3].T, values["range"]
            )
        ranges, faces = capture.scene.memo[key]
        return rays, ranges, faces

    def _cloud(self, angle_rad: float, kept: Array, points: Array) -> list[Payload]:
        counts = np.count_nonzero(kept.reshape(self.values["channels"], -1), axis=1)
        return [carla_types.cloud(angle_rad, counts, points)]

    def measure(self, capture: Capture) -> list[Payload]:
        rays, ranges, faces = self._sweep(capture)
        kept = faces >= 0
        rays, faces = rays.compress(kept, axis=0), faces[kept]
        points = np.empty(len(faces), carla_types.SEMANTIC_POINT)
        points["xyz"] = rays * ranges[kept, None]
        normals = capture.scene.normals.take(faces, axis=0) @ capture.pose[:3, :3]
        points["cosine"] = np.abs(np.einsum("ij,ij->i", normals, rays))
        points["actor_id"], points["tag"] = capture.scene.actor_ids[faces], capture.scene.labels[faces]
        return self._cloud(float(self._angle_rad), kept, points)


class Lidar(SemanticLidar):
    """The rotating lidar with intensities, range noise and dropped points."""

    def measure(self, capture: Capture) -> list[Payload]:
        values = self.values
        rays, ranges, faces = self._sweep(capture)
        intensity = np.exp(-values["atmosphere_attenuation_rate"] * np.where(faces >= 0, ranges, 0))
        weakness = np.maximum(1 - intensity / max(values["dropoff_intensity_limit"], 1e-9), 0)
        survival = (1 - values["dropoff_general_rate"]) * (1 - values["dropoff_zero_intensity"] * weakness)
        kept = (faces >= 0) & (self.random.random(len(faces)) < survival)
        ranges = ranges[kept]
        if values["noise_stddev"] > 0:
            ranges = self.random.normal(ranges, values["noise_stddev"])
        points = np.empty((len(ranges), 4), "<f4")
        points[:, :3], points[:, 3] = rays.compress(kept, axis=0) * ranges[:, None], intensity[kept]
        return self._cloud(0.0, kept, points)  # only the semantic lidar tells its angle


class Radar(Sensor):
    """The radar. It casts random rays within its field of view."""

    is_rendered = True

    def set_up(self) -> None:
        self.require("points_per_second", 0, 20_000_000)
        self.require("horizontal_fov", 0, 179)
        self.require("vertical_fov", 0, 179)
        self._location = self.mount[:3, 3].copy()  # where it last measured: at first, its bare mount

    def measure(self, capture: Capture) -> list[Payload]:
        values, scene = self.values, capture.scene
        count = int(np.float32(values["points_per_second"]) * np.float32(min(scene.delta_s, 1.0)))
        radius, turn = self.random.random((2, count))
        right = math.tan(math.radians(values["horizontal_fov"] / 2)) * radius * np.cos(math.tau * turn)
        up = math.tan(math.radians(values["vertical_fov"] / 2)) * radius * np.sin(math.tau * turn)
        azimuth, altitude = np.arctan(right), np.arctan2(up, np.hypot(1, right))
        rays = directions(azimuth, altitude) @ capture.pose[:3, :3].T
        ranges, faces = scene.cast(capture.pose[:3, 3], rays, values["range"])
        targets = np.array([*(body.velocity for body in scene.bodies), np.zeros(3)])[
            scene.body_numbers[faces]
        ]
        own = (capture.pose[:3, 3] - self._location) / scene.delta_s
        self._location = capture.pose[:3, 3].copy()
        receding = ((targets - own) * rays).sum(axis=1)
        return [[np.stack([receding, azimuth, altitude, ranges], axis=1)[faces >= 0].astype("<f4")]]


class ObstacleSensor(Sensor):
    """The obstacle sensor. It sweeps a sphere forwards, approximated by nine parallel rays."""

    def prepare(self, world: World, capture: Capture) -> Callable[[], list[Payload]]:
        scene, radius, reach = capture.scene, self.values["hit_radius"], self.values["distance"]
        ignore = self.parent.name if self.parent else ""
        found = []
        rim = [(math.cos(n * math.tau / 8) * 0.9, math.sin(n * math.tau / 8) * 0.9) for n in range(8)]
        for right, up in [(0.0, 0.0), *rim]:
            start = (capture.pose @ (0, right * radius, up * radius, 1))[:3]
            lead = radius * math.sqrt(1 - right * right - up * up)
            (range_m,), (face,) = scene.cast(start, capture.pose[None, :3, 0], reach + lead, ignore)
            if face >= 0 and (scene.body_numbers[face] >= 0 or not self.values["only_dynamics"]):
                found.append((max(0.0, float(range_m) - lead), face))
        if not found:
            return list
        distance, face = min(found)
        other = world.actors.get(scene.actor_ids[face]) or scenery_actor(scene.tags[face])
        event = carla_types.packed(carla_types.actor(self), carla_types.actor(other), distance)
        return lambda: [event]
