"""CARLA's IMU and GNSS."""

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.geo import METRES_PER_DEGREE, Fix
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.client.state_buffer import ExternalMotion
from carla_air_ros.ground.entities import Origin
from carla_air_ros.ground.sensors.base import Sensor
from carla_air_ros.messages.motion import ImuPublisher, NavSatFixPublisher
from carla_air_ros.ros.endpoints import EndpointGroup

# The accelerometer is a second difference of position, so a start or a teleport invalidates two samples.
INVALID_SAMPLES = 2
GRAVITY_M_S2 = 9.81  # CARLA's
_GYROSCOPE, _ACCELEROMETER = 0, 1  # the rows of the IMU's noise tables


class _ImuSample(NamedTuple):
    """Angular velocity and specific force in the IMU's frame, with the force's rounding error."""

    rate: frames.Vector
    force: frames.Vector
    rounding_variances: frames.Vector


def _rng(sensor: Sensor) -> np.random.Generator:
    seeds = (sensor.context.seed, abs(int(sensor.entity.number("noise_seed"))))
    return np.random.default_rng([*seeds, *sensor.entity.type_id.encode()])


def _float32_spacing(value: float) -> float:
    return math.ulp(value) * 2**29  # a double has 29 more bits


def rounding_variances(pose: Pose, step_s: float) -> frames.Vector:
    """The variance of the rounding error of the server's accelerometer, on each of the IMU's axes.

    The acceleration is a second difference of float32 centimetres, each divided by the step squared and
    rounded again.
    """
    x = y = z = 0.0
    for axis, position_m in zip(((1, 0, 0), (0, 1, 0), (0, 0, 1)), pose.position, strict=True):
        quanta = (
            _float32_spacing(100 * position_m) / step_s**2,
            _float32_spacing(100 * position_m / step_s**2),
        )
        variance = (1 + 4 + 1) / 12 * (math.hypot(*quanta) / 100) ** 2
        dx, dy, dz = frames.unrotate(pose.orientation, axis)
        x, y, z = x + variance * dx * dx, y + variance * dy * dy, z + variance * dz * dz
    return x, y, z


