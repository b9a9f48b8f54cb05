"""The Python client of the bridge: command vehicles, step the world and read sensors.

    with connect(sandbox=True) as sim:
        car = sim.car()
        car.set_velocity(3.0, 0.1)
        sim.step()
        image = car.read("rgb_front")

docs/python-api.md is the reference.
"""

from carla_air_ros.client.car_and_drone import BEHIND_M, LEAST_HEIGHT_M, CarAndDrone, station_of
from carla_air_ros.client.connection import connect
from carla_air_ros.client.decoding import cloud_array, image_array, motion_of, raw_stamp_ns, stamp_ns
from carla_air_ros.client.local_sandbox import SandboxConfig
from carla_air_ros.client.node import (
    ATTACH_S,
    DISCOVERY_S,
    EXIT_TIMEOUT_S,
    LATCHED,
    TIMEOUT_S,
    ClientNode,
    required_type,
)
from carla_air_ros.client.objects import ObjectDecoder, Objects
from carla_air_ros.client.sensor import Sensor
from carla_air_ros.client.sensor_owner import SensorOwner, mount
from carla_air_ros.client.simulation import Simulation, weather_presets
from carla_air_ros.client.vehicles import Car, Drone, Entity, Waypoint

__all__ = [
    "ATTACH_S",
    "BEHIND_M",
    "DISCOVERY_S",
    "EXIT_TIMEOUT_S",
    "LATCHED",
    "LEAST_HEIGHT_M",
    "TIMEOUT_S",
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
    "Waypoint",
    "cloud_array",
    "connect",
    "image_array",
    "motion_of",
    "mount",
    "raw_stamp_ns",
    "required_type",
    "stamp_ns",
    "station_of",
    "weather_presets",
]
