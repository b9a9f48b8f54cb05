"""Actors: the plain kind, those that move under their own physics, and walkers."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..pose import GRAVITY, Array, angles_deg, clamp, make_pose
from ..scene.mesh import Tag


@dataclass
class Description:
    """The blueprint and the attributes with which a client spawned an actor."""

    type_id: str
    attributes: list[tuple[str, int, str]] = field(default_factory=list)  # name, kind, text
    uid: int = 0


class Actor:
    """Anything in the world that has an id.

    Its poses and vectors are replaced and never changed in place, since scene states keep them.
    """

    def __init__(self, description: Description, pose: Array) -> None:
        self.id = 0
        self.description = description
        self.parent: Actor | None = None
        self.mount = self.previous_pose = pose  # the mount is relative to the parent, if there is one
        self.velocity = self.acceleration = self.previous_velocity = np.zeros(3)
        self.spin_deg_s = np.zeros(3)
        self.box_centre = self.box_half = np.zeros(3)
        self.box_angles_deg = (0.0, 0.0, 0.0)
        self.tag = Tag.NONE
        self.parts: Array | None = None  # None is invisible
        self.rider_parts = 0
        self.collides = False
        self.stream_id = 0

    @property
    def pose(self) -> Array:
        return self.mount if self.parent is None else self.parent.pose @ self.mount

    @property
    def name(self) -> str:
        return f"{self.description.type_id}_{self.id}"

    def set_shape(self, tag: Tag, parts: Array, half: tuple[float, float, float], centre_z: float) -> None:
        self.tag, self.parts, self.collides = tag, parts, True
        self.box_half, self.box_centre = np.array(half), np.array([0.0, 0.0, centre_z])

    def on_weather(self, weather: tuple[float, ...]) -> None:
        """Called when it is spawned, and whenever the weather is set."""

    def stated_box(self) -> tuple[Array, Array]:
        """The centre and the half sizes that a client is told."""
        return self.box_centre, self.box_half

    def solid(self) -> list[float]:
        """The bounding box, upright: centre, half sizes, yaw."""
        (xx, _, _, x), (yx, _, _, y), (_, _, _, z), _ = self.pose.tolist()
        return [x, y, z + self.box_centre[2], *self.box_half.tolist(), math.atan2(yx, xx)]


class Collision(NamedTuple):
    """A contact between two actors during one tick."""

    actor: Actor
    other: Actor
    impulse: Array  # N s, on `actor`


class PhysicsActor(Actor):
    """An actor with physics. It stays upright on the ground, and falls where there is no ground."""

    def __init__(self, description: Description, pose: Array, mass: float) -> None:
        super().__init__(description, pose)
        self.mass = mass
        self.simulated = self.has_gravity = self.grounded = True
        self.constant_velocity: Array | None = None  # in its own frame
        self.force = np.zeros(3)  # for one tick
        self.extra_yaw_rate = 0.0  # rad/s from a target angular velocity, which friction wears down

    def drive(self, dt: float, yaw_rad: float) -> tuple[float, float, float]:
        """The velocity in x and y over the next step, and the yaw after it."""
        raise NotImplementedError

    def step(self, dt: float, ground_z: float, ground_normal: list[float]) -> None:
        (xx, _, _, x), (yx, _, _, y), (_, _, _, z), _ = self.mount.tolist()
        if self.force.any():
            self.velocity, self.force = self.velocity + self.force * dt / self.mass, np.zeros(3)
        yaw = math.atan2(yx, xx)
        self.grounded &= z - ground_z < 2.0  # a teleport may have lifted it since the last step
        if self.constant_velocity is None:
            vx, vy, new_yaw = self.drive(dt, yaw)
        else:
            (vx, vy, _), new_yaw = self.mount[:3, :3] @ self.constant_velocity, yaw
        new_yaw += self.extra_yaw_rate * dt
        self.extra_yaw_rate -= clamp(self.extra_yaw_rate, -4 * dt, 4 * dt)
        nx, ny, nz = ground_normal
        climb = -(nx * vx + ny * vy) / nz
        floor = ground_z + climb * dt + float(self.box_half[2] - self.box_centre[2])
        vz = float(self.velocity[2]) - GRAVITY * dt * self.has_gravity
        self.grounded = z + vz * dt <= floor + 1e-3
        z, vz = (floor, climb) if self.grounded else (z + vz * dt, vz)
        pitch = -math.atan((nx * math.cos(new_yaw) + ny * math.sin(new_yaw)) / nz)
        self.mount = make_pose((x + vx * dt, y + vy * dt, z), math.degrees(pitch), math.degrees(new_yaw))
        self.velocity = np.array([vx, vy, vz])
        self.spin_deg_s = np.array([0.0, 0.0, math.degrees(math.remainder(new_yaw - yaw, math.tau)) / dt])

    def set_velocity(self, velocity: Array) -> None:
        self.velocity = velocity

    def move_to(self, location: Array) -> None:
        self.mount = make_pose(location, *angles_deg(self.mount))


class Walker(PhysicsActor):
    """A pedestrian that walks in the direction and at the speed of its last control."""

    def __init__(self, description: Description, pose: Array, is_invincible: bool) -> None:
        super().__init__(description, pose, 75.0)
        self.is_invincible, self.died_at_s = is_invincible, math.inf
        self.direction, self.speed, self.jump = [1.0, 0.0, 0.0], 0.0, False
        self.control_timestamp = 0.0

    def stated_box(self) -> tuple[Array, Array]:
        """The server gives the bounds along the world's axes as if they were the body's own."""
        return self.box_centre, np.abs(self.pose[:3, :3]) @ self.box_half

    def drive(self, dt: float, yaw_rad: float) -> tuple[float, float, float]:
        if math.isfinite(self.died_at_s):
            return 0.0, 0.0, yaw_rad
        if self.jump and self.grounded:
            self.velocity = self.velocity + (0, 0, 4.0)
        x, y, _ = self.direction
        speed = self.speed / max(1.0, math.hypot(x, y))
        return x * speed, y * speed, math.atan2(y, x) if speed and (x or y) else yaw_rad
