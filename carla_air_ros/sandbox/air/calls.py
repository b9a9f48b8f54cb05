"""AirSim's RPC calls that control the simulation and fly the drones.

A call that has to wait returns a `Deferred` function. The server runs that function on a thread of its own,
and replies with its result.
"""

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
from .flight import GoalGenerator, StateGetter, YawControl
from .settings import vehicle_settings

Deferred = Callable[[], Any]
_CANCEL_DELAY_S = 0.001  # for a cancelled move to notice that, and to give up its lock
_TAKEOFF_M = 2.0
_PLAYER_START = "PlayerStart"


def _triple(values: Any) -> Triple:
    x, y, z = finite(values, 3).tolist()
    return x, y, z


def _yaw_control(drivetrain: int, yaw_mode: Struct) -> YawControl:
    return YawControl(
        bool(yaw_mode["is_rate"]), math.radians(finite(yaw_mode["yaw_or_rate"])), drivetrain == 1
    )


class _Calls:
    """The base of a group of RPC calls. Each public method has the name of its call."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine


class SimulationCalls(_Calls):
    """The RPC calls that pause, step, reset and query the simulation, and add or teleport vehicles."""

    def ping(self) -> bool:
        return True

    def getServerVersion(self) -> int:
        return 1

    def getMinRequiredClientVersion(self) -> int:
        return 1

    def getSettingsString(self) -> str:
        return self._engine.airsim_settings.text

    def listVehicles(self) -> Deferred:
        return self._engine.at_next_tick(lambda: list(self._engine.fleet.drones)).result

    def simIsPaused(self) -> bool:
        return self._engine.fleet.paused

    def simPause(self, paused: bool) -> None:
        self._engine.fleet.run_for(0 if paused else math.inf)
        self._engine.game_paused = paused

    def simContinueForTime(self, seconds: float) -> Deferred:
        """Run for a time, then pause at the end of a tick. A tick that was already under way counts too."""
        engine, fleet = self._engine, self._engine.fleet
        wall_s, ticks_ended = float(finite(seconds)), engine.ticks_ended
        if fleet.paused:
            engine.game_paused = False
        fleet.run_for(wall_s)

        def finish() -> None:
            fleet.await_pause()
            engine.await_tick_end(ticks_ended)
            engine.game_paused = engine.fleet is fleet

        return finish

    def simContinueForFrames(self, frames: int) -> Deferred:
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

    def simSetWind(self, wind: Struct) -> None:
        engine_name = self._engine.airsim_settings.physics_engine
        if engine_name not in ("FastPhysicsEngine", "ExternalPhysicsEngine"):
            raise Refusal(
                f"without a physics engine named '{engine_name}', this would have crashed CARLA-Air"
            )
        self._engine.fleet.set_wind(_triple(airsim_types.read_vector(wind)))

    def reset(self) -> Deferred:
        def run() -> None:
            fleet = self._engine.fleet
            with fleet.lock:
                for drone in fleet.drones.values():
                    drone.reset(fleet.stamp_ns)

        return self._engine.at_next_tick(run).result

    def simAddVehicle(self, name: str, vehicle_type: str, pose: Struct, pawn_path: str) -> Deferred:
        vehicle = vehicle_settings(self._engine.airsim_settings.document, name, {"VehicleType": vehicle_type})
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
        things: list[Any] = [*engine.scene.bodies, *engine.scene.level.scenery.pieces]
        return {
            _PLAYER_START: make_pose(engine.fleet.ned_origin, yaw=engine.options.start_yaw),
            **{thing.name: thing.pose for thing in things},
            **{name: drone.pawn for name, drone in engine.fleet.drones.items()},
        }

    def simListSceneObjects(self, pattern: str) -> Deferred:
        return self._engine.at_next_tick(
            lambda: list(filter(re.compile(pattern).fullmatch, self._objects()))
        ).result

    def simGetObjectPose(self, name: str) -> Deferred:
        """An actor's pose relative to the player start. An unknown name gives NaN, as in AirSim."""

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
        """Teleport a drone. The drone keeps its velocity."""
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


