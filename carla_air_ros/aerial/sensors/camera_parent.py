"""What AirSim's cameras are mounted on: a drone, or the world."""

from carla_air_ros import frames
from carla_air_ros.aerial.drone_state import DroneState
from carla_air_ros.aerial.sensor_frames import SensorFrames
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.names import MAP
from carla_air_ros.rig.cameras import CameraSpec
from carla_air_ros.ros.endpoints import EndpointGroup

EXTERNAL = "external"


class DroneParent:
    """A drone as the parent of cameras. `address` is the last two arguments of AirSim's camera calls."""

    def __init__(self, drone: DroneState, group: EndpointGroup) -> None:
        self._drone = drone
        self.name = self.frame = drone.name
        self.address = (drone.spec.name, False)
        self.specs, self.group, self.sensor_frames = drone.spec.cameras, group, drone.sensor_frames

    @property
    def origin_in_map(self) -> Vector:
        return self._drone.origin_in_map

    @property
    def start(self) -> Pose:
        return self._drone.start

    def pose_at(self, tick: AirTick) -> Pose:
        return tick.poses[self.name]


class WorldParent:
    """The world as the parent of `ExternalCameras`. Their NED origin is CARLA's, not the player start."""

    name, frame, address = EXTERNAL, MAP, ("", True)
    origin_in_map, start = frames.ZERO, Pose()

    def __init__(self, specs: list[CameraSpec], group: EndpointGroup) -> None:
        self.specs, self.group, self.sensor_frames = specs, group, SensorFrames()

    def pose_at(self, tick: AirTick) -> Pose:
        return self.start


CameraParent = DroneParent | WorldParent
