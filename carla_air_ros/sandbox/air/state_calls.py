"""AirSim's getters of a drone's true state. They never wait for a tick."""

from ..engine import Engine
from . import earth, wire
from .drone import HALF, Drone
from .flight import State
from .wire import FLIP_Z, Struct

_NO_RC = {
    **dict.fromkeys(("pitch", "roll", "throttle", "yaw", "left_z", "right_z"), 0.0),
    **{"timestamp": 0, "switches": 0, "vendor_id": "", "is_initialized": False, "is_valid": False},
}


def _kinematics(state: State) -> Struct:
    return {
        "position": wire.vector(state.position),
        "orientation": wire.quaternion(*state.angles),
        "linear_velocity": wire.vector(state.velocity),
        "angular_velocity": wire.vector(state.body_rates),
        "linear_acceleration": wire.vector(state.acceleration),
        "angular_acceleration": wire.vector(state.body_acceleration),
    }


def _collision(drone: Drone) -> Struct:
    stamp_ns, name, actor_id, normal, depth, at = drone.contact or (0, "", -1, (0, 0, 0), 0.0, (0, 0, 0))
    return {
        "has_collided": drone.has_collided,
        "penetration_depth": depth,
        "time_stamp": stamp_ns,
        "normal": wire.vector(normal),
        "impact_point": wire.vector(p - n * half for p, n, half in zip(at, normal, HALF, strict=True)),
        "position": wire.vector(at),
        "object_name": name,
        "object_id": actor_id,
    }


def _home(engine: Engine, drone: Drone) -> earth.Fix:
    """The spawn point, which is half the drone's height above its NED origin."""
    return earth.fix_at(engine.airsim.origin_geopoint, ((drone.origin + (0, 0, HALF[2])) * FLIP_Z).tolist())


def fix_of(engine: Engine, drone: Drone, state: State) -> earth.Fix:
    return earth.fix_at(_home(engine, drone), state.position)


class StateCalls:
    """The calls that read a drone's physics or its pawn."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def getHomeGeoPoint(self, vehicle: str) -> Struct:
        return wire.geo_point(_home(self._engine, self._engine.fleet.find(vehicle)))

    def getMultirotorState(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        state = drone.state
        return {
            "collision": _collision(drone),
            "kinematics_estimated": _kinematics(state),
            "gps_location": wire.geo_point(fix_of(self._engine, drone, state)),
            "timestamp": state.stamp_ns,
            "landed_state": int(not state.landed),
            "rc_data": _NO_RC,
            **{"ready": True, "ready_message": "", "can_arm": True},
        }

    def simGetGroundTruthKinematics(self, vehicle: str) -> Struct:
        return _kinematics(self._engine.fleet.find(vehicle).state)

    def simGetGroundTruthEnvironment(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        state = drone.state
        fix = fix_of(self._engine, drone, state)
        return {
            "position": wire.vector(state.position),
            "geo_point": wire.geo_point(fix),
            "gravity": wire.vector((0, 0, earth.GRAVITY)),
            **dict(zip(("air_pressure", "temperature", "air_density"), earth.air_at(fix[2]), strict=True)),
        }

    def simGetVehiclePose(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        return wire.pose(drone.pawn, drone.origin)

    def simGetCollisionInfo(self, vehicle: str) -> Struct:
        with self._engine.fleet.lock:
            drone = self._engine.fleet.find(vehicle)
            info, drone.has_collided = _collision(drone), False
        return info
