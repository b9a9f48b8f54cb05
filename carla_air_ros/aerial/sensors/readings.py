"""The sensors that are read once a tick: barometer, magnetometer, GPS, distance, and the environment."""

import math

from carla_air_ros import frames
from carla_air_ros.aerial import airsim_types
from carla_air_ros.aerial.airsim_types import Struct
from carla_air_ros.aerial.drone_state import Drone
from carla_air_ros.aerial.tick import AirTick
from carla_air_ros.frames import Pose
from carla_air_ros.geo import AirSimGeography
from carla_air_ros.messages import motion
from carla_air_ros.messages.tf import Transform
from carla_air_ros.names import as_token
from carla_air_ros.rig.settings import SensorSpec
from carla_air_ros.ros.fields import stamp_of
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.timing.time_map import TimeMap

TESLA_PER_GAUSS = 1e-4
_FIX_2D = 2
_MOST_AHEAD_NS = (
    3600 * 10**9
)  # a stamp beyond this is uninitialised memory, from before a sensor's first sample
_DISTANCE_NOISE_M = 0.2  # a standard deviation, which no setting changes


class Reading:
    """`call` fetches its latest sample. One that was seen before is not published again."""

    method: str
    publisher: LazyPublisher

    def __init__(self, drone: Drone, spec: SensorSpec, time_map: TimeMap) -> None:
        self.drone, self.spec, self.time_map = drone, spec, time_map
        self.token = as_token(spec.name, spec.kind)
        self.call: tuple = (self.method, spec.name, drone.spec.name)
        self.last_air_ns = 0
        self.set_up()

    def set_up(self) -> None:
        raise NotImplementedError

    def publish(self, tick: AirTick, sample: Struct) -> None:
        raise NotImplementedError

    def mount(self) -> str:
        """Give the sensor a frame of its own."""
        name = self.drone.name
        frame = f"{name}/{self.drone.new_frame(self.spec.name, self.spec.kind)}"
        self.drone.mounts.append(Transform(name, frame, self.spec.mount))
        return frame

    def is_due(self, air_ns: int) -> bool:
        return self.publisher.has_subscribers

    def take(self, tick: AirTick, sample: Struct) -> None:
        air_ns = sample.get("time_stamp", tick.air_ns)
        if max(self.last_air_ns, self.drone.fresh_after_air_ns) < air_ns < tick.air_ns + _MOST_AHEAD_NS:
            self.last_air_ns = air_ns
            self.publish(tick, sample)


class Environment(Reading):
    method = "simGetGroundTruthEnvironment"

    def set_up(self) -> None:
        drone = self.drone
        self.call = (self.method, drone.spec.name)
        slots = ("header.stamp", "position", "geo_point", "gravity", "air_pressure", "temperature")
        self.publisher = drone.group.create_publisher("environment", "airsim_interfaces/msg/Environment")
        self.publisher.with_template(
            motion.header(drone.group, f"{drone.name}/odom_ned"), (*slots, "air_density")
        )

    def publish(self, tick: AirTick, sample: Struct) -> None:
        drone, pose = self.drone, self.drone.motion.pose
        place = (*frames.relative(drone.ned_frame, pose).position, *drone.geography.fix(pose.position))
        air = (sample["air_pressure"], sample["temperature"], sample["air_density"])
        self.publisher.publish_values(*tick.stamp, *place, *airsim_types.vector_of(sample["gravity"]), *air)


class Barometer(Reading):
    method = "getBarometerData"

    def set_up(self) -> None:
        group = self.drone.group
        self.publisher = group.create_publisher(f"altimeter/{self.token}", "airsim_interfaces/msg/Altimeter")
        slots = ("header.stamp", "altitude", "pressure", "qnh")
        self.publisher.with_template(motion.header(group, self.drone.name), slots)

    def publish(self, tick: AirTick, sample: Struct) -> None:
        self.publisher.publish_values(*tick.stamp, sample["altitude"], sample["pressure"], sample["qnh"])


class Magnetometer(Reading):
    method = "getMagnetometerData"

    def set_up(self) -> None:
        variance = (self.spec.settings.number("NoiseSigma", 0.005) * TESLA_PER_GAUSS) ** 2
        topic = f"magnetometer/{self.token}"
        self.publisher = motion.magnetic_field_publisher(self.drone.group, topic, self.drone.name, variance)

    def publish(self, tick: AirTick, sample: Struct) -> None:
        attitude = self.drone.physics.pose.orientation
        gauss = frames.flu_from_frd_vector(airsim_types.vector_of(sample["magnetic_field_body"]))
        gauss = frames.unrotate(attitude, frames.with_north_along_y(frames.rotate(attitude, gauss)))
        self.publisher.publish_values(*tick.stamp, *frames.scale(gauss, TESLA_PER_GAUSS))


class Gps(Reading):
    """Its fixes come late, so each is moved, along its velocity, to a tick next to its capture."""

    method = "getGpsData"

    def set_up(self) -> None:
        self.publisher = motion.fix_publisher(self.drone.group, f"gps/{self.token}", self.drone.name)
        self._airsim_geography = AirSimGeography(self.drone.home)
        self._last_stamp_ns = 0

    def publish(self, tick: AirTick, sample: Struct) -> None:
        # A fix's age varies by 20 ms, so the nearest tick alone would skip some ticks and repeat others.
        around, gnss = self.time_map.ticks_around(sample["time_stamp"]), sample["gnss"]
        captured = next((anchor for anchor in around if anchor.stamp_ns > self._last_stamp_ns), None)
        if captured is None or not sample["is_valid"]:
            return
        self._last_stamp_ns = captured.stamp_ns
        position_ned = frames.add(
            self._airsim_geography.position_ned(airsim_types.fix_of(gnss["geo_point"])),
            airsim_types.vector_of(gnss["velocity"]),
            (captured.air_ns - sample["time_stamp"]) / 1e9,
        )
        fix = self.drone.geography.fix(frames.compose(self.drone.ned_frame, Pose(position_ned)).position)
        variances = motion.covariance([gnss["eph"] ** 2, gnss["eph"] ** 2, gnss["epv"] ** 2])
        status = 0 if gnss["fix_type"] >= _FIX_2D else -1
        self.publisher.publish_values(*stamp_of(captured.stamp_ns), status, *fix, *variances)


class Distance(Reading):
    """A range sensor. AirSim reports a miss as the greatest range, and then adds its noise to that."""

    method = "getDistanceSensorData"

    def set_up(self) -> None:
        self.publisher = motion.range_publisher(self.drone.group, f"distance/{self.token}", self.mount())

    def publish(self, tick: AirTick, sample: Struct) -> None:
        least_m, most_m, range_m = sample["min_distance"], sample["max_distance"], sample["distance"]
        if range_m > most_m - min(5 * _DISTANCE_NOISE_M, (most_m - least_m) / 2):
            range_m = math.inf
        self.publisher.publish_values(
            *tick.stamp, least_m, most_m, range_m if range_m >= least_m else -math.inf
        )
