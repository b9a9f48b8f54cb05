"""AirSim's settings.json, with AirSim's defaults. Mounts become poses in CARLA's axes (z up)."""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..options import Options, Refusal, read_file
from ..pose import Array, make_pose
from .camera import ANGLES, Camera
from .json_section import JsonSection, parse

BAROMETER, IMU, GPS, MAGNETOMETER, DISTANCE, LIDAR = 1, 2, 3, 4, 5, 6
MULTIROTORS = ("simpleflight", "px4multirotor", "arducopter", "arducoptersolo")
_DEFAULT_SENSORS = {"barometer": BAROMETER, "imu": IMU, "gps": GPS, "magnetometer": MAGNETOMETER}
_TIMING = "UpdateFrequency UpdateLatency StartupDelay"
_SENSOR_NUMBERS = {
    BAROMETER: f"{_TIMING} UncorrelatedNoiseSigma",
    IMU: "AngularRandomWalk VelocityRandomWalk",
    GPS: f"{_TIMING} EphInitial EpvInitial EphFinal EpvFinal "
    "EPH_TimeConstant EPV_TimeConstant EphMin3d EphMin2d",
    MAGNETOMETER: f"{_TIMING} NoiseSigma ScaleFactor NoiseBias",
    DISTANCE: "MinDistance MaxDistance",
    LIDAR: "Range PointsPerSecond RotationsPerSecond "
    "VerticalFOVUpper VerticalFOVLower HorizontalFOVStart HorizontalFOVEnd",
}
_WITHOUT_EFFECT_ON_DATA = {  # comments, and what only changes Unreal's window
    *("SeeDocsAt", "SettingdVersion", "SubWindows", "CameraDirector", "EngineSound", "DrawDebugPoints"),
    *("EnableTrace", "SpeedUnitFactor", "SpeedUnitLabel"),
}
_STATES = ("Armed", "Inactive", "Unknown", "BeingArmed", "Active", "BeingDisarmed", "Disarmed")
_BUILT_IN_CAMERAS = {  # in the order of their aliases, "0" to "4"
    "front_center": make_pose((0.46, 0, 0)),
    "front_right": make_pose((0.46, 0.125, 0)),
    "front_left": make_pose((0.46, -0.125, 0)),
    "bottom_center": make_pose((0, 0, -0.06), pitch=-90),
    "back_center": make_pose((-0.46, 0, 0), yaw=180),
}
_FRONT_CAMERA = {
    "CaptureSettings": [{"ImageType": 0, "Width": 1280, "Height": 960, "FOV_Degrees": 90}],
    **{"X": 0.2, "Y": 0.0, "Z": -0.1, "Pitch": 0.0, "Roll": 0.0, "Yaw": 0.0},
}
_DEFAULT = {
    "SettingsVersion": 1.2,
    "SimMode": "Multirotor",
    "Vehicles": {"SimpleFlight": {"VehicleType": "SimpleFlight", "Cameras": {"front_center": _FRONT_CAMERA}}},
}


@dataclass(frozen=True)
class SensorSettings:
    """One sensor of settings.json. `kind` is its SensorType, and `mount` its pose on the vehicle."""

    kind: int
    mount: Array
    section: JsonSection
    is_enabled: bool

    def number(self, key: str, default: float) -> float:
        return self.section.number(key, default)


@dataclass(frozen=True)
class VehicleSettings:
    """One vehicle of settings.json, with the default cameras and sensors filled in."""

    name: str
    start: Array  # relative to the player start
    cameras: dict[str, Camera]
    sensors: dict[str, SensorSettings]
    armed: bool
    vehicle_type: str  # in lower case
    start_yaw_is_given: bool  # or else it starts with the heading of the player start
    enable_collisions: bool
    allow_api_always: bool

    @property
    def has_external_autopilot(self) -> bool:
        return self.vehicle_type != "simpleflight"


