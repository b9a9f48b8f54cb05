"""AirSim's getters of sensors. They read the physics, and never wait for a tick."""

import math
import zlib
from typing import Any

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import Array, directions, make_pose
from . import earth, settings, wire
from .drone import STEP_NS, Drone
from .flight import State
from .images import segment_ids
from .state_calls import fix_of
from .wire import FLIP_Z, Struct

_SLOW_PERIOD_NS = 20_000_000  # barometer, magnetometer, GPS and distance: 50 Hz
_LIDAR_PERIOD_NS = 100_000_000
_GPS_LATENCY_NS, _GPS_START_NS = 200_000_000, 1_000_000_000


def _sampled(drone: Drone, period_ns: int, latency_ns: int = 0) -> State:
    """The state at a periodic sensor's last update."""
    history = list(drone.history) or [drone.state]
    newest_ns = history[-1].stamp_ns
    due_ns = (newest_ns - latency_ns) // period_ns * period_ns
    return history[max(0, len(history) - 1 + (due_ns - newest_ns) // STEP_NS)]


def _in_body(state: State, ned: Any) -> Array:
    roll, pitch, yaw = map(math.degrees, state.angles)
    return (ned * FLIP_Z) @ make_pose((0, 0, 0), pitch, yaw, roll)[:3, :3] * FLIP_Z


class SensorCalls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._noise_table = np.random.default_rng(engine.options.seed).standard_normal((8191, 6))
        self._scans: dict[tuple[str, int], tuple[int, wire.Packed]] = {}

    def _noise(self, drone: Drone, kind: int, state: State) -> Array:
        """Six normal deviates, the same however often one sample is read."""
        return self._noise_table[zlib.crc32(f"{drone.name} {kind} {state.stamp_ns}".encode()) % 8191]

    def _sensor(self, kind: int, name: str, vehicle: str) -> tuple[Drone, settings.SensorSettings]:
        drone = self._engine.fleet.find(vehicle)
        for key, sensor in drone.settings.sensors.items():
            if sensor.kind == kind and name in ("", key):
                return drone, sensor
        label = ("barometer", "IMU", "GPS", "magnetometer", "distance sensor", "lidar")[kind - 1]
        raise Refusal(f"No {label} with name '{name}' exists on vehicle {drone.name}")

    def getImuData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.IMU, name, vehicle)
        state = drone.state
        noise = self._noise(drone, settings.IMU, state) / math.sqrt(STEP_NS * 1e-9)
        gyro_walk = (
            math.radians(sensor.number("AngularRandomWalk", 0.3)) / 60
        )  # given in degrees / sqrt(hour)
        velocity_walk = sensor.number("VelocityRandomWalk", 0.24) * earth.GRAVITY / 1000  # given in mg
        force = _in_body(state, np.array(state.acceleration) - (0, 0, earth.GRAVITY))
        return {
            "time_stamp": state.stamp_ns,
            "orientation": wire.quaternion(*state.angles),
            "angular_velocity": wire.vector(state.body_rates + gyro_walk * noise[:3]),
            "linear_acceleration": wire.vector(force + velocity_walk * noise[3:]),
        }

    def getBarometerData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.BAROMETER, name, vehicle)
        state = _sampled(drone, _SLOW_PERIOD_NS)
        noise = (
            sensor.number("UncorrelatedNoiseSigma", 2.7) * self._noise(drone, settings.BAROMETER, state)[0]
        )
        pressure = earth.air_at(fix_of(self._engine, drone, state)[2])[0] + float(noise)
        altitude = (1 - (pressure / 101325.0) ** (1 / 5.25588)) * 288.15 / 0.0065
        return {"time_stamp": state.stamp_ns, "altitude": altitude, "pressure": pressure, "qnh": 1013.25}

    def getMagnetometerData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.MAGNETOMETER, name, vehicle)
        state = _sampled(drone, _SLOW_PERIOD_NS)
        noise = sensor.number("NoiseSigma", 0.005) * self._noise(drone, settings.MAGNETOMETER, state)[:3]
        field = _in_body(state, earth.magnetic_field_gauss(fix_of(self._engine, drone, state))) + noise
        return {
            "time_stamp": state.stamp_ns,
            "magnetic_field_body": wire.vector(field),
            "magnetic_field_covariance": [],
        }

    def getGpsData(self, name: str, vehicle: str) -> Struct:
        drone, _ = self._sensor(settings.GPS, name, vehicle)
        state = _sampled(drone, _SLOW_PERIOD_NS, _GPS_LATENCY_NS)
        age_ns = state.stamp_ns - drone.born_ns
        valid = age_ns >= _GPS_START_NS
        if not valid:
            state = State(0, state.position, state.angles)
        dilution = 0.1 + 99.9 * math.exp(-max(age_ns, 0) * 1e-9 / 0.9)
        gnss = {
            "geo_point": wire.geo_point(fix_of(self._engine, drone, state) if valid else (0, 0, 0)),
            **{"eph": dilution, "epv": dilution, "velocity": wire.vector(state.velocity)},
            **{"fix_type": 3 * valid, "time_utc": state.stamp_ns // 1000},
        }
        return {"time_stamp": state.stamp_ns, "is_valid": valid, "gnss": gnss}

    def getDistanceSensorData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.DISTANCE, name, vehicle)
        state, most = _sampled(drone, _SLOW_PERIOD_NS), float(sensor.number("MaxDistance", 40.0))
        pose = drone.world_pose(state) @ sensor.mount
        (range_m,), _ = self._engine.frame.cast(pose[:3, 3], pose[None, :3, 0], most, drone.name)
        return {
            "time_stamp": state.stamp_ns,
            "distance": min(float(range_m), most),
            "min_distance": float(sensor.number("MinDistance", 0.2)),
            "max_distance": most,
            "relative_pose": wire.pose(sensor.mount),
        }

    def getLidarData(self, name: str, vehicle: str) -> wire.Packed:
        drone, sensor = self._sensor(settings.LIDAR, name, vehicle)
        state, key = _sampled(drone, _LIDAR_PERIOD_NS), (drone.name, id(sensor))
        if key not in self._scans or self._scans[key][0] != state.stamp_ns:
            self._scans[key] = state.stamp_ns, self._scan(drone, sensor, state)
        return self._scans[key][1]

    def _scan(self, drone: Drone, sensor: settings.SensorSettings, state: State) -> wire.Packed:
        number, frame, period_s = sensor.number, self._engine.frame, _LIDAR_PERIOD_NS * 1e-9
        channels = int(number("NumberOfChannels", 16))
        count = max(1, round(number("PointsPerSecond", 100000) * period_s / channels))
        sweep = 360.0 * number("RotationsPerSecond", 10) * period_s
        scans = (state.stamp_ns - drone.born_ns) // _LIDAR_PERIOD_NS
        azimuth = sweep * (scans + np.arange(count) / count) % 360
        start, end = number("HorizontalFOVStart", 0), number("HorizontalFOVEnd", 359)
        azimuth = azimuth[(azimuth - start) % 360 <= (end - start if end >= start else (end - start) % 360)]
        elevation = np.linspace(number("VerticalFOVUpper", -15), number("VerticalFOVLower", -45), channels)
        rays = directions(np.radians(azimuth)[None, :], np.radians(elevation)[:, None])
        pose = drone.world_pose(state) @ sensor.mount
        ranges, faces = frame.cast(pose[:3, 3], rays @ pose[:3, :3].T, number("Range", 100), drone.name)
        points = rays[faces >= 0] * ranges[faces >= 0, None]
        if sensor.fields.get("DataFrame") != "SensorLocalFrame":
            points = points @ pose[:3, :3].T + pose[:3, 3] - drone.origin
        fields = {"time_stamp": state.stamp_ns, "pose": wire.pose(pose, drone.origin)}
        fields["segmentation"] = segment_ids(frame)[faces[faces >= 0]].tolist()
        return wire.struct_with(fields, point_cloud=wire.floats(points * FLIP_Z))
