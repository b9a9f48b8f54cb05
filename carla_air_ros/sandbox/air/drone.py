"""One multirotor: a point mass that tilts its thrust to follow a velocity, with lag, and that collides."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..pose import Array, angles_deg, clamp, make_pose
from ..scene import kernels
from ..scene.level import Level
from . import earth
from .flight import State, Task, Triple, towards
from .settings import VehicleSettings

STEP_NS = 3_000_000
HALF = (0.3, 0.3, 0.1)
PARTS = np.array(
    [
        (0, 0, 0, 0.12, 0.09, 0.05, 236, 236, 240),
        (0, 0, 0.02, 0.02, 0.2, 0.012, 50, 52, 56),
        *((0, y, 0.02, 0.19, 0.015, 0.012, 50, 52, 56) for y in (-0.2, 0.2)),
        *((0, y, -0.075, 0.12, 0.01, 0.025, 50, 52, 56) for y in (-0.08, 0.08)),
        *((x, y, 0.04, 0.1, 0.1, 0.005, 240, 110, 40) for x in (-0.19, 0.19) for y in (-0.2, 0.2)),
    ]
)
_DT = STEP_NS * 1e-9
_VELOCITY_LAG_S, _THRUST_LAG_S, _YAW_LAG_S = 0.3, 0.07, 0.1
_GOAL_TIMEOUT_S = 0.06
_MOST_SIDEWAYS_M_S2, _MOST_VERTICAL_M_S2 = 7.0, 7.0
_DRAG_PER_M = 0.012


class Obstacles(NamedTuple):
    """Everything solid, as the last tick left it."""

    solids: Array
    names: list[str]
    actor_ids: list[int]  # the actors come first


class Contact(NamedTuple):
    stamp_ns: int
    name: str
    actor_id: int
    normal: Triple
    depth: float
    position: Triple


class Drone:
    def __init__(self, settings: VehicleSettings, origin: Array, level: Level, stamp_ns: int) -> None:
        self.settings, self.origin, self._level = settings, origin, level
        self.name = settings.name
        self.task: Task | None = None
        self.history: deque[State] = deque(maxlen=100)
        self._ground = (math.inf, math.inf, math.inf, 0.0)  # where it was last looked up, and its height
        self.reset(stamp_ns)
        self.pawn = self.previous_pawn = self.world_pose(self.state)

    def reset(self, stamp_ns: int) -> None:
        pitch, yaw, roll = np.radians(angles_deg(self.settings.start)).tolist()
        self.cancel()
        self.api_control, self.armed, self.born_ns = False, self.settings.armed, stamp_ns
        self.contact: Contact | None = None
        self.has_collided = False
        self.stood_at_tick = False
        self._goal: tuple[Triple, float] | None = None  # velocity and yaw rate; None stops the motors
        self._hold: Triple | None = None
        self._idle_s = 0.0
        self._thrust = [0.0, 0.0, 0.0]  # as an acceleration
        self.place(State(stamp_ns, (0.0, 0.0, -HALF[2]), (roll, pitch, yaw)))

    def place(self, state: State) -> None:
        """Teleport. A position that it was holding stays its goal."""
        self.state, self._yaw_rate = state, state.body_rates[2]

    def world_pose(self, state: State) -> Array:
        (north, east, down), (roll, pitch, yaw) = state.position, map(math.degrees, state.angles)
        return make_pose(self.origin + (north, east, -down), pitch, yaw, roll)

    def begin(self, task: Task) -> None:
        self.cancel()
        self.task = task

    def cancel(self) -> None:
        if self.task:
            self.task.finish(False)
        self.task = None

    def _steer(self) -> None:
        task, state = self.task, self.state
        if task:
            velocity = task.velocity(state)
            self._goal, self._hold, self._idle_s = (velocity, task.heading.rate(state, velocity)), None, 0.0
            task.seconds -= _DT
            arrived = task.arrived is not None and task.arrived(state)
            if arrived or task.seconds <= 0:
                task.finish(arrived or task.arrived is None)
                self.task, self._hold = None, task.then_hold if arrived else None
        elif self._goal:
            self._idle_s += _DT
            if self._idle_s > _GOAL_TIMEOUT_S:
                self._hold = self._hold or state.position
                self._goal = None if state.landed else (towards(state, self._hold, 5.0), 0.0)
        if not (self.api_control and self.armed):
            self._goal = None

    def step(self, stamp_ns: int, obstacles: Obstacles) -> None:
        self._steer()
        old = self.state
        drag = _DRAG_PER_M * math.hypot(*old.velocity)
        wanted, yaw_rate = [0.0, 0.0, 0.0], 0.0
        if self._goal:
            goal, yaw_rate = self._goal
            x, y, z = ((g - v) / _VELOCITY_LAG_S + drag * v for g, v in zip(goal, old.velocity, strict=True))
            scale = _MOST_SIDEWAYS_M_S2 / max(math.hypot(x, y), _MOST_SIDEWAYS_M_S2)
            wanted = [
                x * scale,
                y * scale,
                clamp(z, -_MOST_VERTICAL_M_S2, _MOST_VERTICAL_M_S2) - earth.GRAVITY,
            ]
        thrust = self._thrust = [
            t + (w - t) * _DT / _THRUST_LAG_S for t, w in zip(self._thrust, wanted, strict=True)
        ]
        velocity = [v + (t - drag * v) * _DT for v, t in zip(old.velocity, thrust, strict=True)]
        velocity[2] += earth.GRAVITY * _DT
        position = [p + v * _DT for p, v in zip(old.position, velocity, strict=True)]
        landed = self._collide(position, velocity, stamp_ns, obstacles)

        self._yaw_rate = 0.0 if landed else self._yaw_rate + (yaw_rate - self._yaw_rate) * _DT / _YAW_LAG_S
        roll, pitch, yaw = old.angles
        yaw = math.remainder(yaw + self._yaw_rate * _DT, math.tau)
        to_roll, to_pitch = (0.0, 0.0) if landed else (roll, pitch)
        if self._goal and not landed:
            ahead = thrust[0] * math.cos(yaw) + thrust[1] * math.sin(yaw)
            right = thrust[1] * math.cos(yaw) - thrust[0] * math.sin(yaw)
            to_roll, to_pitch = (
                math.atan2(right, math.hypot(ahead, thrust[2])),
                math.atan2(-ahead, -thrust[2]),
            )
        d_roll, d_pitch = clamp((to_roll - roll) / _DT, -8, 8), clamp((to_pitch - pitch) / _DT, -8, 8)
        roll, pitch = roll + d_roll * _DT, pitch + d_pitch * _DT
        rates = (
            d_roll - self._yaw_rate * math.sin(pitch),
            d_pitch * math.cos(roll) + self._yaw_rate * math.sin(roll) * math.cos(pitch),
            self._yaw_rate * math.cos(roll) * math.cos(pitch) - d_pitch * math.sin(roll),
        )
        now = (velocity[0], velocity[1], velocity[2])
        self.state = State(
            stamp_ns, (position[0], position[1], position[2]), (roll, pitch, yaw), now,
            _rate(old.velocity, now), rates, _rate(old.body_rates, rates), landed,
        )  # fmt: skip
        self.history.append(self.state)

    def _collide(
        self, position: list[float], velocity: list[float], stamp_ns: int, obstacles: Obstacles
    ) -> bool:
        """Push the drone out of whatever it is in. True if it stands on something.

        To AirSim everything is at rest, so a car drives out from under a drone that stands on it.
        """
        ox, oy, oz = self.origin.tolist()
        x, y, z = ox + position[0], oy + position[1], oz - position[2]
        if math.dist((x, y, z), self._ground[:3]) > max(0.05, (z - self._ground[3]) / 4):
            self._ground = (x, y, z, float(self._level.ground_below(np.array([[x, y, z + 0.5]]))[0][0]))
        touches = kernels.overlaps(np.array([x, y, z, *HALF, self.state.angles[2]]), obstacles.solids)
        if z - HALF[2] < self._ground[3]:
            touches.append((-1, 0.0, 0.0, 1.0, self._ground[3] + HALF[2] - z))
        landed = False
        for index, nx, ny, nz, depth in touches:
            is_actor = 0 <= index < len(obstacles.actor_ids)
            normal = (nx, ny, -nz)
            closing = velocity[2] * nz - velocity[0] * nx - velocity[1] * ny
            for axis in range(3):
                position[axis] += depth * normal[axis]
                velocity[axis] += max(closing, 0.0) * normal[axis]
            landed = landed or nz > 0.5
            if nz > 0.5 and (self.stood_at_tick or not is_actor):  # it takes a tick to find a contact
                velocity[0] = velocity[1] = 0.0
            if nz <= 0.5 or not self.state.landed:  # standing is not colliding
                name = obstacles.names[index] if index >= 0 else "Ground"
                actor_id = obstacles.actor_ids[index] if is_actor else -1
                at = (position[0], position[1], position[2])
                self.contact, self.has_collided = Contact(stamp_ns, name, actor_id, normal, depth, at), True
        return landed


def _rate(before: Triple, after: Triple) -> Triple:
    return (after[0] - before[0]) / _DT, (after[1] - before[1]) / _DT, (after[2] - before[2]) / _DT
