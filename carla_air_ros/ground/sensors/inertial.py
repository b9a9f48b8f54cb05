"""CARLA's IMU and GNSS."""

import math
from typing import Any

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.geo import METRES_PER_DEGREE
from carla_air_ros.ground import convert
from carla_air_ros.ground.feed import Imposed
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.hub import Group
from carla_air_ros.messages.motion import covariance, fix_outlet, imu_outlet

# The accelerometer is a second difference of position, so a start or a teleport spoils two samples.
SPOILT_SAMPLES = 2
GRAVITY_M_S2 = 9.81  # CARLA's


class Imu(Sensor):
    def set_up(self, group: Group) -> None:
        number = self.entity.number
        self._spread = np.abs(
            [[number(f"noise_{k}_stddev_{axis}") for axis in "xyz"] for k in ("gyro", "accel")]
        )
        x, y, z = (number(f"noise_gyro_bias_{axis}") for axis in "xyz")
        self._bias = np.array([frames.ros_from_carla_rate((x, y, z)), frames.ZERO])
        self._chance = np.random.default_rng([self.stage.parameters.seed, abs(int(number("noise_seed")))])
        gyro, accel = (self._spread**2).tolist()
        self.outlet = imu_outlet(group, "", self.entity.path, gyro, accel)
        self._spoilt, self._last_frame = SPOILT_SAMPLES, -1

    @property
    def wanted(self) -> bool:
        return True  # unheard, its history would go stale

    def publish(self, tick: Tick, data: Any) -> None:
        if self._last_frame <= self.entity.root.jumped_after_frame < tick.frame:
            self._spoilt = SPOILT_SAMPLES
        self._last_frame = tick.frame
        if self._spoilt:
            self._spoilt -= 1
        elif imposed := tick.imposed.get(self.entity.root.id):
            self._publish_imposed(tick, convert.pose_of(data.transform), imposed)
        elif self.outlet.wanted:
            orientation, gyro = convert.pose_of(data.transform).orientation, data.gyroscope
            rate = frames.ros_from_carla_rate((gyro.x, gyro.y, gyro.z))
            parent = tick.motion(self.entity.parent.id) if self.entity.parent else None
            if parent and (body := tick.motion(self.entity.root.id)):
                noise = frames.add(rate, _noiseless_rate(parent, orientation), -1.0)
                rate = frames.add(frames.unrotate(orientation, body.angular_velocity), noise)
            self.outlet.send_values(*tick.stamp, *orientation, *rate, *convert.vector_of(data.accelerometer))

    def _publish_imposed(self, tick: Tick, pose: Pose, imposed: Imposed) -> None:
        """Without physics CARLA's gyroscope is dead, and its accelerometer is a tick late and rough."""
        force = frames.add(imposed.acceleration_at(pose.position), (0.0, 0.0, GRAVITY_M_S2))
        exact = [frames.unrotate(pose.orientation, v) for v in (imposed.motion.angular_velocity, force)]
        noisy = self._chance.normal(self._bias + exact, self._spread)
        self.outlet.send_values(*tick.stamp, *pose.orientation, *noisy.ravel().tolist())


def _noiseless_rate(parent: frames.Motion, orientation: frames.Quaternion) -> frames.Vector:
    """As CARLA has it: its parent's, which is 0 for a sensor, and turned by the mount instead of back."""
    mount = frames.multiply(frames.inverse(parent.pose.orientation), orientation)
    return frames.rotate(mount, frames.unrotate(parent.pose.orientation, parent.angular_velocity))


class Gnss(Sensor):
    """CARLA's own fix mirrors the map north to south, so only its noise is kept."""

    def set_up(self, group: Group) -> None:
        self.outlet = fix_outlet(group, "", self.entity.path)
        axes = ("lon", "lat", "alt")
        east_deg, north_deg, up_m = (self.entity.number(f"noise_{axis}_stddev") for axis in axes)
        narrowing = math.cos(math.radians(self.stage.simulator.geography.origin.latitude_deg))
        spread_m = (east_deg * METRES_PER_DEGREE * narrowing, north_deg * METRES_PER_DEGREE, up_m)
        self._covariance = covariance([metres**2 for metres in spread_m])
        self._is_noisy = any(spread_m) or any(self.entity.number(f"noise_{axis}_bias") for axis in axes)

    def publish(self, tick: Tick, data: Any) -> None:
        simulator, location = self.stage.simulator, data.transform.location
        fix: frames.Vector = simulator.geography.fix(convert.vector_of(location))
        if self._is_noisy:
            exact = simulator.map.transform_to_geolocation(location)
            measured = (data.latitude, data.longitude, data.altitude)
            fix = frames.add(
                fix, frames.add(measured, (exact.latitude, exact.longitude, exact.altitude), -1.0)
            )
        self.outlet.send_values(*tick.stamp, 0, *fix, *self._covariance)
