"""One multirotor: its controller and physics, which step together, and its pawn, which follows at a tick."""

import math
from collections import deque

import numpy as np

from ..pose import Array, angles_deg, make_pose
from ..scene.level import Level
from . import pawn
from .airframe import Airframe, Contact, State, Triple, axes_of
from .airsim_types import FLIP_Z
from .flight import Moves
from .pawn import HALF, Obstacles
from .settings import Settings, VehicleSettings
from .simple_flight import SimpleFlight

PARTS = np.array(
    [
        (0, 0, 0, 0.12, 0.09, 0.05, 236, 236, 240),
        (0, 0, 0.02, 0.02, 0.2, 0.012, 50, 52, 56),
        *((0, y, 0.02, 0.19, 0.015, 0.012, 50, 52, 56) for y in (-0.2, 0.2)),
        *((0, y, -0.075, 0.12, 0.01, 0.025, 50, 52, 56) for y in (-0.08, 0.08)),
        *((x, y, 0.04, 0.1, 0.1, 0.005, 240, 110, 40) for x in (-0.19, 0.19) for y in (-0.2, 0.2)),
    ]
)


def _triple(values: Array) -> Triple:
    x, y, z = values.tolist()
    return x, y, z


class Drone:
    """A simulated drone. Its physics hears of a collision one tick after its pawn has had it.

    `has_collided` is how it hears, so a client that clears that in between has undone the collision.
    """

    def __init__(
        self, settings: VehicleSettings, world: Settings, origin: Array, start_yaw_deg: float, stamp_ns: int
    ) -> None:
        self.settings, self.origin, self._world = settings, origin, world
        self.name = settings.name
        yaw_deg = angles_deg(settings.start)[1] if settings.start_yaw_is_given else start_yaw_deg
        self._start = State(0, (0.0, 0.0, -HALF[2]), (0.0, 0.0, math.radians(yaw_deg)))
        self.history: deque[State] = deque(maxlen=100)
        self.moves = Moves(lambda goal: self.controller.set_goal(goal))
        self.reset(stamp_ns)
        self.previous_pawn = self.pawn

    def reset(self, stamp_ns: int) -> None:
        self.moves.drop_all()
        self.controller = SimpleFlight(self.settings.armed)
        self._airframe = Airframe(self._world.origin_geopoint[2] + self.origin[2], self._world.wind_ned)
        self.born_ns, self.state = stamp_ns, self._start._replace(stamp_ns=stamp_ns)
        self.pawn = self.world_pose(self.state)
        self.contact: Contact | None = None
        self.has_collided = False
        self._told: Contact | None = None  # to the physics, which answers it at its next step
        self._answered_ns = 0
        self._ignores_collisions = False

    def place(self, state: State, ignore_collision: bool) -> None:
        """Teleport the physics. The goal stays, and so does a collision that it has not answered yet."""
        self.state, self._ignores_collisions = state, ignore_collision
        self._airframe.is_locked = False

    def world_pose(self, state: State) -> Array:
        (north, east, down), (roll, pitch, yaw) = state.position, map(math.degrees, state.angles)
        return make_pose(self.origin + (north, east, -down), pitch, yaw, roll)

    def step(self, stamp_ns: int) -> None:
        old, told = self.state, self._told
        if self._world.physics_engine != "FastPhysicsEngine":
            self.state = old._replace(stamp_ns=stamp_ns)
        else:
            axes = axes_of(old.angles)
            self.state = self._airframe.step(old, axes, stamp_ns, self.controller.controls(old, axes))
            if told and told.stamp_ns != self._answered_ns:
                self._answered_ns = told.stamp_ns
                self.state = self._airframe.collide(self.state, axes, told)
        self.history.append(self.state)
        self.moves.step(stamp_ns)

    def show(self, level: Level, obstacles: Obstacles) -> None:
        """Move the pawn, at a tick."""
        self._told = self.contact if self.has_collided else None
        state, is_teleported, self._ignores_collisions = self.state, self._ignores_collisions, False
        if self.move_pawn(self.world_pose(state), state.stamp_ns, is_teleported, level, obstacles):
            self.has_collided = True

    def move_pawn(
        self, pose: Array, stamp_ns: int, is_teleported: bool, level: Level, obstacles: Obstacles
    ) -> bool:
        """Says whether it hit something, which is then in `contact`."""
        hit, (solids, names, actor_ids) = None, obstacles
        if self.settings.enable_collisions and not is_teleported:
            yaw_rad = math.atan2(pose[1, 0], pose[0, 0])
            pose[:3, 3], hit = pawn.sweep(self.pawn[:3, 3], pose[:3, 3], yaw_rad, level, solids)
        if hit:
            normal, position = hit.normal * FLIP_Z, (pose[:3, 3] - self.origin) * FLIP_Z
            self.contact = Contact(
                stamp_ns,
                names[hit.obstacle] if hit.obstacle >= 0 else "Ground",
                actor_ids[hit.obstacle] if 0 <= hit.obstacle < len(actor_ids) else -1,
                _triple(normal),
                hit.depth_m,
                _triple(position),
                _triple(position - normal * HALF),
            )
        pose[2, 3] = pawn.clamped_z(pose[:3, 3], level, solids[: len(actor_ids)])
        self.previous_pawn, self.pawn = self.pawn, pose
        return hit is not None
