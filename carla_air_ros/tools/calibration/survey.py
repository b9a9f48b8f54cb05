"""Reads the calibration of a vehicle's IMU and cameras from a running bridge."""

import functools
import statistics
from typing import Any

import numpy as np

from carla_air_ros.client import ATTACH_S, LATCHED, Entity, Simulation, raw_stamp_ns, required_sample
from carla_air_ros.client.node import AERIAL_NODE
from carla_air_ros.client.sensor_owner import unknown_name
from carla_air_ros.errors import ConfigError
from carla_air_ros.names import as_token
from carla_air_ros.rig import settings
from carla_air_ros.tools.calibration import imu_noise
from carla_air_ros.tools.calibration.sensors import (
    CameraCalibration,
    ImuCalibration,
    UnusableCamera,
    from_camera_info,
)

_IMU, _PINHOLE, _WIDE_ANGLE = "sensor.other.imu", "sensor.camera.rgb", "sensor.camera.rgb.wide_angle_lens"
_SCENE = 0  # AirSim's ImageType of a colour image
_TICKS_MEASURED = 5
_LONGEST_WAIT_S = 60.0  # of simulation time, for a sensor with a long `sensor_tick`


class VehicleSurvey:
    """The IMUs and colour cameras of one car or drone, by the names that its topics have."""

    def __init__(self, sim: Simulation, name: str, is_drone: bool) -> None:
        self._sim, self.name, self.is_drone = sim, name, is_drone
        described = sim.describe()["objects"].items()
        prefix = f"{name}/"
        self._in_rig = {
            path.removeprefix(prefix): item for path, item in described if path.startswith(prefix)
        }

    @functools.cached_property
    def _vehicle(self) -> Entity:
        return (self._sim.drone if self.is_drone else self._sim.car)(self.name, sensors=())

    @functools.cached_property
    def _settings(self) -> settings.AirSimSettings:
        topic, node = f"{AERIAL_NODE}/settings", self._sim.node
        latched = node.follow(topic, "std_msgs/msg/String", LATCHED)
        return settings.parse(node.wait(lambda: latched, f"the topic {topic}")[0].data, "AirSim's settings")

    @functools.cached_property
    def _drone(self) -> settings.DroneSpec:
        listed = {as_token(name, "drone"): name for name in self._settings.drones}
        return self._settings.drone(listed.get(self.name, self.name))

    def _of_type(self, *type_ids: str) -> list[str]:
        return [name for name, item in self._in_rig.items() if item["type"] in type_ids]

    @functools.cached_property
    def _airsim_imus(self) -> dict[str, settings.SensorSpec]:
        specs = self._drone.sensors if self.is_drone else []
        return {as_token(spec.name, "imu"): spec for spec in specs if spec.kind == "imu"}

    @functools.cached_property
    def _is_stabilized(self) -> dict[str, bool]:
        """For each of AirSim's colour cameras, whether a gimbal holds it."""
        specs = self._drone.cameras if self.is_drone else []
        coloured = (spec for spec in specs if any(each.image_type == _SCENE for each in spec.captures))
        return {f"{as_token(spec.name, 'camera')}/Scene": spec.is_stabilized for spec in coloured}

    @property
    def imu_names(self) -> list[str]:
        return list(self._airsim_imus) if self.is_drone else self._of_type(_IMU)

    @property
    def camera_names(self) -> list[str]:
        """CARLA's cameras by their ids, and then AirSim's as `NAME/Scene`."""
        return [*self._of_type(_PINHOLE, _WIDE_ANGLE), *self._is_stabilized]

    def _full_topic(self, sensor: str) -> str:
        return self._sim.node.node.resolve_topic_name(self._vehicle.sensor(sensor).topic)

    def _message(self, name: str) -> Any:
        """One message of a sensor, which is switched off again."""
        sensor = self._vehicle.sensor(name)
        try:
            self._sim.run_until(lambda: sensor.read() is not None, _LONGEST_WAIT_S)
            return required_sample(sensor)
        finally:
            sensor.disable()

    def _tick_s(self) -> float:
        """The time step as the clock shows it, because another client may have chosen it."""
        clock = self._sim.node.queue("clock", "rosgraph_msgs/msg/Clock", 100)
        stamps_ns: set[int] = set()

        def has_enough() -> bool:
            stamps_ns.update(map(raw_stamp_ns, clock.take()))
            return len(stamps_ns) > _TICKS_MEASURED

        self._sim.run_until(has_enough, float("inf"))
        clock.close()
        return round(statistics.median(np.diff(sorted(stamps_ns)).tolist()) / 1e9, 6)

    def imu(self, name: str | None) -> ImuCalibration:
        """The IMU of this name, or the first one."""
        if not self.imu_names:
            remedy = (
                "Enable a sensor with SensorType 2 in AirSim's settings"
                if self.is_drone
                else f"Add a {_IMU} to it in the rig"
            )
            raise ConfigError(f"{self.name} has no IMU. {remedy}.")
        if (name := name or self.imu_names[0]) not in self.imu_names:
            raise unknown_name(self.name, "IMU", name, self.imu_names)
        if self.is_drone:
            sensor, clock_speed = f"imu/{name}", self._settings.clock_speed
            wanted_hz = float(self._sim.parameter("imu_rate", AERIAL_NODE))
            rate_hz = min(wanted_hz, 1 / imu_noise.airsim_step_s(clock_speed))
            noise = imu_noise.airsim_noise(self._airsim_imus[name].section, clock_speed, rate_hz)
            frame, gravity_m_s2 = self._vehicle.frame, imu_noise.AIRSIM_GRAVITY_M_S2
        else:
            sensor, attributes = name, self._in_rig[name]["attributes"]
            rate_hz = 1 / max(self._tick_s(), float(attributes.get("sensor_tick", 0)))
            noise = imu_noise.carla_noise(attributes, rate_hz)
            frame, gravity_m_s2 = self._message(name).header.frame_id, imu_noise.CARLA_GRAVITY_M_S2
        return ImuCalibration(name, self._full_topic(sensor), frame, rate_hz, noise, gravity_m_s2)

    def camera(self, name: str, imu: ImuCalibration) -> CameraCalibration:
        """One camera, placed by TF. An AirSim camera may be named without its `/Scene`."""
        if not (found := [known for known in self.camera_names if known in (name, f"{name}/Scene")]):
            raise unknown_name(self.name, "colour camera", name, self.camera_names)
        name = found[0]
        if self._is_stabilized.get(name):
            raise UnusableCamera(
                f"{name} is on a stabilized gimbal, so it turns against the IMU. Set its Stabilization to 0."
            )
        info = self._message(f"{name}/camera_info")
        optical_in_imu = self._sim.transform(imu.frame, info.header.frame_id)
        is_wide_angle = name in self._of_type(_WIDE_ANGLE)
        return from_camera_info(name, self._full_topic(name), optical_in_imu, info, is_wide_angle)


