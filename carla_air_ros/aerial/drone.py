"""A drone with its pilot and all its sensors."""

from carla_air_ros.aerial.collisions import Collisions
from carla_air_ros.aerial.commands import DroneCommands, Locator
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.flight_controller import Pilot
from carla_air_ros.aerial.sensors import readings
from carla_air_ros.aerial.sensors.cameras import Cameras
from carla_air_ros.aerial.sensors.imu import Imu
from carla_air_ros.aerial.sensors.lidar import Lidar
from carla_air_ros.rig.document import Section
from carla_air_ros.rig.settings import SensorSpec

_READINGS: dict[str, type[readings.Reading]] = {
    "environment": readings.Environment,
    "barometer": readings.Barometer,
    "magnetometer": readings.Magnetometer,
    "gps": readings.Gps,
    "distance": readings.Distance,
    "lidar": Lidar,
}


class Aircraft:
    def __init__(self, context: AerialContext, drone: Drone, locate: Locator) -> None:
        self.drone = drone
        self.pilot = Pilot(drone, context)
        self.collisions = Collisions(drone, context)
        self.cameras = Cameras(context, drone)
        specs = [SensorSpec("environment", "environment", Section({}, "")), *drone.spec.sensors]
        self.readings = [_READINGS[s.kind](drone, s, context.time_map) for s in specs if s.kind in _READINGS]
        self.imus = [Imu(drone, spec, context.time_map) for spec in specs if spec.kind == "imu"]
        DroneCommands(self.pilot, locate, context.parameters.enable_stamped_cmd_vel)

    def close(self) -> None:
        self.pilot.close()
        self.cameras.close()
        self.drone.group.close()