class MoveCalls(_Calls):
    """The base of a group of RPC calls that fly a drone."""

    def _fly(self, vehicle: str, make_goals: Callable[[StateGetter], GoalGenerator]) -> Deferred:
        fleet = self._engine.fleet
        with fleet.lock:
            drone = fleet.find(vehicle)
            move = drone.moves.add(make_goals(lambda: drone.state), fleet.stamp_ns)
            is_cancelling = drone.moves.is_cancelled

        def answer() -> bool:
            if is_cancelling:
                time.sleep(_CANCEL_DELAY_S)
                with fleet.lock:
                    drone.moves.end_cancelled(fleet.stamp_ns)
            move.is_answered.wait()
            return move.answer

        return answer


class FlightCalls(MoveCalls):
    """The RPC calls that take control of a drone, arm it and fly it."""

    def enableApiControl(self, enabled: bool, vehicle: str) -> None:
        """Take or release control. A PX4 or ArduPilot vehicle refuses, since no autopilot is connected."""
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

    def takeoff(self, timeout_s: float, vehicle: str) -> Deferred:
        state = self._engine.fleet.find(vehicle).state
        if (speed := math.hypot(*state.velocity)) > 0.05:
            raise Refusal(
                f"Cannot perform takeoff because vehicle is already moving with velocity {speed:f} m/s"
            )
        north, east, down = state.position
        target, timeout_s = (north, east, down - _TAKEOFF_M), float(timeout_s)
        return self._fly(
            vehicle, lambda get_state: flight.go_to(get_state, target, 0.5, timeout_s, YawControl())
        )

    def land(self, timeout_s: float, vehicle: str) -> Deferred:
        timeout_s = float(timeout_s)
        return self._fly(vehicle, lambda get_state: flight.land(get_state, timeout_s))

    def hover(self, vehicle: str) -> Deferred:
        return self._fly(vehicle, lambda _: flight.hover())

    def moveByVelocity(
        self, vx: float, vy: float, vz: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Deferred:
        goal, seconds = _yaw_control(drivetrain, yaw_mode).goal(_triple((vx, vy, vz))), float(seconds)
        return self._fly(vehicle, lambda get_state: flight.hold_goal(get_state, goal, seconds))

    def moveByVelocityBodyFrame(
        self, vx: float, vy: float, vz: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Deferred:
        """Fly at a body-frame velocity. As in AirSim, it is rotated once, by the yaw at the call."""
        yaw = self._engine.fleet.find(vehicle).state.angles[2]
        north, east = vx * math.cos(yaw) - vy * math.sin(yaw), vx * math.sin(yaw) + vy * math.cos(yaw)
        return self.moveByVelocity(north, east, vz, seconds, drivetrain, yaw_mode, vehicle)

    def moveByVelocityZ(
        self, vx: float, vy: float, z: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Deferred:
        goal, seconds = _yaw_control(drivetrain, yaw_mode).goal(_triple((vx, vy, z)), True), float(seconds)
        return self._fly(vehicle, lambda get_state: flight.hold_goal(get_state, goal, seconds))

    def moveToPosition(
        self, x: float, y: float, z: float, speed: float, timeout_s: float, drivetrain: int, yaw_mode: Struct,
        lookahead: float, adaptive_lookahead: float, vehicle: str,
    ) -> Deferred:  # fmt: skip
        yaw_control = _yaw_control(drivetrain, yaw_mode)
        path = (_triple((x, y, z)), float(finite(speed)), float(timeout_s), yaw_control)
        if drivetrain == 1 and yaw_mode["is_rate"]:
            raise Refusal("Yaw cannot be specified as rate if drivetrain is ForwardOnly")
        return self._fly(vehicle, lambda get_state: flight.go_to(get_state, *path))

    def moveToZ(
        self, z: float, speed: float, timeout_s: float, yaw_mode: Struct, lookahead: float,
        adaptive_lookahead: float, vehicle: str,
    ) -> Deferred:  # fmt: skip
        x, y, _ = self._engine.fleet.find(vehicle).state.position
        return self.moveToPosition(
            x, y, z, speed, timeout_s, 0, yaw_mode, lookahead, adaptive_lookahead, vehicle
        )