class Imu(Sensor):
    """CARLA's IMU, with the errors of the server's gyroscope and accelerometer corrected."""

    def set_up(self, group: EndpointGroup) -> None:
        number = self.entity.number
        self._stddev = np.abs(
            [[number(f"noise_{k}_stddev_{axis}") for axis in "xyz"] for k in ("gyro", "accel")]
        )
        x, y, z = (number(f"noise_gyro_bias_{axis}") for axis in "xyz")
        self._bias = np.array([frames.ros_from_carla_rate((x, y, z)), frames.ZERO])
        self._rng = _rng(self)
        self._imu = ImuPublisher(group, "", self.entity.path, (self._stddev[_GYROSCOPE] ** 2).tolist())
        self.publisher = self._imu.publisher
        self._noise_variances = (self._stddev[_ACCELEROMETER] ** 2).tolist()
        self._positions: collections.deque[tuple[float, frames.Vector]] = collections.deque(maxlen=3)
        self._invalid_samples, self._last_tick_id = INVALID_SAMPLES, -1
        self._adds_noise = self.entity.origin is not Origin.FOREIGN and (
            self._stddev.any() or self._bias.any()
        )

    def restart(self) -> None:
        self._rng = _rng(self)

    @property
    def has_subscribers(self) -> bool:
        return True  # if it stopped, the positions that the server differentiates would be out of date

    def publish(self, tick: Tick, data: Any) -> None:
        if self.entity.root.was_teleported_between(self._last_tick_id, tick.id):
            self._invalid_samples = INVALID_SAMPLES
        self._last_tick_id = tick.id
        pose = convert.pose_of(data.transform)
        self._positions.append((tick.seconds, pose.position))
        if self._invalid_samples:
            self._invalid_samples -= 1
        elif self.publisher.has_subscribers and self.pace.passes(tick.seconds):
            external_motion = tick.external_motion.get(self.entity.root.id)
            rate, force, rounding = (
                self._from_external_motion(pose, external_motion)
                if external_motion
                else self._measured(tick, pose, data)
            )
            force_variances = frames.add(self._noise_variances, rounding)
            self._imu.publish(tick.stamp, pose.orientation, rate, force, force_variances)

    def _measured(self, tick: Tick, pose: Pose, data: Any) -> _ImuSample:
        gyro = data.gyroscope
        rate = frames.ros_from_carla_rate((gyro.x, gyro.y, gyro.z))
        parent = tick.motion(self.entity.parent.id) if self.entity.parent else None
        if parent and (body := tick.motion(self.entity.root.id)):
            noise = frames.subtract(rate, _noiseless_rate(parent, pose.orientation))
            rate = frames.add(frames.unrotate(pose.orientation, body.angular_velocity), noise)
        force = convert.vector_of(data.accelerometer)
        if self._adds_noise:
            rate, force = self._noisy(_GYROSCOPE, rate), self._noisy(_ACCELEROMETER, force)
        if self.samples_at_every(tick):
            return _ImuSample(rate, force, rounding_variances(pose, tick.step_s))
        # Another client's IMU with a `sensor_tick`. The server assumes that its samples are one tick apart.
        times_s, positions = (np.array(column) for column in zip(*self._positions, strict=True))
        before, after = np.diff(positions, axis=0) / np.diff(times_s)[:, None]
        step_s = (times_s[2] - times_s[0]) / 2
        force = self._force(pose, tuple((after - before) / step_s))
        return _ImuSample(rate, force, rounding_variances(pose, step_s))

    def _from_external_motion(self, pose: Pose, external_motion: ExternalMotion) -> _ImuSample:
        """Without physics, CARLA's gyroscope reads 0, and its accelerometer is noisy and one tick late."""
        rate = self._noisy(
            _GYROSCOPE, frames.unrotate(pose.orientation, external_motion.motion.angular_velocity)
        )
        return _ImuSample(
            rate, self._force(pose, external_motion.acceleration_at(pose.position)), frames.ZERO
        )

    def _force(self, pose: Pose, acceleration: frames.Vector) -> frames.Vector:
        force = frames.add(acceleration, (0.0, 0.0, GRAVITY_M_S2))
        return self._noisy(_ACCELEROMETER, frames.unrotate(pose.orientation, force))

    def _noisy(self, instrument: int, exact: frames.Vector) -> frames.Vector:
        x, y, z = self._rng.normal(self._bias[instrument] + exact, self._stddev[instrument]).tolist()
        return x, y, z


def _noiseless_rate(parent: frames.Motion, orientation: frames.Quaternion) -> frames.Vector:
    """What CARLA's gyroscope reads before noise is added.

    CARLA takes the parent's rate, which is 0 if the parent is a sensor. It then rotates that rate by the
    mount's rotation, where the inverse rotation would be correct.
    """
    mount = frames.multiply(frames.inverse(parent.pose.orientation), orientation)
    return frames.rotate(mount, frames.unrotate(parent.pose.orientation, parent.angular_velocity))


class Gnss(Sensor):
    """The GNSS receiver. The bridge computes the fix and its noise, since CARLA's swaps north and south."""

    def set_up(self, group: EndpointGroup) -> None:
        self._fix = NavSatFixPublisher(group, "", self.entity.path)
        self.publisher = self._fix.publisher
        axes = ("lon", "lat", "alt")
        east_deg, north_deg, up_m = (self.entity.number(f"noise_{axis}_stddev") for axis in axes)
        cos_latitude = math.cos(math.radians(self.context.connection.geography.origin.latitude_deg))
        stddev_m = (east_deg * METRES_PER_DEGREE * cos_latitude, north_deg * METRES_PER_DEGREE, up_m)
        self._variances_enu_m2 = [metres**2 for metres in stddev_m]
        self._bias, self._stddev = (
            np.array([self.entity.number(f"noise_{axis}_{kind}") for axis in ("lat", "lon", "alt")])
            for kind in ("bias", "stddev")
        )
        self._rng, self._has_noise = _rng(self), bool(self._bias.any() or self._stddev.any())

    def restart(self) -> None:
        self._rng = _rng(self)

    def publish(self, tick: Tick, data: Any) -> None:
        fix = self.context.connection.geography.fix(convert.vector_of(data.transform.location))
        if self._has_noise:
            fix = Fix(*self._rng.normal(self._bias + fix, np.abs(self._stddev)).tolist())
        self._fix.publish(tick.stamp, fix, self._variances_enu_m2)
