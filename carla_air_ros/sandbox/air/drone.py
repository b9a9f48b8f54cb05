"""One multirotor: its controller and physics, which step together, and its pawn, which moves each tick."""

import math
from collections import deque

from ..pose import Array, angles_deg, make_pose
from ..scene.level import Level
from . import earth, pawn
from .airframe import Airframe, Contact, State, Triple, axes_of
from .airsim_types import FLIP_Z
from .flight import MoveQueue
from .pawn import HALF_SIZE_M, Obstacles
from .settings import AirSimSettings, VehicleSettings
from .simple_flight import SimpleFlight


def _triple(values: Array) -> Triple:
    x, y, z = values.tolist()
    return x, y, z


class Drone:
    """A simulated drone: a flight controller, an airframe, and a pawn (Unreal's visible actor).

    The physics gets a collision one tick after the pawn has had it, through `has_collided`. So a client that
    clears `has_collided` in between cancels the collision.
    """

    def __init__(
        self,
        settings: VehicleSettings,
        airsim_settings: AirSimSettings,
        origin: Array,
        start_yaw_deg: float,
        stamp_ns: int,
    ) -> None:
        self.settings, self.origin, self._airsim_settings = settings, origin, airsim_settings
        self.name, self._wind_ned = settings.name, airsim_settings.wind_ned
        yaw_deg = angles_deg(settings.start)[1] if settings.start_yaw_is_given else start_yaw_deg
        self._start = State(0, (0.0, 0.0, -HALF_SIZE_M[2]), (0.0, 0.0, math.radians(yaw_deg)))
        # The fix of the spawn point, which is half the drone's height above its NED origin.
        spawn_ned = _triple((origin + (0, 0, HALF_SIZE_M[2])) * FLIP_Z)
        self.home = earth.fix_at(airsim_settings.origin_geopoint, spawn_ned)
        self.history: deque[State] = deque(maxlen=100)
        self.moves = MoveQueue(lambda goal: self.controller.set_goal(goal))
        self.reset(stamp_ns)
        self.previous_pawn = self.pawn

    def reset(self, stamp_ns: int) -> None:
        self.moves.abort_all()
        self.controller = SimpleFlight(self.settings.armed)
        self._controls = [0.0] * 4  # the controller runs after a step, for the next one
        self._airframe = Airframe(self._airsim_settings.origin_geopoint[2] + self.origin[2], self._wind_ned)
        self.reset_ns, self.state = stamp_ns, self._start._replace(stamp_ns=stamp_ns)
        self._axes_at, self._axes = self.state.angles, axes_of(self.state.angles)
        self._set_pawn(self.world_pose(self.state))
        self.contact: Contact | None = None
        self.has_collided = False
        self._pending_contact: Contact | None = None  # the physics handles it at its next step
        self._handled_contact_ns = 0
        self._ignores_collisions = False

    def set_wind(self, wind_ned: Triple) -> None:
        self._wind_ned = self._airframe.wind_ned = wind_ned

    def place(self, state: State, ignore_collision: bool) -> None:
        """Teleport the physics body. The goal stays, and so does a collision that is not yet handled."""
        self.state, self._ignores_collisions = state, ignore_collision
        self._airframe.is_locked = False

    def world_pose(self, state: State) -> Array:
        (north, east, down), (roll, pitch, yaw) = state.position, map(math.degrees, state.angles)
        return make_pose(self.origin + (north, east, -down), pitch, yaw, roll)

    def step(self, stamp_ns: int) -> None:
        old, pending_contact = self.state, self._pending_contact
        if self._airsim_settings.physics_engine != "FastPhysicsEngine":
            self.state = old._replace(stamp_ns=stamp_ns)
        else:
            # A teleport changes the angles between two steps, and a locked body keeps them in a step.
            axes = self._axes if old.angles is self._axes_at else axes_of(old.angles)
            state = self._airframe.step(old, axes, stamp_ns, self._controls)
            if pending_contact and pending_contact.stamp_ns != self._handled_contact_ns:
                self._handled_contact_ns = pending_contact.stamp_ns
                state = self._airframe.collide(state, axes, pending_contact)
            self.state, self._axes_at = state, state.angles
            self._axes = axes if state.angles is old.angles else axes_of(state.angles)
            self._controls = self.controller.controls(state, self._axes)
        self.history.append(self.state)
        self.moves.step(stamp_ns)

    def update_pawn(self, level: Level, obstacles: Obstacles) -> None:
        """Move the pawn to the pose of the physics body. This is called at each tick."""
        self._pending_contact = self.contact if self.has_collided else None
        state, is_teleported, self._ignores_collisions = self.state, self._ignores_collisions, False
        if self.move_pawn(self.world_pose(state), state.stamp_ns, is_teleported, level, obstacles):
            self.has_collided = True

    def move_pawn(
        self, pose: Array, stamp_ns: int, is_teleported: bool, level: Level, obstacles: Obstacles
    ) -> bool:
        """Move the pawn towards a pose. Return whether it hit something, which is then in `contact`."""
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
                _triple(position - normal * HALF_SIZE_M),
            )
        pose[2, 3] = pawn.clamped_z(pose[:3, 3], level, solids[: len(actor_ids)])
        self.previous_pawn = self.pawn
        self._set_pawn(pose)
        return hit is not None

    def _set_pawn(self, pose: Array) -> None:
        self.pawn, self.pawn_position = pose, _triple(pose[:3, 3])