@dataclass(frozen=True)
class AirSimSettings:
    """A whole settings.json: its text, and the values that the sandbox uses."""

    text: str
    document: JsonSection
    clock_speed: float
    origin_geopoint: tuple[float, float, float]
    vehicles: list[VehicleSettings]  # the default one first
    external_cameras: dict[str, Camera]  # mounted on the origin of CARLA's world
    clock_type: str
    wind_ned: tuple[float, float, float]
    physics_engine: str
    rewrites_labels: bool  # of the town, in CARLA's semantic sensors too


def _mount(section: JsonSection) -> Array:
    x, y, z, *angles = (section.number(key, 0.0, -1e9, 1e9) for key in (*"XYZ", *ANGLES))
    return make_pose((x, y, -z), *angles)


def _cameras(listed: JsonSection) -> dict[str, Camera]:
    return {name: Camera(_mount(section), section) for name, section in listed.entries().items()}


def _sensor(section: JsonSection) -> SensorSettings:
    kind, is_enabled = int(section.number("SensorType", 0, 1, 6)), section.flag("Enabled", False)
    if is_enabled:
        section.check(_SENSOR_NUMBERS[kind])
    if kind == LIDAR and is_enabled:
        section.choice("DataFrame", "VehicleInertialFrame", "SensorLocalFrame")
        section.number("NumberOfChannels", 16, 1, 1e5)
    has_mount = is_enabled and kind in (DISTANCE, LIDAR)
    return SensorSettings(kind, _mount(section if has_mount else JsonSection()), section, is_enabled)


def _sensors(document: JsonSection, vehicle: JsonSection) -> dict[str, SensorSettings]:
    """A vehicle's enabled sensors. A listed sensor replaces the defaults of its type, even when disabled."""
    defaults = {
        name: _sensor(section) for name, section in document.section("DefaultSensors").entries().items()
    }
    if not document.section("DefaultSensors").is_present:
        defaults = {
            name: SensorSettings(kind, _mount(JsonSection()), JsonSection(), True)
            for name, kind in _DEFAULT_SENSORS.items()
        }
    sensors = {name: _sensor(section) for name, section in vehicle.section("Sensors").entries().items()}
    kinds = {sensor.kind for sensor in sensors.values()}
    sensors |= {name: sensor for name, sensor in defaults.items() if sensor.kind not in kinds}
    return {name: sensors[name] for name in sorted(sensors) if sensors[name].is_enabled}


def _vehicle(document: JsonSection, name: str, section: JsonSection) -> VehicleSettings:
    kind, defaults = section.text("VehicleType").lower(), document.section("CameraDefaults")
    if kind not in MULTIROTORS:
        raise Refusal(f"vehicle {name}: the sandbox has only multirotors, not {kind}")
    cameras = {key: Camera(mount, defaults) for key, mount in _BUILT_IN_CAMERAS.items()}
    cameras |= {str(number): camera for number, camera in enumerate(cameras.values())}
    cameras |= dict.fromkeys(("", "fpv"), cameras["0"])
    start = _mount(section)
    if not all(key in section for key in "XYZ"):
        start[:3, 3] = 0
    return VehicleSettings(
        name,
        start,
        cameras | _cameras(section.section("Cameras")),  # a listed one takes over a name, but not its aliases
        _sensors(document, section),
        kind != "simpleflight" or section.choice("DefaultVehicleState", *_STATES) == "Armed",
        kind,
        "Yaw" in section,
        section.flag("EnableCollisions", True),
        section.flag("AllowAPIAlways", True),
    )


def vehicle_settings(document: JsonSection, name: str, values: dict[str, str]) -> VehicleSettings:
    """The settings of a vehicle that a client adds with `simAddVehicle`."""
    return _vehicle(document, name, JsonSection(values))


def _created(document: JsonSection) -> dict[str, JsonSection]:
    """The vehicles that the server makes, the default one first."""
    listed = document.section("Vehicles").entries() or {
        "SimpleFlight": JsonSection({"VehicleType": "SimpleFlight"})
    }
    created = {
        name: section
        for name, section in listed.items()
        if section.flag("AutoCreate", True) and section.text("VehicleType").lower() in MULTIROTORS
    }
    if len({name.lower() for name in created}) < len(created):
        raise Refusal(f"two of the vehicles {', '.join(created)} have one name to Unreal, which ignores case")
    viewed = [name for name, section in created.items() if section.flag("IsFpvVehicle", False)]
    return {name: created[name] for name in (*viewed[-1:], *created)}


