"""AirSim's lidar. It scans between ticks, so its points are moved to where the sensor is at the tick."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial.samples import LidarScan
from carla_air_ros.aerial.sensors.base import PolledSensor
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.messages.cloud import XYZ, CloudPublisher, point_type

SCAN_PERIOD_NS = 100_000_000


class Lidar(PolledSensor):
    """A lidar, which gives a whole scan ten times per second."""

    method = "getLidarData"
    needs_state = True

    def set_up(self) -> None:
        self._cloud = CloudPublisher(self.group, self.topic, self.frame, point_type(12, **XYZ))
        self.publisher = self._cloud.publisher
        self._is_local = self.spec.section.values.get("DataFrame") == "SensorLocalFrame"

    def is_due(self, air_ns: int) -> bool:
        return air_ns >= self.last_air_ns + 0.9 * SCAN_PERIOD_NS and self.publisher.has_subscribers

    def publish(self, tick: AirTick, sample: LidarScan) -> None:
        given_in = self.drone.ned_frame
        if self._is_local:
            given_in = frames.compose(given_in, sample.pose)
        sensor = frames.compose(self.drone.motion.pose, self.spec.mount)
        # Arrays of x, y and z stand in for one point's numbers.
        columns: Any = tuple(sample.points.T)
        points = frames.compose(frames.relative(sensor, given_in), frames.Pose(columns)).position
        self._cloud.publish(tick.stamp, np.stack(points, axis=1).astype("<f4"))
