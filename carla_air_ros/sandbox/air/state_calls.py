"""AirSim's getters of a drone's true state. They never wait for a tick."""

from ..engine import Engine
from . import airsim_types, earth
from .airframe import ZERO, Contact, State
from .airsim_types import Struct
from .drone import Drone

_NO_CONTACT = Contact(0, "", -1, ZERO, 0.0, ZERO, ZERO)
_NO_RC = {
    **dict.fromkeys(("pitch", "roll", "throttle", "yaw", "left_z", "right_z"), 0.0),
    **{"timestamp": 0, "switches": 0, "vendor_id": "", "is_initialized": False, "is_valid": False},
}


def _kinematics(state: State) -> Struct:
    return {
        "position": airsim_types.vector(state.position),
        "orientation": airsim_types.quaternion(*state.angles),
        "linear_velocity": airsim_types.vector(state.velocity),
        "angular_velocity": airsim_types.vector(state.body_rates),
        "linear_acceleration": airsim_types.vector(state.acceleration),
        "angular_acceleration": airsim_types.vector(state.body_acceleration),
    }


def _collision(contact: Contact, has_collided: bool) -> Struct:
    return {
        "has_collided": has_collided,
        "penetration_depth": contact.depth_m,
        "time_stamp": contact.stamp_ns,
        "normal": airsim_types.vector(contact.normal),
        "impact_point": airsim_types.vector(contact.point),
        "position": airsim_types.vector(contact.position),
        "object_name": contact.name,
        "object_id": contact.actor_id,
    }


_NEVER_FILLED_IN = _collision(_NO_CONTACT, False)  # AirSim leaves the collision of a state so


def fix_of(drone: Drone, state: State) -> earth.Fix:
    return earth.fix_at(drone.home, state.position)


class StateCalls:
    """The RPC calls that read the true state of a drone's physics body or pawn."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def getHomeGeoPoint(self, vehicle: str) -> Struct:
        return airsim_types.geo_point(self._engine.fleet.find(vehicle).home)

    def getMultirotorState(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        state = drone.state
        return {
            "collision": _NEVER_FILLED_IN,
            "kinematics_estimated": _kinematics(state),
            "gps_location": airsim_types.geo_point(fix_of(drone, state)),
            "timestamp": state.stamp_ns,
            "landed_state": int(drone.controller.is_flying),
            "rc_data": _NO_RC,
            # The official client's class also has `ready` and `can_arm`, but the server never sends them.
        }

    def simGetGroundTruthKinematics(self, vehicle: str) -> Struct:
        return _kinematics(self._engine.fleet.find(vehicle).state)

    def simGetGroundTruthEnvironment(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        state = drone.state
        fix = fix_of(drone, state)
        return {
            "position": airsim_types.vector(state.position),
            "geo_point": airsim_types.geo_point(fix),
            "gravity": airsim_types.vector((0, 0, earth.GRAVITY)),
            **dict(zip(("air_pressure", "temperature", "air_density"), earth.air_at(fix[2]), strict=True)),
        }

    def simGetVehiclePose(self, vehicle: str) -> Struct:
        drone = self._engine.fleet.find(vehicle)
        return airsim_types.pose(drone.pawn, drone.origin)

    def simGetCollisionInfo(self, vehicle: str) -> Struct:
        with self._engine.fleet.lock:
            drone = self._engine.fleet.find(vehicle)
            info = _collision(drone.contact or _NO_CONTACT, drone.has_collided)
            drone.has_collided = False
        return info