def _rewrites_labels(block: JsonSection) -> bool:
    block.choice("MeshNamingMethod", "OwnerName", "StaticMeshName", any_case=True)
    method = block.choice("InitMethod", "CommonObjectsRandomIDs", "None", any_case=True)
    return block.flag("OverrideExisting", block.is_present) and method != "None"


def _parse(text: str) -> AirSimSettings:
    document = parse(text)
    document.check("SettingsVersion ApiServerPort", "EnableRpc LogMessagesVisible", "ViewMode LocalHostIp")
    if (mode := document.text("SimMode")) not in ("Multirotor", ""):
        raise Refusal(f"the sandbox has only SimMode Multirotor, not '{mode}'")
    vehicles = [_vehicle(document, name, section) for name, section in _created(document).items()]
    has_px4 = any(vehicle.vehicle_type == "px4multirotor" for vehicle in vehicles)
    clocks = ("ScalableClock", "SteppableClock") if has_px4 else ("SteppableClock", "ScalableClock")
    clock, speed = document.choice("ClockType", *clocks), document.number("ClockSpeed", 1.0, 0.001, 1e6)
    origin, wind = document.section("OriginGeopoint").number, document.section("Wind").number
    return AirSimSettings(
        text,
        document,
        int(speed) if clock == "SteppableClock" and speed > 1 else speed,
        (origin("Latitude", 47.641468, -90, 90), origin("Longitude", -122.140165), origin("Altitude", 122.0)),
        vehicles,
        _cameras(document.section("ExternalCameras")),
        clock,
        (wind("X", 0), wind("Y", 0), wind("Z", 0)),
        document.text("PhysicsEngineName") or "FastPhysicsEngine",
        _rewrites_labels(document.section("SegmentationSettings")),
    )


def _warnings(settings: AirSimSettings, airsim_port: int) -> list[str]:
    """The keys that have no effect here, and the ways in which CARLA-Air would fail on this file."""
    document, found = settings.document, []
    ignored: defaultdict[str, list[str]] = defaultdict(list)  # keys by their place
    if not settings.vehicles:
        found.append("Vehicles: none is created, which would end CARLA-Air at its start")
    created = _created(document)
    lists = [(created[vehicle.name].section("Cameras"), vehicle.cameras) for vehicle in settings.vehicles]
    for listed, cameras in [*lists, (document.section("ExternalCameras"), settings.external_cameras)]:
        for name, section in listed.entries().items():
            if missing := ", ".join(key for key in (*"XYZ", *ANGLES) if key not in section):
                found.append(
                    f"{section.place}CARLA-Air crashes on a camera without {missing}; 0 is used here"
                )
            ignored[section.place] += cameras[name].not_simulated
    vehicles = document.section("Vehicles").entries().values()
    switched_off = tuple(section.place for section in vehicles if not section.flag("AutoCreate", True))
    for place, key in dict.fromkeys(document.unread_keys()):
        if key not in _WITHOUT_EFFECT_ON_DATA and not place.startswith(switched_off):
            ignored[place].append(key)
    if airsim_port and document.number("ApiServerPort", airsim_port) != airsim_port:
        found.append(f"the sandbox ignores ApiServerPort, and uses the port {airsim_port} of --airsim-port")
    if not document.flag("EnableRpc", True):
        ignored[""].append("EnableRpc")
    found += [f"{place}the sandbox ignores {', '.join(keys)}" for place, keys in ignored.items() if keys]
    return found


def load_settings(path: Path | None, airsim_port: int = Options.airsim_port) -> AirSimSettings:
    data = read_file(path) if path else json.dumps(_DEFAULT, indent=2).encode()
    try:
        settings = _parse(data.decode(json.detect_encoding(data), "replace"))  # as Unreal reads text
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}") from error
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from refusal
    for warning in _warnings(settings, airsim_port):
        print(f"warning: {path}: {warning}", file=sys.stderr)
    return settings