def find_vehicle(sim: Simulation, name: str | None) -> VehicleSurvey:
    """The vehicle of this name, or else the only one that has both an IMU and a colour camera."""

    def is_drone() -> dict[str, bool]:
        return dict.fromkeys(sim.car_names(), False) | dict.fromkeys(sim.drone_names(), True)

    if name is not None:
        # A bridge that has just started lists its drones a few ticks after its cars.
        if not sim.node.spin_until(lambda: name in is_drone(), ATTACH_S / 4):
            raise unknown_name("the bridge", "car or drone", name, list(is_drone()))
        return VehicleSurvey(sim, name, is_drone()[name])
    surveys = [VehicleSurvey(sim, *vehicle) for vehicle in is_drone().items()]
    equipped = [survey for survey in surveys if survey.imu_names and survey.camera_names]
    if len(equipped) > 1:
        names = ", ".join(survey.name for survey in equipped)
        raise ConfigError(f"choose one of the vehicles {names} with --vehicle")
    if not equipped:
        lacks = (f"{each.name} has no {'colour camera' if each.imu_names else 'IMU'}" for each in surveys)
        found = "; ".join(lacks) or "the bridge has no car and no drone"
        raise ConfigError(f"no vehicle has both an IMU and a colour camera: {found}")
    return equipped[0]
