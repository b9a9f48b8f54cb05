"""AirSim's calls that act or wait. One that waits returns a function, which gets a thread of its own."""

import math
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import Array, angles_deg, finite, make_pose
from . import airsim_types, flight
from .airframe import ZERO, Triple
from .airsim_types import FLIP_Z, Struct
from .flight import Heading, Read, Script
from .settings import vehicle_settings

Later = Callable[[], Any]
_HAND_OVER_S = 0.001  # for a cancelled move to notice that, and to give up its lock
_TAKEOFF_M = 2.0
_PLAYER_START = "PlayerStart"


def _triple(values: Any) -> Triple:
    x, y, z = finite(values, 3).tolist()
    return x, y, z


def _heading(drivetrain: int, yaw_mode: Struct) -> Heading:
    return Heading(bool(yaw_mode["is_rate"]), math.radians(finite(yaw_mode["yaw_or_rate"])), drivetrain == 1)


class _Calls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine


class SimulationCalls(_Calls):
    def ping(self) -> bool:
        return True

    def getServerVersion(self) -> int:
        return 1

    def getMinRequiredClientVersion(self) -> int:
        return 1

    def getSettingsString(self) -> str:
        return self._engine.airsim.text

    def listVehicles(self) -> Later:
        return self._engine.at_next_tick(lambda: list(self._engine.fleet.drones)).result

    def simIsPaused(self) -> bool:
        return self._engine.fleet.paused

    def simPause(self, paused: bool) -> None:
        self._engine.fleet.run_for(0 if paused else math.inf)
        self._engine.game_paused = paused

    def simContinueForTime(self, seconds: float) -> Later:
        """Any frame that ends from now on counts as its own, even one that was under way."""
        engine, fleet = self._engine, self._engine.fleet
        wall_s, frames_ended = float(finite(seconds)), engine.frames_ended
        if fleet.paused:
            engine.game_paused = False
        fleet.run_for(wall_s)

        def finish() -> None:
            fleet.await_pause()
            engine.await_frame_end(frames_ended)
            engine.game_paused = engine.fleet is fleet

        return finish

    def simContinueForFrames(self, frames: int) -> Later:
        engine, left = self._engine, int(frames)

        def count() -> Any:
            nonlocal left
            left -= 1
            return engine.at_next_tick(count) if left > 0 else self.simPause(True)

        self.simPause(False)
        first = engine.at_next_tick(count)

        def finish() -> None:
            future = first
            while future is not None:
                future = future.result()

        return finish

    def reset(self) -> Later:
        def run() -> None:
            fleet = self._engine.fleet
            with fleet.lock:
                for drone in fleet.drones.values():
                    drone.reset(fleet.stamp_ns)

        return self._engine.at_next_tick(run).result

    def simAddVehicle(self, name: str, vehicle_type: str, pose: Struct, pawn_path: str) -> Later:
        vehicle = vehicle_settings(self._engine.airsim.document, name, {"VehicleType": vehicle_type})
        vehicle.start[:] = airsim_types.read_pose(pose)

        def run() -> bool:
            fleet = self._engine.fleet
            if name.lower() in {"", *map(str.lower, self._objects())}:
                raise Refusal(f"a second actor named '{name}' would have crashed CARLA-Air")
            # Unreal keeps the first spelling of a name's stem, and AirSim then misses its settings.
            stem, *others = (re.sub(r"_\d+$", "", text) for text in (name, *self._objects()))
            if any(other != stem and other.lower() == stem.lower() for other in others):
                raise Refusal(f"Unreal would respell '{name}', which can crash CARLA-Air")
            with fleet.lock:
                fleet.add(vehicle)
            return True

        return self._engine.at_next_tick(run).result

    def _objects(self) -> dict[str, Array]:
        """The poses of Unreal's actors, by name."""
        engine = self._engine
        things: list[Any] = [*engine.frame.bodies, *engine.frame.level.scenery.pieces]
        return {
            _PLAYER_START: make_pose(engine.fleet.ned_origin, yaw=engine.options.start_yaw),
            **{thing.name: thing.pose for thing in things},
            **{name: drone.pawn for name, drone in engine.fleet.drones.items()},
        }

    def simListSceneObjects(self, pattern: str) -> Later:
        return self._engine.at_next_tick(
            lambda: list(filter(re.compile(pattern).fullmatch, self._objects()))
        ).result

    def simGetObjectPose(self, name: str) -> Later:
        """About the player start. An unknown name gives NaN, as in AirSim."""

        def run() -> Struct:
            if (pose := self._objects().get(name)) is None:
                return {
                    "position": airsim_types.vector([math.nan] * 3),
                    "orientation": airsim_types.quaternion(*[math.nan] * 3),
                }
            return airsim_types.pose(pose, self._engine.fleet.ned_origin)

        return self._engine.at_next_tick(run).result

    def _place(self, vehicle: str, pose: Struct, ignore_collision: bool, **motion: Any) -> None:
        matrix, fleet = airsim_types.read_pose(pose), self._engine.fleet
        pitch, yaw, roll = np.radians(angles_deg(matrix)).tolist()
        with fleet.lock:
            drone = fleet.find(vehicle)
            position = _triple(matrix[:3, 3] * FLIP_Z)
            state = drone.state._replace(position=position, angles=(roll, pitch, yaw), **motion)
            drone.place(state, ignore_collision)

    def simSetVehiclePose(self, pose: Struct, ignore_collision: bool, vehicle: str) -> None:
        """It keeps its velocity."""
        self._place(vehicle, pose, ignore_collision)

    def simSetKinematics(self, state: Struct, ignore_collision: bool, vehicle: str) -> None:
        keys = {
            **{"velocity": "linear_velocity", "acceleration": "linear_acceleration"},
            **{"body_rates": "angular_velocity", "body_acceleration": "angular_acceleration"},
        }
        motion = {
            field: _triple(airsim_types.read_vector(state[key])) if key in state else ZERO
            for field, key in keys.items()
        }
        self._place(vehicle, state, ignore_collision, **motion)


