"""All drones, and their physics thread, which follows the wall clock and knows nothing of CARLA's ticks."""

import math
import random
import threading
import time
from typing import Any

import numpy as np

from .. import rpc
from ..ground.actors import Actor, Collision, Description
from ..ground.world import World
from ..options import Options, Refusal
from ..pose import Array
from ..scene.level import Level
from ..scene.mesh import Tag
from ..scene.state import Body
from .airframe import STEP_NS, Triple
from .drone import Drone
from .pawn import HALF_SIZE_M, Obstacles
from .settings import AirSimSettings, VehicleSettings
from .shape import BOX_CENTRE_M, BOX_HALF_M, PARTS

_SLEEP_S = 0.009  # waking for every step would cost more than the steps do
# AirSim loses every step that it misses. Ours has to wait for the renderer's Python, so it gets some slack.
_MAX_STALL_S = 0.1
_MAX_BURST_S = 0.05  # a ClockSpeed that is too high must not lock the calls out


class Fleet:
    """The drones of one episode, and the thread that steps their physics.

    `lock` guards the drones. It is held only briefly, and may be taken while the engine's lock is held.
    """

    def __init__(self, settings: AirSimSettings, level: Level, ned_origin: Array, options: Options) -> None:
        self.ned_origin, self._level, self._settings, self._options = ned_origin, level, settings, options
        self.lock = threading.Condition()
        self.stamp_ns = time.time_ns()
        self.drones: dict[str, Drone] = {}
        self.paused = False
        self._period_s = STEP_NS * 1e-9 / settings.clock_speed
        self._due, self._pause_at = math.inf, math.inf
        self._jitter = random.Random(options.seed)
        self._running = True
        self._actor: Actor | None = None
        self._reported_ns = 0
        self._wind_ned = settings.wind_ned
        self._names = [piece.name for piece in level.scenery.pieces]
        for vehicle in settings.vehicles:
            self.add(vehicle)

    def add(self, vehicle: VehicleSettings) -> None:
        origin = self.ned_origin + vehicle.start[:3, 3]
        drone = Drone(vehicle, self._settings, origin, self._options.start_yaw, self.stamp_ns)
        drone.set_wind(self._wind_ned)
        self.drones = {**self.drones, vehicle.name: drone}

    def set_wind(self, wind_ned: Triple) -> None:
        """The wind belongs to the physics engine, so it outlasts a reset and meets new drones too."""
        with self.lock:
            self.catch_up()
            self._wind_ned = wind_ned
            for drone in self.drones.values():
                drone.set_wind(wind_ned)

    def find(self, name: str) -> Drone:
        drone = self.drones.get(name) if name else next(iter(self.drones.values()), None)
        if drone is None:
            raise Refusal(f"Vehicle API for '{name}' is not available. The vehicles are {list(self.drones)}")
        return drone

    # The physics thread

    def start(self) -> None:
        self.stamp_ns, self._due = time.time_ns(), time.monotonic()
        rpc.spawn(self._run)

    def stop(self) -> None:
        with self.lock:
            self._running = False
            for drone in self.drones.values():
                drone.moves.abort_all()
            self.lock.notify_all()

    def run_for(self, wall_s: float) -> None:
        """Run for this much wall time, and then pause. 0 pauses at once, and infinity never pauses."""
        with self.lock:
            now = time.monotonic()
            if self.paused:  # the first step comes anywhere within a period, as from a free-running timer
                self._due = now + self._jitter.random() * self._period_s
            self.paused, self._pause_at = wall_s <= 0, now + wall_s
            self.lock.notify_all()

    def await_pause(self) -> None:
        """Wait until the time given to `run_for` is over, or its limit has been removed."""
        with self.lock:
            self.lock.wait_for(lambda: self.paused or self._pause_at == math.inf or not self._running)

    def catch_up(self) -> None:
        """Run the physics steps that are due. Each call and tick does so first, as the thread may be late."""
        with self.lock:
            if self.paused or not self._running:
                return
            now = time.monotonic()
            self._due = max(self._due, now - _MAX_STALL_S)
            while self._due <= min(now, self._pause_at):
                self._due += self._period_s
                if self._jitter.random() < self._options.lose_steps:
                    continue
                self.stamp_ns += STEP_NS
                for drone in self.drones.values():
                    drone.step(self.stamp_ns)
                if time.monotonic() > now + _MAX_BURST_S:
                    break
            if self._pause_at <= now and self._pause_at < self._due:
                self.paused = True
                self.lock.notify_all()

    def _run(self) -> None:
        while self._running:
            with self.lock:
                self.catch_up()
                wake = min(self._due + _SLEEP_S, self._pause_at)
                self.lock.wait(1.0 if self.paused else max(wake - time.monotonic(), 1e-4))

    # The game thread

    def update_pawns(self, world: World) -> None:
        """Move each drone's pawn to the pose of its physics body."""
        actors, solids = world.solids()
        with self.lock:
            self.catch_up()
            for drone in self.drones.values():
                drone.update_pawn(self._level, self._obstacles(drone, actors, solids))
        if self.drones:
            self._update_actor(world, self.find(""))

    def _obstacles(self, drone: Drone, actors: list[Any], solids: Array) -> Obstacles:
        """What a drone can hit. Drones that start in one place are left out: Unreal would separate them."""
        here = drone.pawn_position
        others = [d for d in self.drones.values() if math.dist(d.pawn_position, here) > HALF_SIZE_M[2]]
        pawns = np.array([(*other.pawn_position, *HALF_SIZE_M, 0.0) for other in others]).reshape(-1, 7)
        return Obstacles(
            np.concatenate([solids, pawns, self._level.scenery.solids]),
            [thing.name for thing in (*actors, *others)] + self._names,
            [actor.id for actor in actors] + [-1] * len(others),
        )

    def _update_actor(self, world: World, drone: Drone) -> None:
        if self._actor is None:
            self._actor = world.add(Actor(Description("airsim.drone"), drone.pawn))
            self._actor.box_centre, self._actor.box_half = np.array(BOX_CENTRE_M), np.array(BOX_HALF_M)
        self._actor.mount = drone.pawn
        contact = drone.contact
        if contact and contact.stamp_ns > self._reported_ns:
            self._reported_ns = contact.stamp_ns
            if other := world.actors.get(contact.actor_id):  # a sensor on the drone itself stays silent
                world.collisions.append(Collision(other, self._actor, np.zeros(3)))

    def bodies(self) -> list[Body]:
        """The drones as sensors see them. Unreal moves pawns without physics, so a radar sees no speed."""
        ids = {self.find("").name: self._actor.id} if self._actor else {}
        return [
            Body(ids.get(name, 0), name, Tag.NONE, PARTS, drone.pawn, drone.previous_pawn, np.zeros(3))
            for name, drone in self.drones.items()
        ]
