"""CARLA's radar, as a cloud in upstream's layout."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.cloud import XYZ, CloudOutlet, point_type
from carla_air_ros.messages.hub import Group

_POINT = point_type(
    32, **XYZ, Range=("<f4", 12), Velocity=("<f4", 16), AzimuthAngle=("<f4", 20), ElevationAngle=("<f4", 28)
)


class Radar(Sensor):
    def set_up(self, group: Group) -> None:
        self._cloud = CloudOutlet(group, "", self.entity.path, _POINT)
        self.outlet = self._cloud.outlet

    def publish(self, tick: Tick, data: Any) -> None:
        velocity, carla_azimuth, elevation, range_m = np.frombuffer(data.raw_data, "<f4").reshape(-1, 4).T
        azimuth, level_m = frames.ros_from_carla_yaw(carla_azimuth), range_m * np.cos(elevation)
        xyz = level_m * np.cos(azimuth), level_m * np.sin(azimuth), range_m * np.sin(elevation)
        columns = np.array((*xyz, range_m, velocity, azimuth, np.zeros_like(azimuth), elevation))
        self._cloud.send(tick.stamp, columns.T.copy())
