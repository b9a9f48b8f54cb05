"""The Python client of the bridge: command vehicles, step the world and read sensors.

    with connect(sandbox=True) as sim:
        car = sim.car()
        car.set_velocity(3.0, 0.1)
        sim.step()
        image = car.read("rgb_front")

docs/python-api.md is the reference.
"""

from carla_air_ros.client.car_and_drone import BEHIND_M as BEHIND_M
from carla_air_ros.client.car_and_drone import LEAST_HEIGHT_M as LEAST_HEIGHT_M
from carla_air_ros.client.car_and_drone import CarAndDrone, station_of
from carla_air_ros.client.connection import connect
from carla_air_ros.client.decoding import cloud_array, image_array, motion_of, stamp_ns
from carla_air_ros.client.decoding import raw_image_array as raw_image_array
from carla_air_ros.client.decoding import raw_stamp_ns as raw_stamp_ns
from carla_air_ros.client.local_sandbox import SandboxConfig
from carla_air_ros.client.node import ATTACH_S as ATTACH_S
from carla_air_ros.client.node import DISCOVERY_S as DISCOVERY_S
from carla_air_ros.client.node import EXIT_TIMEOUT_S as EXIT_TIMEOUT_S
from carla_air_ros.client.node import LATCHED, ClientNode
from carla_air_ros.client.node import TIMEOUT_S as TIMEOUT_S
from carla_air_ros.client.node import UNDISCOVERED_NODE as UNDISCOVERED_NODE
from carla_air_ros.client.node import required_type as required_type
from carla_air_ros.client.objects import ObjectDecoder, Objects
from carla_air_ros.client.sensor import Sensor
from carla_air_ros.client.sensor import required_rgb as required_rgb
from carla_air_ros.client.sensor import required_sample as required_sample
from carla_air_ros.client.sensor_owner import SensorOwner, mount
from carla_air_ros.client.simulation import Simulation, weather_presets
from carla_air_ros.client.traffic_lights import TrafficLight
from carla_air_ros.client.vehicles import Car, Drone, Entity, Waypoint

# The public names. The others above are for this package's own tools and tasks.
__all__ = [
    "LATCHED",
    "Car",
    "CarAndDrone",
    "ClientNode",
    "Drone",
    "Entity",
    "ObjectDecoder",
    "Objects",
    "SandboxConfig",
    "Sensor",
    "SensorOwner",
    "Simulation",
    "TrafficLight",
    "Waypoint",
    "cloud_array",
    "connect",
    "image_array",
    "motion_of",
    "mount",
    "stamp_ns",
    "station_of",
    "weather_presets",
]
