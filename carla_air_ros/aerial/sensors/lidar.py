"""AirSim's lidar. It scans between ticks, so its points are moved to where the sensor is at the tick."""

from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.sensors.base import PolledSensor
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.messages.cloud import XYZ, CloudPublisher, point_type

SCAN_PERIOD_NS = 100_000_000


class Lidar(PolledSensor):
    """A lidar, which gives a whole scan ten times per second."""

    method = "getLidarData"

    def set_up(self) -> None:
        self._cloud = CloudPublisher(self.group, self.topic, self.frame, point_type(12, **XYZ))
        self.publisher = self._cloud.publisher
        self._is_local = self.spec.section.values.get("DataFrame") == "SensorLocalFrame"

    def is_due(self, air_ns: int) -> bool:
        return air_ns >= self.last_air_ns + 0.9 * SCAN_PERIOD_NS and self.publisher.has_subscribers

    def publish(self, tick: AirTick, sample: Struct) -> None:
        numbers = np.array(sample["point_cloud"], np.float32)
        given_in = self.drone.ned_frame
        if self._is_local:
            given_in = frames.compose(given_in, airsim_types.pose_of(sample["pose"]))
        sensor = frames.compose(self.drone.motion.pose, self.spec.mount)
        # Arrays of x, y and z stand in for one point's numbers. An empty scan holds one number.
        columns: Any = tuple(numbers[: len(numbers) // 3 * 3].reshape(-1, 3).T)
        points = frames.compose(frames.relative(sensor, given_in), frames.Pose(columns)).position
        self._cloud.publish(tick.stamp, np.stack(points, axis=1).astype("<f4"))
