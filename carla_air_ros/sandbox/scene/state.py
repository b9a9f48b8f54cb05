"""The scene at one tick. It never changes, so any thread can read it while the next is computed."""

import math
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..pose import Array
from . import kernels
from .level import Level
from .mesh import Mesh, Tag, boxes

_LARGEST_BODY_M = 6.0


def airsim_label(tag: Any) -> Any:
    """The arbitrary id that AirSim puts in the place of a class."""
    return (tag * 97 + 5) % 256


class Body(NamedTuple):
    """The shape, the pose and the velocity of something that moves."""

    actor_id: int  # 0 for a drone that has no actor
    name: str
    tag: Tag
    parts: Array  # (n, 9): boxes in the body's frame, as centre, half sizes and RGB
    pose: Array
    previous_pose: Array
    velocity: Array
    stops_rays: bool = True  # cameras see it either way
    rider_parts: int = 0  # so many of the last parts have the rider's class, and the body's id

    @property
    def part_tags(self) -> list[Tag]:
        return [self.tag] * (len(self.parts) - self.rider_parts) + [Tag.RIDER] * self.rider_parts


class Hits(NamedTuple):
    """The result of casting rays: a range and a face for each ray."""

    ranges: Array  # infinity for a miss
    faces: Array  # numbered through the level's mesh and on through the bodies'; -1 for a miss


@dataclass(frozen=True)
class SceneState:
    """Everything that sensors can see at one tick."""

    tick_id: int
    seconds: float
    delta_s: float
    level: Level
    bodies: list[Body]
    lights: list[int]  # 0 red, 1 yellow, 2 green, 3 off
    weather: tuple[float, ...]
    memo: dict[Any, Any] = field(default_factory=dict)  # work that sensors share
    has_airsim_labels: bool = False

    @cached_property
    def moving(self) -> Mesh:
        owners = np.repeat(np.arange(len(self.bodies)), [len(body.parts) for body in self.bodies])
        poses = np.array([body.pose for body in self.bodies]).reshape(-1, 4, 4)[owners]
        parts = np.concatenate([np.empty((0, 9)), *(body.parts for body in self.bodies)])
        centres = (poses[:, :3, :3] @ parts[:, :3, None])[..., 0] + poses[:, :3, 3]
        tags = np.array([tag for body in self.bodies for tag in body.part_tags], np.int64)
        return boxes(poses[:, :3, :3], centres, parts[:, 3:6], parts[:, 6:], tags, owners)

    def cast(self, origin: Array, rays: Array, range_m: float, ignore: str = "") -> Hits:
        """Cast unit rays from one point. They pass through the body named `ignore`."""
        origin, rays = np.array(origin, float), np.ascontiguousarray(rays, float)
        ranges, faces = self.level.rays.cast(origin, rays, range_m)
        face = len(self.level.mesh)
        for body in self.bodies:
            is_near = math.dist(body.pose[:3, 3], origin) < range_m + _LARGEST_BODY_M
            if is_near and body.stops_rays and body.name != ignore:
                kernels.cast_at_body(origin, rays, body.pose, body.parts, face, ranges, faces)
            face += 6 * len(body.parts)
        beyond = ranges > range_m
        ranges[beyond], faces[beyond] = np.inf, -1
        return Hits(ranges, faces)

    # Tables with a row for each face, and a last one for a miss.

    @cached_property
    def tags(self) -> Array:
        return np.concatenate([self.level.mesh.tags, self.moving.tags, [Tag.SKY]])

    @cached_property
    def labels(self) -> Array:
        """What semantic sensors read: the tags, unless AirSim has put arbitrary ids over the town's."""
        if not self.has_airsim_labels:
            return self.tags
        is_town = np.arange(len(self.tags)) < len(self.level.mesh)
        return np.where(is_town, airsim_label(self.tags), self.tags)

    @cached_property
    def normals(self) -> Array:
        return np.concatenate([self.level.mesh.normals, self.moving.normals, np.zeros((1, 3))])

    @cached_property
    def body_numbers(self) -> Array:
        """An index into `bodies`, or -1."""
        return np.concatenate([np.full(len(self.level.mesh), -1), self.moving.owners, [-1]])

    @cached_property
    def actor_ids(self) -> Array:
        return np.array([*(body.actor_id for body in self.bodies), 0])[self.body_numbers]

    @cached_property
    def instances(self) -> Array:
        """16 bits that mostly tell objects apart, and 0 for ground and sky.

        Only what CARLA spawned has its actor's id. Scenery and drones have Unreal's own numbers.
        """
        scenery = np.append(self.level.scenery.unreal_ids, 0)[self.level.mesh.owners]
        ids = [
            0x7FFF - zlib.crc32(b.name.encode()) % 0x1000 if b.tag == Tag.NONE else b.actor_id
            for b in self.bodies
        ]
        bodies = np.array(ids, np.int64)[self.moving.owners]
        return np.concatenate([scenery, bodies, [0]]) & 0xFFFF
