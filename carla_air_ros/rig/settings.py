"""AirSim's settings.json, as the server hands it out: without its defaults, which are filled in here."""

import math
from dataclasses import dataclass, field

from carla_air_ros import frames
from carla_air_ros.frames import Pose
from carla_air_ros.geo import Fix
from carla_air_ros.rig import document
from carla_air_ros.rig.document import Section
from carla_air_ros.rig.objects import stereo_baseline_m

IMAGE_TYPES = (
    *("Scene", "DepthPlanar", "DepthPerspective", "DepthVis", "DisparityNormalized"),
    *("Segmentation", "SurfaceNormals", "Infrared", "OpticalFlow", "OpticalFlowVis"),
)
MAX_SIDE_PX, MAX_VEHICLES = 16384, 256
SENSOR_KINDS = {1: "barometer", 2: "imu", 3: "gps", 4: "magnetometer", 5: "distance", 6: "lidar"}
_EXTERNAL_AUTOPILOTS = ("px4multirotor", "arducopter", "arducoptersolo")
_DEFAULT_SENSORS = ("imu", "gps", "barometer", "magnetometer")
_DEFAULT_ORIGIN = Fix(47.641468, -122.140165, 122.0)


@dataclass(frozen=True)
class Capture:
    image_type: int
    width: int
    height: int
    fov_deg: float


@dataclass
class CameraSpec:
    """`mount` is forward-left-up in the body. Without a position in the settings it is only a guess."""

    name: str
    mount: Pose
    mount_is_known: bool
    captures: list[Capture]
    baseline_m: float = 0.0


@dataclass(frozen=True)
class SensorSpec:
    kind: str
    name: str
    settings: Section

    @property
    def mount(self) -> Pose:
        return frames.flu_from_frd_pose(_pose_frd(self.settings))


@dataclass
class DroneSpec:
    """`start_ned` is its pose from the map's player start."""

    name: str
    start_ned: Pose
    sensors: list[SensorSpec]
    cameras: list[CameraSpec]
    vehicle_type: str = "simpleflight"
    start_yaw_is_given: bool = True  # or else it starts with the heading of the player start

    @property
    def has_external_autopilot(self) -> bool:
        """PX4 or ArduPilot flies it, and nothing else may."""
        return self.vehicle_type in _EXTERNAL_AUTOPILOTS


@dataclass
class Settings:
    clock_speed: float
    origin: Fix
    default_sensors: list[SensorSpec]
    drones: dict[str, DroneSpec] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    clock_type: str = "SteppableClock"

    @property
    def default_drone(self) -> str:
        """The one with a CARLA actor. AirSim keeps its vehicles sorted by name, and takes the first."""
        return min(self.drones)

    def drone(self, name: str) -> DroneSpec:
        """A drone of the settings, or one that was added since."""
        return self.drones.get(name) or DroneSpec(name, Pose(), self.default_sensors, [])


def _pose_frd(section: Section) -> Pose:
    x, y, z, *angles_deg = map(section.number, ("X", "Y", "Z", "Roll", "Pitch", "Yaw"))
    return Pose((x, y, z), frames.quaternion_from_rpy(*map(math.radians, angles_deg)))


def _sensors(listed: Section, defaults: list[SensorSpec]) -> list[SensorSpec]:
    """A listed sensor replaces the default one of its kind, even where it is not enabled."""
    sensors = []
    for name in listed.values:
        settings = listed.section(name)
        if kind := SENSOR_KINDS.get(int(settings.number("SensorType"))):
            sensors.append(SensorSpec(kind, name, settings))
    kept = [sensor for sensor in defaults if all(sensor.kind != other.kind for other in sensors)]
    return kept + [sensor for sensor in sensors if sensor.settings.flag("Enabled", False)]


def _cameras(listed: Section, defaults: Section, notes: list[str]) -> list[CameraSpec]:
    inherited = {item.number("ImageType"): item.values for item in defaults.sections("CaptureSettings")}
    cameras = {}
    for name in listed.values:
        section = listed.section(name)
        captures = {}
        for item in section.sections("CaptureSettings"):
            image_type = int(item.number("ImageType"))
            item = Section({**inherited.get(image_type, {}), **item.values}, item.place)
            if not 0 <= image_type < len(IMAGE_TYPES):
                continue
            if not 0 < item.number("FOV_Degrees") < 180:
                notes.append(f"{item.place}: gets no topic, since it has no FOV_Degrees")
                continue
            size = int(item.number("Width", 256)), int(item.number("Height", 144))
            if not 0 < min(size) <= max(size) <= MAX_SIDE_PX:
                item.refuse(f"Width and Height must be from 1 to {MAX_SIDE_PX}")
            captures[image_type] = Capture(image_type, *size, item.number("FOV_Degrees"))
        known = {"X", "Y", "Z"} <= section.values.keys()
        cameras[name] = CameraSpec(
            name, frames.flu_from_frd_pose(_pose_frd(section)), known, [*captures.values()]
        )
    for name, camera in cameras.items():
        section = listed.section(name)
        if (left := section.values.get("StereoLeft")) is not None:
            if str(left) not in cameras:
                section.refuse(f"StereoLeft '{left}' is no camera of this drone")
            camera.baseline_m = stereo_baseline_m(cameras[str(left)].mount, camera.mount, section.place)
    return list(cameras.values())


def parse(text: str, source: str) -> Settings:
    root = document.parse(text.encode() or b"{}", source)
    mode = root.values.get("SimMode") or "Multirotor"
    if mode != "Multirotor":
        root.refuse(f"SimMode is '{mode}', but the bridge flies drones only; set it to 'Multirotor'")
    speed = root.number("ClockSpeed", 1.0)
    if speed <= 0:
        root.refuse("ClockSpeed must be above 0")
    origin = root.section("OriginGeopoint")
    built_in = [SensorSpec(kind, kind, Section({}, source)) for kind in _DEFAULT_SENSORS]
    settings = Settings(
        clock_speed=speed if speed < 1 else math.floor(speed),  # as the server does
        origin=Fix(*map(origin.number, ("Latitude", "Longitude", "Altitude"), _DEFAULT_ORIGIN)),
        default_sensors=_sensors(root.section("DefaultSensors"), built_in),
    )
    vehicles = root.section("Vehicles")
    if len(vehicles.values) > MAX_VEHICLES:
        vehicles.refuse(f"the limit is {MAX_VEHICLES} vehicles")
    for name in vehicles.values or ["SimpleFlight"]:
        vehicle = vehicles.section(name)
        if vehicle.flag("AutoCreate", True):
            sensors = _sensors(vehicle.section("Sensors"), settings.default_sensors)
            cameras = _cameras(vehicle.section("Cameras"), root.section("CameraDefaults"), settings.notes)
            kind = str(vehicle.values.get("VehicleType", "SimpleFlight")).lower()
            settings.drones[name] = DroneSpec(
                name, _pose_frd(vehicle), sensors, cameras, kind, "Yaw" in vehicle.values
            )
    has_px4 = any(drone.vehicle_type == "px4multirotor" for drone in settings.drones.values())
    settings.clock_type = root.values.get("ClockType") or ("ScalableClock" if has_px4 else "SteppableClock")
    if settings.clock_type == "ScalableClock":
        settings.clock_speed = speed
    if not settings.drones:
        root.refuse("no vehicle is created; set AutoCreate to true on one")
    return settings
