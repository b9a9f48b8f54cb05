"""What AirSim's cameras are mounted on: a drone, or the world."""

from carla_air_ros import frames
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import MAP, as_token
from carla_air_ros.rig.cameras import CameraSpec
from carla_air_ros.ros.endpoints import EndpointGroup

EXTERNAL = "external"


class DroneCarrier:
    """A drone, as its cameras see it. `address` ends each of AirSim's camera calls."""

    def __init__(self, drone: Drone) -> None:
        self._drone = drone
        self.name = self.frame = drone.name
        self.address = (drone.spec.name, False)
        self.specs, self.group, self.mounts = drone.spec.cameras, drone.group, drone.mounts

    def new_frame(self, wanted: str) -> str:
        return self._drone.new_frame(wanted, "camera")

    @property
    def origin_in_map(self) -> Vector:
        return self._drone.origin_in_map

    @property
    def start(self) -> Pose:
        return self._drone.start

    def pose_at(self, tick: AirTick) -> Pose:
        return tick.poses[self.name]


class WorldCarrier:
    """The carrier of `ExternalCameras`. Their NED origin is that of CARLA's world, not the player start."""

    name, frame, address = EXTERNAL, MAP, ("", True)
    origin_in_map, start = frames.ZERO, Pose()

    def __init__(self, specs: list[CameraSpec], group: EndpointGroup) -> None:
        self.specs, self.group = specs, group
        self.mounts: list[Transform] = []
        self._taken: set[str] = set()

    def new_frame(self, wanted: str) -> str:
        token = as_token(wanted, "camera")
        while {token, f"{token}_link"} & self._taken:
            token = f"{token.rstrip('_')}_camera"
        self._taken |= {token, f"{token}_link"}
        return token

    def pose_at(self, tick: AirTick) -> Pose:
        return self.start


Carrier = DroneCarrier | WorldCarrier
