"""What all of CARLA's sensors share, and those that need no rays: IMU, GNSS and collision."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..options import Refusal
from ..pose import Array, angles_deg
from ..scene.frame import Frame
from . import carla_types
from .actors import Actor, Description
from .world import World

Payload = list[Any]


class Shot(NamedTuple):
    """When and from where a sensor measures. Whatever its `sensor_tick`, it is told the frame's time."""

    frame: Frame
    pose: Array
    previous_pose: Array  # a tick earlier
    dt: float  # since it last measured, which only the event camera knows


class Sensor(Actor):
    is_camera = False  # a camera's data comes later, from another thread
    is_rendered = False  # what --repeat-frames repeats

    def __init__(self, description: Description, values: dict[str, Any], mount: Array, seed: int) -> None:
        super().__init__(description, mount)
        self.values = values
        self.random = np.random.default_rng([seed, abs(values.get("noise_seed", 0))])
        self.repeated: list[Payload] | None = None
        self._period_s = values.get("sensor_tick", 0.0)
        self._owed_s = self.measured_at_s = 0.0
        self._last_pose: Array | None = None
        self.set_up()

    def set_up(self) -> None:
        """Check the attributes, and start any history."""

    def require(self, name: str, low: float, high: float) -> None:
        if not low <= self.values[name] <= high:
            raise Refusal(f"{self.description.type_id}: {name} must be between {low} and {high}")

    def shot(self, frame: Frame) -> Shot | None:
        """Called at every tick. None unless `sensor_tick` has run out."""
        pose, previous = self.pose, self._last_pose
        self._last_pose = pose
        self._owed_s += frame.delta_s
        if self._owed_s < self._period_s - 1e-6:
            return None
        self._owed_s = min(self._owed_s - self._period_s, frame.delta_s)
        dt = frame.seconds - self.measured_at_s
        return Shot(frame, pose, pose if previous is None else previous, dt)

    def prepare(self, world: World, shot: Shot) -> Callable[[], list[Payload]]:
        """Take what is needed from the world while it stands still. The rest is done later, by `measure`."""
        return lambda: self.measure(shot)

    def measure(self, shot: Shot) -> list[Payload]:
        raise NotImplementedError

    def noise(self, pattern: str, axes: Any) -> Array:
        spread = [abs(self.values.get(f"noise_{pattern.format(axis, 'stddev')}", 0.0)) for axis in axes]
        bias = [self.values.get(f"noise_{pattern.format(axis, 'bias')}", 0.0) for axis in axes]
        return self.random.normal(bias, spread)


class Imu(Sensor):
    def set_up(self) -> None:
        # As in CARLA, the history starts at the world's origin, so the first two samples are wild.
        self._last_cm = self._older_cm = np.zeros(3, np.float32)
        self._last_delta_s = np.float32(1e15)

    def shot(self, frame: Frame) -> Shot | None:
        if (shot := super().shot(frame)) is None:
            return None
        pose = shot.pose.copy()
        pose[:3, 3] = (100 * pose[:3, 3]).astype(np.float32).astype(float) / 100  # as Unreal holds it
        return shot._replace(pose=pose)

    def _acceleration(self, shot: Shot) -> Array:
        """The parabola through three places. Each term is a float32, and large far from the origin."""
        now_cm = (100 * shot.pose[:3, 3]).astype(np.float32)
        new_s, old_s = np.float32(shot.frame.delta_s), self._last_delta_s
        middle = self._last_cm / (new_s * old_s)
        first, last = self._older_cm / (old_s * (new_s + old_s)), now_cm / (new_s * (new_s + old_s))
        self._older_cm, self._last_cm, self._last_delta_s = self._last_cm, now_cm, new_s
        return -0.02 * (middle - first - last).astype(float)

    def prepare(self, world: World, shot: Shot) -> Callable[[], list[Payload]]:
        if self.parent is None:
            return list
        acceleration, rotation = self._acceleration(shot), shot.pose[:3, :3]
        force = (acceleration + (0, 0, world.imu_gravity)) @ rotation + self.noise("accel_{1}_{0}", "xyz")
        # CARLA turns the parent's rate by the mount, where it should turn it back.
        rate = self.mount[:3, :3] @ (np.radians(self.parent.spin_deg_s) @ self.parent.pose[:3, :3])
        rate = rate + self.noise("gyro_{1}_{0}", "xyz")
        compass = math.radians(angles_deg(shot.pose)[1] + 90) % math.tau
        return lambda: [carla_types.packed(force.tolist(), rate.tolist(), compass)]


class Gnss(Sensor):
    def measure(self, shot: Shot) -> list[Payload]:
        fix = shot.frame.level.roads.globe.fix(shot.pose[:3, 3])
        return [carla_types.packed(*(self.noise("{0}_{1}", ("lat", "lon", "alt")) + fix).tolist())]


class CollisionSensor(Sensor):
    def prepare(self, world: World, shot: Shot) -> Callable[[], list[Payload]]:
        events = [
            carla_types.packed(carla_types.actor(actor), carla_types.actor(other), impulse.tolist())
            for actor, other, impulse in world.collisions
            if actor is self.parent
        ]
        return lambda: events
