"""AirSim's settings.json, with AirSim's defaults. Mounts become poses in CARLA's axes (z up)."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..options import Refusal, read_file
from ..pose import Array, make_pose

BAROMETER, IMU, GPS, MAGNETOMETER, DISTANCE, LIDAR = 1, 2, 3, 4, 5, 6
MULTIROTORS = ("simpleflight", "px4multirotor", "arducopter", "arducoptersolo")
_DEFAULT_SENSORS = {"barometer": BAROMETER, "imu": IMU, "gps": GPS, "magnetometer": MAGNETOMETER}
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


class Lens(NamedTuple):
    width: int = 256
    height: int = 144
    fov_deg: float = 90.0


@dataclass
class Camera:
    mount: Array
    lenses: dict[int, Lens]  # by image type

    def lens(self, image_type: int) -> Lens:
        return self.lenses.get(image_type, Lens())


@dataclass(frozen=True)
class SensorSettings:
    kind: int
    mount: Array
    fields: dict[str, Any]

    def number(self, key: str, default: float) -> float:
        return _number(self.fields, key, default)


@dataclass(frozen=True)
class VehicleSettings:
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
class Settings:
    text: str
    document: dict[str, Any]
    clock_speed: float
    origin_geopoint: tuple[float, float, float]
    vehicles: list[VehicleSettings]  # the default one first
    external_cameras: dict[str, Camera]
    clock_type: str
    wind_ned: tuple[float, float, float]
    physics_engine: str


def _number(fields: dict[str, Any], key: str, default: float, low: float = -1e9, high: float = 1e9) -> float:
    value = fields.get(key, default)
    if isinstance(value, float) and math.isnan(value):  # AirSim's way to say "not set"
        return default
    if not isinstance(value, int | float) or not low <= value <= high:
        raise Refusal(f"{key} must be a number from {low:g} to {high:g}, not {json.dumps(value)}")
    return value


def _section(fields: dict[str, Any], key: str) -> dict[str, Any]:
    section = fields.get(key, {})
    if not isinstance(section, dict):
        raise Refusal(f"{key} must be a JSON object")
    return section


def _entries(fields: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    section = _section(fields, key)
    return {name: _section(section, name) for name in sorted(section)}


def _mount(fields: dict[str, Any], default_z: float = 0.0) -> Array:
    x, y, pitch, yaw, roll = (_number(fields, key, 0.0) for key in ("X", "Y", "Pitch", "Yaw", "Roll"))
    return make_pose((x, y, -_number(fields, "Z", default_z)), pitch, yaw, roll)


def _lenses(fields: dict[str, Any], defaults: dict[int, Lens]) -> dict[int, Lens]:
    captures, lenses = fields.get("CaptureSettings", []), dict(defaults)
    if not isinstance(captures, list) or not all(isinstance(capture, dict) for capture in captures):
        raise Refusal("CaptureSettings must be a list of JSON objects")
    for capture in captures:
        image_type = int(_number(capture, "ImageType", 0))
        base = lenses.get(image_type, Lens())
        lenses[image_type] = Lens(
            int(_number(capture, "Width", base.width, 1, 8192)),
            int(_number(capture, "Height", base.height, 1, 8192)),
            float(_number(capture, "FOV_Degrees", base.fov_deg, 0.1, 179)),
        )
    return lenses


def _cameras(document: dict[str, Any], listed: dict[str, dict[str, Any]]) -> dict[str, Camera]:
    defaults = _lenses(_section(document, "CameraDefaults"), {})
    return {name: Camera(_mount(fields), _lenses(fields, defaults)) for name, fields in listed.items()}


def _sensors(
    listed: dict[str, dict[str, Any]], defaults: dict[str, SensorSettings]
) -> dict[str, SensorSettings]:
    """A listed sensor replaces the default of its type, even when it is not enabled."""
    sensors = {}
    for name, fields in listed.items():
        kind = int(_number(fields, "SensorType", 0, 1, 6))
        _number(fields, "NumberOfChannels", 16, 1, 1024)
        _number(fields, "PointsPerSecond", 100000, 1, 2e7)
        sensors[name] = SensorSettings(kind, _mount(fields), fields)
    kinds = {sensor.kind for sensor in sensors.values()}
    kept = {name: sensor for name, sensor in defaults.items() if sensor.kind not in kinds}
    return kept | {name: sensor for name, sensor in sensors.items() if sensor.fields.get("Enabled") is True}


def vehicle_settings(document: dict[str, Any], name: str, fields: dict[str, Any]) -> VehicleSettings:
    kind = str(fields.get("VehicleType", "SimpleFlight")).lower()
    if kind not in MULTIROTORS:
        raise Refusal(f"vehicle {name}: the sandbox has only multirotors, not {fields['VehicleType']}")
    lenses = _lenses(_section(document, "CameraDefaults"), {})
    cameras = {key: Camera(mount, dict(lenses)) for key, mount in _BUILT_IN_CAMERAS.items()}
    cameras |= {str(number): camera for number, camera in enumerate(cameras.values())}
    cameras |= _cameras(document, _entries(fields, "Cameras"))
    sensors = {key: SensorSettings(kind, _mount({}), {}) for key, kind in _DEFAULT_SENSORS.items()}
    sensors = _sensors(_entries(fields, "Sensors"), _sensors(_entries(document, "DefaultSensors"), sensors))
    armed = fields.get("DefaultVehicleState", "Armed") in ("Armed", "")
    collides, always = (bool(fields.get(key, True)) for key in ("EnableCollisions", "AllowAPIAlways"))
    return VehicleSettings(
        name, _mount(fields), cameras, sensors, armed, kind, "Yaw" in fields, collides, always
    )


def _parse(data: bytes) -> Settings:
    document = json.loads(data)
    if not isinstance(document, dict):
        raise Refusal("it must hold a JSON object")
    if document.get("SimMode", "Multirotor") not in ("Multirotor", ""):
        raise Refusal(f"the sandbox has only SimMode Multirotor, not {document['SimMode']}")
    listed = _entries(document, "Vehicles") or {"SimpleFlight": {}}
    vehicles = [vehicle_settings(document, k, v) for k, v in listed.items() if v.get("AutoCreate", True)]
    geopoint = _section(document, "OriginGeopoint")
    latitude = _number(geopoint, "Latitude", 47.641468, -90, 90)
    origin = latitude, _number(geopoint, "Longitude", -122.140165), _number(geopoint, "Altitude", 122.0)
    speed = _number(document, "ClockSpeed", 1.0, 0.001, 100)
    external = _cameras(document, _entries(document, "ExternalCameras"))
    text = data.decode(json.detect_encoding(data))
    has_px4 = any(vehicle.vehicle_type == "px4multirotor" for vehicle in vehicles)
    clock = document.get("ClockType") or ("ScalableClock" if has_px4 else "SteppableClock")
    if clock == "SteppableClock" and speed > 1:
        speed = int(speed)
    north, east, down = (_number(_section(document, "Wind"), key, 0.0) for key in "XYZ")
    engine = document.get("PhysicsEngineName") or "FastPhysicsEngine"
    return Settings(text, document, speed, origin, vehicles, external, clock, (north, east, down), engine)


def load_settings(path: Path | None) -> Settings:
    data = read_file(path) if path else json.dumps(_DEFAULT, indent=2).encode()
    try:
        return _parse(data)
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON: {error}") from error
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from refusal