class FlightCalls(_Calls):
    def _fly(self, vehicle: str, script_of: Callable[[Read], Script]) -> Later:
        fleet = self._engine.fleet
        with fleet.lock:
            drone = fleet.find(vehicle)
            move = drone.moves.add(script_of(lambda: drone.state), fleet.stamp_ns)

        def answer() -> bool:
            time.sleep(_HAND_OVER_S)
            with fleet.lock:
                drone.moves.hand_over(fleet.stamp_ns)
            move.is_answered.wait()
            return move.answer

        return answer

    def enableApiControl(self, enabled: bool, vehicle: str) -> None:
        """No autopilot is connected to a PX4 or ArduPilot vehicle, so nothing can fly it."""
        drone = self._engine.fleet.find(vehicle)
        if drone.settings.has_external_autopilot:
            raise Refusal(f"no autopilot is connected to {drone.name}")
        drone.controller.enable_api_control(enabled and drone.settings.allow_api_always)

    def isApiControlEnabled(self, vehicle: str) -> bool:
        return self._engine.fleet.find(vehicle).controller.has_api_control

    def armDisarm(self, armed: bool, vehicle: str) -> bool:
        return self._engine.fleet.find(vehicle).controller.arm(armed)

    def cancelLastTask(self, vehicle: str) -> None:
        fleet = self._engine.fleet
        with fleet.lock:
            fleet.find(vehicle).moves.cancel(fleet.stamp_ns)

    def takeoff(self, timeout_s: float, vehicle: str) -> Later:
        state = self._engine.fleet.find(vehicle).state
        if (speed := math.hypot(*state.velocity)) > 0.05:
            raise Refusal(
                f"Cannot perform takeoff because vehicle is already moving with velocity {speed:f} m/s"
            )
        north, east, down = state.position
        target, timeout_s = (north, east, down - _TAKEOFF_M), float(timeout_s)
        return self._fly(vehicle, lambda read: flight.go_to(read, target, 0.5, timeout_s, Heading()))

    def land(self, timeout_s: float, vehicle: str) -> Later:
        timeout_s = float(timeout_s)
        return self._fly(vehicle, lambda read: flight.land(read, timeout_s))

    def hover(self, vehicle: str) -> Later:
        return self._fly(vehicle, lambda _: flight.hover())

    def moveByVelocity(
        self, vx: float, vy: float, vz: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Later:
        goal, seconds = _heading(drivetrain, yaw_mode).goal(_triple((vx, vy, vz))), float(seconds)
        return self._fly(vehicle, lambda read: flight.keep(read, goal, seconds))

    def moveByVelocityBodyFrame(
        self, vx: float, vy: float, vz: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Later:
        """As in AirSim, the velocity is turned once, by the yaw at the time of the call."""
        yaw = self._engine.fleet.find(vehicle).state.angles[2]
        north, east = vx * math.cos(yaw) - vy * math.sin(yaw), vx * math.sin(yaw) + vy * math.cos(yaw)
        return self.moveByVelocity(north, east, vz, seconds, drivetrain, yaw_mode, vehicle)

    def moveByVelocityZ(
        self, vx: float, vy: float, z: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Later:
        goal, seconds = _heading(drivetrain, yaw_mode).goal(_triple((vx, vy, z)), True), float(seconds)
        return self._fly(vehicle, lambda read: flight.keep(read, goal, seconds))

    def moveToPosition(
        self, x: float, y: float, z: float, speed: float, timeout_s: float, drivetrain: int, yaw_mode: Struct,
        lookahead: float, adaptive_lookahead: float, vehicle: str,
    ) -> Later:  # fmt: skip
        path = (_triple((x, y, z)), float(finite(speed)), float(timeout_s), _heading(drivetrain, yaw_mode))
        if drivetrain == 1 and yaw_mode["is_rate"]:
            raise Refusal("Yaw cannot be specified as rate if drivetrain is ForwardOnly")
        return self._fly(vehicle, lambda read: flight.go_to(read, *path))

    def moveToZ(
        self, z: float, speed: float, timeout_s: float, yaw_mode: Struct, lookahead: float,
        adaptive_lookahead: float, vehicle: str,
    ) -> Later:  # fmt: skip
        x, y, _ = self._engine.fleet.find(vehicle).state.position
        return self.moveToPosition(
            x, y, z, speed, timeout_s, 0, yaw_mode, lookahead, adaptive_lookahead, vehicle
        )
