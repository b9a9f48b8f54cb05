"""AirSim's getters of sensors. They read the physics, and never wait for a tick."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from ..engine import Engine
from ..options import Refusal
from ..pose import Array, directions, make_pose
from . import airsim_types, earth, settings
from .airframe import STEP_NS, State
from .airsim_types import FLIP_Z, Struct
from .drone import Drone
from .images import segment_ids
from .state_calls import fix_of

_LIDAR_HZ, _OTHERS_HZ = 10, 50
_MAX_POINTS_PER_SCAN = 100_000
_DISTANCE_NOISE_M = 0.2
_UNSET_STAMP_NS = 0x7F3A_5C10_9E64_2B80  # AirSim's outputs are uninitialised memory until the first update


def _whole_steps_ns(seconds: float) -> int:
    """Round a delay up to whole physics steps, since a sensor updates only at a step."""
    return math.ceil(seconds * 1e9 / STEP_NS - 1e-6) * STEP_NS


class SensorTiming(NamedTuple):
    """The update rate, latency and start-up delay of a periodic sensor."""

    frequency_hz: float = _OTHERS_HZ
    latency_s: float = 0.0
    startup_s: float = 0.0

    def with_settings(self, sensor: settings.SensorSettings) -> "SensorTiming":
        return SensorTiming(*map(sensor.number, ("UpdateFrequency", "UpdateLatency", "StartupDelay"), self))

    @property
    def period_ns(self) -> int:
        return max(_whole_steps_ns(1 / max(self.frequency_hz, 1e-9)), STEP_NS)

    def capture_ns(self, age_ns: int) -> int | None:
        """When the present output was captured, in ns since the reset. None before the first output."""
        period_ns = self.period_ns
        first_ns = _whole_steps_ns(self.startup_s) if self.startup_s > 0 else period_ns
        if age_ns < first_ns:
            return None
        updates = (age_ns - first_ns) // period_ns - math.ceil(self.latency_s * 1e9 / period_ns)
        return first_ns + updates * period_ns if updates >= 0 else 0


def _in_body(state: State, ned: Any) -> Array:
    roll, pitch, yaw = map(math.degrees, state.angles)
    return (ned * FLIP_Z) @ make_pose((0, 0, 0), pitch, yaw, roll)[:3, :3] * FLIP_Z


class SensorCalls:
    """The RPC calls that read a drone's IMU, barometer, magnetometer, GPS, distance sensor and lidar."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._noise_table = np.random.default_rng(engine.options.seed).standard_normal((8191, 6))
        self._scans: dict[tuple[str, int], tuple[int, airsim_types.Packed]] = {}
        self._samples: dict[tuple[str, int], tuple[int, State]] = {}

    def _sampled(self, drone: Drone, sensor: settings.SensorSettings, timing: SensorTiming) -> State:
        """The state that a periodic sensor reports. It is cached, since the drone's history is short."""
        history, key = list(drone.history) or [drone.state], (drone.name, id(sensor))
        age_ns = timing.capture_ns(history[-1].stamp_ns - drone.reset_ns)
        if age_ns is None:
            return drone.state._replace(stamp_ns=_UNSET_STAMP_NS)
        due_ns = drone.reset_ns + age_ns
        if key not in self._samples or self._samples[key][0] != due_ns:
            state = next((state for state in reversed(history) if state.stamp_ns <= due_ns), history[0])
            self._samples[key] = due_ns, state
        return self._samples[key][1]

    def _noise(self, drone: Drone, kind: int, state: State) -> Array:
        """Six standard normal values, which are the same each time that one sample is read."""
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
            "orientation": airsim_types.quaternion(*state.angles),
            "angular_velocity": airsim_types.vector(state.body_rates + gyro_walk * noise[:3]),
            "linear_acceleration": airsim_types.vector(force + velocity_walk * noise[3:]),
        }

    def getBarometerData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.BAROMETER, name, vehicle)
        state = self._sampled(drone, sensor, SensorTiming().with_settings(sensor))
        noise = (
            sensor.number("UncorrelatedNoiseSigma", 2.7) * self._noise(drone, settings.BAROMETER, state)[0]
        )
        pressure = earth.air_at(fix_of(drone, state)[2])[0] + float(noise)
        altitude = (1 - (pressure / 101325.0) ** (1 / 5.25588)) * 288.15 / 0.0065
        return {"time_stamp": state.stamp_ns, "altitude": altitude, "pressure": pressure, "qnh": 1013.25}

    def getMagnetometerData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.MAGNETOMETER, name, vehicle)
        state = self._sampled(drone, sensor, SensorTiming().with_settings(sensor))
        noise = sensor.number("NoiseSigma", 0.005) * self._noise(drone, settings.MAGNETOMETER, state)[:3]
        field = _in_body(state, earth.magnetic_field_gauss(fix_of(drone, state)))
        bias = np.random.default_rng(self._engine.options.seed).uniform(-1, 1, 3)
        field = field * sensor.number("ScaleFactor", 1) + noise + bias * sensor.number("NoiseBias", 0)
        return {
            "time_stamp": state.stamp_ns,
            "magnetic_field_body": airsim_types.vector(field),
            "magnetic_field_covariance": [],
        }

    def getGpsData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.GPS, name, vehicle)
        state = self._sampled(drone, sensor, SensorTiming(latency_s=0.2, startup_s=1.0).with_settings(sensor))
        valid, age_s = state.stamp_ns != _UNSET_STAMP_NS, max(state.stamp_ns - drone.reset_ns, 0) * 1e-9

        def dilution(name: str) -> float:
            first, last = sensor.number(f"{name}Initial", 100), sensor.number(f"{name}Final", 0.1)
            lag_s = max(sensor.number(f"{name.upper()}_TimeConstant", 0.9), 1e-9)
            return last + (first - last) * math.exp(-age_s / lag_s)

        eph = dilution("Eph")
        fix_type = 3 if eph <= sensor.number("EphMin3d", 3) else 2 * (eph <= sensor.number("EphMin2d", 4))
        gnss = {
            "geo_point": airsim_types.geo_point(fix_of(drone, state) if valid else (0, 0, 0)),
            **{"eph": eph, "epv": dilution("Epv"), "velocity": airsim_types.vector(state.velocity)},
            **{"fix_type": fix_type * valid, "time_utc": state.stamp_ns // 1000},
        }
        return {"time_stamp": state.stamp_ns, "is_valid": valid, "gnss": gnss}

    def getDistanceSensorData(self, name: str, vehicle: str) -> Struct:
        drone, sensor = self._sensor(settings.DISTANCE, name, vehicle)
        state = self._sampled(drone, sensor, SensorTiming())
        max_range_m = float(sensor.number("MaxDistance", 40.0))
        pose = drone.world_pose(state) @ sensor.mount
        (range_m,), _ = self._engine.scene.cast(pose[:3, 3], pose[None, :3, 0], max_range_m, drone.name)
        noise_m = _DISTANCE_NOISE_M * self._noise(drone, settings.DISTANCE, state)[0]
        return {
            "time_stamp": state.stamp_ns,
            "distance": float(min(range_m, max_range_m) + noise_m),  # a miss has noise too
            "min_distance": float(sensor.number("MinDistance", 0.2)),
            "max_distance": max_range_m,
            "relative_pose": airsim_types.pose(sensor.mount),
        }

    def getLidarData(self, name: str, vehicle: str) -> airsim_types.Packed:
        drone, sensor = self._sensor(settings.LIDAR, name, vehicle)
        state, key = self._sampled(drone, sensor, SensorTiming(_LIDAR_HZ)), (drone.name, id(sensor))
        if state.stamp_ns == _UNSET_STAMP_NS:  # unlike the others, it starts with an empty scan
            fields = {
                "time_stamp": drone.reset_ns,
                "pose": airsim_types.pose(sensor.mount),
                "segmentation": [],
            }
            return airsim_types.struct_with(fields, point_cloud=airsim_types.floats(np.empty(0)))
        if key not in self._scans or self._scans[key][0] != state.stamp_ns:
            self._scans[key] = state.stamp_ns, self._scan(drone, sensor, state)
        return self._scans[key][1]

    def _scan(self, drone: Drone, sensor: settings.SensorSettings, state: State) -> airsim_types.Packed:
        number, scene, period_ns = sensor.number, self._engine.scene, SensorTiming(_LIDAR_HZ).period_ns
        period_s = period_ns * 1e-9
        channels = int(number("NumberOfChannels", 16))
        count = max(1, round(min(number("PointsPerSecond", 1e5) * period_s, _MAX_POINTS_PER_SCAN) / channels))
        sweep = 360.0 * int(number("RotationsPerSecond", 10)) * period_s
        scans = (state.stamp_ns - drone.reset_ns) // period_ns
        azimuth = sweep * (scans + np.arange(count) / count) % 360
        start, end = number("HorizontalFOVStart", 0), number("HorizontalFOVEnd", 359)
        azimuth = azimuth[(azimuth - start) % 360 <= ((end - start) % 360 or 360)]
        elevation = np.linspace(number("VerticalFOVUpper", -15), number("VerticalFOVLower", -45), channels)
        rays = directions(np.radians(azimuth)[None, :], np.radians(elevation)[:, None])
        pose = drone.world_pose(state) @ sensor.mount
        ranges, faces = scene.cast(pose[:3, 3], rays @ pose[:3, :3].T, number("Range", 100), drone.name)
        points = rays[faces >= 0] * ranges[faces >= 0, None]
        if sensor.section.text("DataFrame") != "SensorLocalFrame":
            points = points @ pose[:3, :3].T + pose[:3, 3] - drone.origin
        fields = {"time_stamp": state.stamp_ns, "pose": airsim_types.pose(pose, drone.origin)}
        fields["segmentation"] = segment_ids(scene)[faces[faces >= 0]].tolist()
        return airsim_types.struct_with(fields, point_cloud=airsim_types.floats(points * FLIP_Z))
