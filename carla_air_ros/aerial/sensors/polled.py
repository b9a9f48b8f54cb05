"""The sensors that are read once a tick: barometer, magnetometer, GPS, distance, and the environment."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial import replies, samples
from carla_air_ros.aerial.sensors.base import PolledSensor
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.geo import AirSimGeography
from carla_air_ros.messages.motion import MagneticFieldPublisher, NavSatFixPublisher, RangePublisher
from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.rpc import Call

TESLA_PER_GAUSS = 1e-4
_FIX_TYPE_2D = 2
_DISTANCE_NOISE_M = 0.2  # a standard deviation, which no setting changes
_FAR_FROM_HOME = DropCause(
    "getGpsData gave a fix over 1000 km from the drone's home point",
    "If the drone is not that far away, look at the simulator's log.",
)


class Environment(PolledSensor):
    """The true gravity, air and position at the drone."""

    method = "simGetGroundTruthEnvironment"
    needs_state = is_ground_truth = True

    @property
    def call(self) -> Call:
        return (self.method, self.drone.spec.name)

    def set_up(self) -> None:
        super().set_up()
        self.frame = f"{self.drone.name}/odom_ned"

    def publish(self, tick: AirTick, sample: samples.EnvironmentSample) -> None:
        drone, pose = self.drone, self.drone.motion.pose
        latitude, longitude, altitude = drone.geography.fix(pose.position)
        self.publisher.publish_packed(
            {
                "header": self.header(tick.stamp),
                "position": frames.relative(drone.ned_frame, pose).position,
                "geo_point": {"latitude": latitude, "longitude": longitude, "altitude": altitude},
                "gravity": sample.gravity,
                "air_pressure": sample.air_pressure,
                "temperature": sample.temperature,
                "air_density": sample.air_density,
            }
        )


class Barometer(PolledSensor):
    """A barometer: pressure altitude, pressure and QNH."""

    method = "getBarometerData"

    def publish(self, tick: AirTick, sample: samples.BarometerSample) -> None:
        values = {"altitude": sample.altitude, "pressure": sample.pressure, "qnh": sample.qnh}
        self.publisher.publish_packed({"header": self.header(tick.stamp), **values})


class Magnetometer(PolledSensor):
    """A magnetometer. Its field is turned so that north is along the y axis of `map`."""

    method = "getMagnetometerData"
    needs_state = True

    def set_up(self) -> None:
        variance = (self.spec.section.number("NoiseSigma", 0.005) * TESLA_PER_GAUSS) ** 2
        self._field = MagneticFieldPublisher(self.group, self.topic, self.frame, variance)
        self.publisher = self._field.publisher

    def publish(self, tick: AirTick, sample: samples.MagnetometerSample) -> None:
        attitude = self.drone.physics.pose.orientation
        gauss = frames.flu_from_frd_vector(sample.field_gauss)
        gauss = frames.unrotate(attitude, frames.with_north_along_y(frames.rotate(attitude, gauss)))
        self._field.publish(tick.stamp, frames.scale(gauss, TESLA_PER_GAUSS))


class Gps(PolledSensor):
    """A GPS. Its fixes come late, so each is moved, along its velocity, to a tick next to its capture."""

    method = "getGpsData"

    def set_up(self) -> None:
        self._fix = NavSatFixPublisher(self.group, self.topic, self.frame)
        self.publisher = self._fix.publisher
        self._airsim_geography = AirSimGeography(self.drone.home)
        self._last_stamp_ns = 0

    def publish(self, tick: AirTick, sample: samples.GpsSample) -> None:
        # A fix's age varies by 20 ms, so the nearest tick alone would skip some ticks and repeat others.
        around = self.time_map.ticks_around(sample.air_ns)
        captured = next((anchor for anchor in around if anchor.stamp_ns > self._last_stamp_ns), None)
        if captured is None or sample.fix is None:
            return
        self._last_stamp_ns = captured.stamp_ns
        position_ned = frames.add(
            self._airsim_geography.position_ned(sample.fix),
            sample.velocity_ned,
            (captured.air_ns - sample.air_ns) / 1e9,
        )
        if not math.hypot(*position_ned) < replies.LIMIT:  # the map's projection does not reach there
            self.publisher.drop(_FAR_FROM_HOME)
            return
        fix = self.drone.geography.fix(frames.compose(self.drone.ned_frame, Pose(position_ned)).position)
        variances_m2 = (
            sample.horizontal_error_m**2,
            sample.horizontal_error_m**2,
            sample.vertical_error_m**2,
        )
        self._fix.publish(stamp_of(captured.stamp_ns), fix, variances_m2, sample.fix_type >= _FIX_TYPE_2D)


class Distance(PolledSensor):
    """A range sensor. AirSim reports a miss as the greatest range, and then adds its noise to that."""

    method = "getDistanceSensorData"

    def set_up(self) -> None:
        self._range = RangePublisher(self.group, self.topic, self.frame)
        self.publisher = self._range.publisher

    def publish(self, tick: AirTick, sample: samples.DistanceSample) -> None:
        min_m, max_m, range_m = sample.min_m, sample.max_m, sample.range_m
        if range_m > max_m - min(5 * _DISTANCE_NOISE_M, (max_m - min_m) / 2):
            range_m = math.inf
        self._range.publish(tick.stamp, range_m if range_m >= min_m else -math.inf, min_m, max_m)
