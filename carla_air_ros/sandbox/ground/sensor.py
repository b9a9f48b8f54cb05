"""What all of CARLA's sensors share, and those that need no rays: IMU, GNSS and collision."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..options import Refusal
from ..pose import Array, angles_deg
from ..scene.state import SceneState
from . import carla_types
from .actors import Actor, Description
from .world import World

Payload = list[Any]
_LONGEST_CYCLE = 100  # samples that --repeat-frames keeps of one sensor


class Capture(NamedTuple):
    """The scene and the pose from which a sensor takes one sample.

    As in CARLA, a sensor is told the duration of one tick, whatever its `sensor_tick` is.
    """

    scene: SceneState
    pose: Array
    previous_pose: Array  # a tick earlier
    dt: float  # since it last measured, which only the event camera knows


class Sensor(Actor):
    """The base of all sensors that stream data. A subclass implements `measure` or `prepare`."""

    is_camera = False  # a camera's data comes later, from another thread
    is_rendered = False  # what --repeat-frames repeats

    def __init__(self, description: Description, values: dict[str, Any], mount: Array, seed: int) -> None:
        super().__init__(description, mount)
        self.values = values
        self.random = np.random.default_rng([seed, abs(values.get("noise_seed", 0))])
        self._samples: deque[tuple[float, list[Payload]]] = deque(maxlen=_LONGEST_CYCLE)  # with their phases
        self._cycle: Iterator[list[Payload]] | None = None
        self._period_s = values.get("sensor_tick", 0.0)
        self._elapsed_s = self.measured_at_s = 0.0
        self._last_pose: Array | None = None
        self.set_up()

    def set_up(self) -> None:
        """Check the attributes, and start any history."""

    def require(self, name: str, low: float, high: float) -> None:
        if not low <= self.values[name] <= high:
            raise Refusal(f"{self.description.type_id}: {name} must be between {low} and {high}")

    def capture(self, scene: SceneState) -> Capture | None:
        """The capture of this tick, or None if `sensor_tick` has not yet passed. Called at every tick."""
        pose, previous = self.pose, self._last_pose
        self._last_pose = pose
        self._elapsed_s += scene.delta_s
        if self._elapsed_s < self._period_s - 1e-6:
            return None
        self._elapsed_s = min(self._elapsed_s - self._period_s, scene.delta_s)
        dt = scene.seconds - self.measured_at_s
        return Capture(scene, pose, pose if previous is None else previous, dt)

    def prepare(self, world: World, capture: Capture) -> Callable[[], list[Payload]]:
        """Take what is needed from the world while it stands still. The rest is done later, by `measure`."""
        return lambda: self.measure(capture)

    def measure(self, capture: Capture) -> list[Payload]:
        raise NotImplementedError

    @property
    def phase(self) -> float:
        """The share of a turn at which the next sample begins. It is 0 for a sensor that does not turn."""
        return 0.0

    def repeat(self, measure: Callable[[], list[Payload]]) -> list[Payload]:
        """For --repeat-frames: measure until a phase comes again, and from then on repeat those samples."""
        if self._cycle:
            return next(self._cycle)
        phase, payloads = self.phase, measure()
        if payloads:
            self._samples.append((phase, payloads))
            phases, samples = zip(*self._samples, strict=True)
            if same := [n for n, old in enumerate(phases) if abs(math.remainder(old - self.phase, 1)) < 1e-5]:
                self._cycle = itertools.cycle(samples[same[-1] :])
        return payloads

    def noise(self, pattern: str, axes: Any) -> Array:
        spread = [abs(self.values.get(f"noise_{pattern.format(axis, 'stddev')}", 0.0)) for axis in axes]
        bias = [self.values.get(f"noise_{pattern.format(axis, 'bias')}", 0.0) for axis in axes]
        return self.random.normal(bias, spread)


class Imu(Sensor):
    """The IMU. Like CARLA's, it differentiates float32 positions."""

    def set_up(self) -> None:
        # As in CARLA, the history starts at the world's origin, so the first two samples are invalid.
        self._last_cm = self._older_cm = np.zeros(3, np.float32)
        self._last_delta_s = np.float32(1e15)

    def capture(self, scene: SceneState) -> Capture | None:
        if (capture := super().capture(scene)) is None:
            return None
        pose = capture.pose.copy()
        pose[:3, 3] = (100 * pose[:3, 3]).astype(np.float32).astype(float) / 100  # as Unreal holds it
        return capture._replace(pose=pose)

    def _acceleration(self, capture: Capture) -> Array:
        """The parabola through three places. Each term is a float32, and large far from the origin."""
        now_cm = (100 * capture.pose[:3, 3]).astype(np.float32)
        new_s, old_s = np.float32(capture.scene.delta_s), self._last_delta_s
        middle = self._last_cm / (new_s * old_s)
        first, last = self._older_cm / (old_s * (new_s + old_s)), now_cm / (new_s * (new_s + old_s))
        self._older_cm, self._last_cm, self._last_delta_s = self._last_cm, now_cm, new_s
        return -0.02 * (middle - first - last).astype(float)

    def prepare(self, world: World, capture: Capture) -> Callable[[], list[Payload]]:
        if self.parent is None:
            return list
        acceleration, rotation = self._acceleration(capture), capture.pose[:3, :3]
        force = (acceleration + (0, 0, world.imu_gravity)) @ rotation + self.noise("accel_{1}_{0}", "xyz")
        # CARLA turns the parent's rate by the mount, where it should turn it back.
        rate = self.mount[:3, :3] @ (np.radians(self.parent.spin_deg_s) @ self.parent.pose[:3, :3])
        rate = rate + self.noise("gyro_{1}_{0}", "xyz")
        compass = math.radians(angles_deg(capture.pose)[1] + 90) % math.tau
        return lambda: [carla_types.packed(force.tolist(), rate.tolist(), compass)]


class Gnss(Sensor):
    """The GNSS receiver."""

    def measure(self, capture: Capture) -> list[Payload]:
        fix = capture.scene.level.geography.fix(capture.pose[:3, 3])
        return [carla_types.packed(*(self.noise("{0}_{1}", ("lat", "lon", "alt")) + fix).tolist())]


class CollisionSensor(Sensor):
    """The sensor that reports the collisions of its parent."""

    def prepare(self, world: World, capture: Capture) -> Callable[[], list[Payload]]:
        events = [
            carla_types.packed(carla_types.actor(actor), carla_types.actor(other), impulse.tolist())
            for actor, other, impulse in world.collisions
            if actor is self.parent
        ]
        return lambda: events
