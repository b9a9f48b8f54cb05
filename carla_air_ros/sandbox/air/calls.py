"""AirSim's calls that act or wait. One that waits returns a function, which gets a thread of its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import angles_deg, finite
from . import flight, wire
from .flight import Heading, State, Task, Triple
from .settings import vehicle_settings
from .wire import FLIP_Z, Struct

Later = Callable[[], Any]


def _triple(values: Any) -> Triple:
    x, y, z = finite(values, 3).tolist()
    return x, y, z


def _heading(drivetrain: int, yaw_mode: Struct) -> Heading:
    if drivetrain == 1 and yaw_mode["is_rate"]:
        raise Refusal("Yaw cannot be specified as rate if drivetrain is ForwardOnly")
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
        engine, fleet = self._engine, self._engine.fleet
        wall_s = float(finite(seconds))
        engine.game_paused = False
        new_frame = engine.at_next_tick(lambda: None)
        fleet.run_for(wall_s)

        def finish() -> None:
            fleet.await_pause()
            new_frame.result()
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
        vehicle.start[:] = wire.read_pose(pose)

        def run() -> bool:
            fleet = self._engine.fleet
            with fleet.lock:
                if not name or name in fleet.drones:
                    return False
                fleet.add(vehicle)
            return True

        return self._engine.at_next_tick(run).result

    def simGetObjectPose(self, name: str) -> Later:
        """About the player start. An unknown name gives NaN, as in AirSim."""

        def run() -> Struct:
            frame = self._engine.frame
            things: list[Any] = [*frame.bodies, *frame.level.scenery.pieces]
            pose = next((thing.pose for thing in things if thing.name == name), None)
            if pose is None:
                return {
                    "position": wire.vector([math.nan] * 3),
                    "orientation": wire.quaternion(*[math.nan] * 3),
                }
            return wire.pose(pose, self._engine.fleet.ned_origin)

        return self._engine.at_next_tick(run).result

    def _place(self, vehicle: str, pose: Struct, **motion: Any) -> None:
        matrix, fleet = wire.read_pose(pose), self._engine.fleet
        pitch, yaw, roll = np.radians(angles_deg(matrix)).tolist()
        with fleet.lock:
            drone = fleet.find(vehicle)
            position = _triple(matrix[:3, 3] * FLIP_Z)
            drone.place(
                drone.state._replace(position=position, angles=(roll, pitch, yaw), landed=False, **motion)
            )

    def simSetVehiclePose(self, pose: Struct, ignore_collision: bool, vehicle: str) -> None:
        """It keeps its velocity."""
        self._place(vehicle, pose)

    def simSetKinematics(self, state: Struct, ignore_collision: bool, vehicle: str) -> None:
        velocity, rates = (
            _triple(wire.read_vector(state[f"{kind}_velocity"])) for kind in ("linear", "angular")
        )
        self._place(vehicle, state, velocity=velocity, body_rates=rates)


class FlightCalls(_Calls):
    def _fly(self, vehicle: str, task: Task) -> Later:
        with self._engine.fleet.lock:
            self._engine.fleet.find(vehicle).begin(task)
        return task.wait

    def enableApiControl(self, enabled: bool, vehicle: str) -> None:
        self._engine.fleet.find(vehicle).api_control = enabled

    def isApiControlEnabled(self, vehicle: str) -> bool:
        return self._engine.fleet.find(vehicle).api_control

    def armDisarm(self, armed: bool, vehicle: str) -> bool:
        drone = self._engine.fleet.find(vehicle)
        if drone.api_control:
            drone.armed = armed
        return drone.api_control

    def cancelLastTask(self, vehicle: str) -> None:
        with self._engine.fleet.lock:
            self._engine.fleet.find(vehicle).cancel()

    def takeoff(self, timeout_s: float, vehicle: str) -> Later:
        state = self._engine.fleet.find(vehicle).state
        if (speed := math.hypot(*state.velocity)) > 0.05:
            raise Refusal(
                f"Cannot perform takeoff because vehicle is already moving with velocity {speed:f} m/s"
            )
        north, east, down = state.position
        return self._fly(vehicle, flight.go_to((north, east, down - 3), 2.0, float(timeout_s), Heading()))

    def land(self, timeout_s: float, vehicle: str) -> Later:
        return self._fly(vehicle, flight.land(float(timeout_s)))

    def hover(self, vehicle: str) -> Later:
        here = self._engine.fleet.find(vehicle).state.position
        return self._fly(vehicle, Task(0.0, lambda _: (0.0, 0.0, 0.0), Heading(), lambda _: True, here))

    def moveByVelocity(
        self, vx: float, vy: float, vz: float, seconds: float, drivetrain: int, yaw_mode: Struct, vehicle: str
    ) -> Later:
        velocity = _triple((vx, vy, vz))
        return self._fly(vehicle, Task(float(seconds), lambda _: velocity, _heading(drivetrain, yaw_mode)))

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
        north, east, down = _triple((vx, vy, z))

        def velocity(state: State) -> Triple:
            return north, east, flight.towards(state, (*state.position[:2], down), 5.0)[2]

        return self._fly(vehicle, Task(float(seconds), velocity, _heading(drivetrain, yaw_mode)))

    def moveToPosition(
        self, x: float, y: float, z: float, speed: float, timeout_s: float, drivetrain: int, yaw_mode: Struct,
        lookahead: float, adaptive_lookahead: float, vehicle: str,
    ) -> Later:  # fmt: skip
        heading = _heading(drivetrain, yaw_mode)
        return self._fly(
            vehicle, flight.go_to(_triple((x, y, z)), float(finite(speed)), float(timeout_s), heading)
        )

    def moveToZ(
        self, z: float, speed: float, timeout_s: float, yaw_mode: Struct, lookahead: float,
        adaptive_lookahead: float, vehicle: str,
    ) -> Later:  # fmt: skip
        x, y, _ = self._engine.fleet.find(vehicle).state.position
        return self.moveToPosition(
            x, y, z, speed, timeout_s, 0, yaw_mode, lookahead, adaptive_lookahead, vehicle
        )
