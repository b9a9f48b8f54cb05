"""AirSim's settings.json, as the server hands it out: without its defaults, which are filled in here."""

import math
from dataclasses import dataclass, field

from carla_air_ros import frames
from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.rig import document
from carla_air_ros.rig.cameras import POSE_KEYS, CameraSpec, pose_frd, read_cameras
from carla_air_ros.rig.document import Section, ServerSection
from carla_air_ros.rig.kinds import AIRSIM_KINDS

MAX_VEHICLES = 256
_KIND_BY_SENSOR_TYPE = {kind.sensor_type: kind.name for kind in AIRSIM_KINDS.values() if kind.sensor_type}
_EXTERNAL_AUTOPILOTS = ("px4multirotor", "arducopter", "arducoptersolo")
_DEFAULT_ORIGIN = Fix(47.641468, -122.140165, 122.0)
_LATE = "makes its samples older than their stamps"
# By kind of sensor: a key, its harmless value, and what any other does to the topic.
_SENSOR_EFFECTS = {
    "barometer": [("UpdateLatency", 0, _LATE)],
    "magnetometer": [
        ("UpdateLatency", 0, _LATE),
        ("ScaleFactor", 1, "scales the published field, which is then not in tesla"),
        ("NoiseBias", 0, "adds an offset that the covariance leaves out"),
    ],
}
# A vehicle's flag, its default, and what the other value does.
_VEHICLE_EFFECTS = [
    ("EnableCollisions", True, "it flies through everything, and `collision` stays silent"),
    ("EnableCollisionPassthrogh", False, "it can pass through what it hits"),  # AirSim's spelling
    ("AllowAPIAlways", True, "it may ignore commands unless its remote control allows them"),
]


@dataclass(frozen=True)
class SensorSpec:
    """One sensor of a drone. `kind` is a key of `AIRSIM_KINDS`, and `section` is its part of the file."""

    kind: str
    name: str
    section: Section

    @property
    def has_mount(self) -> bool:
        return AIRSIM_KINDS[self.kind].has_mount

    @property
    def mount(self) -> Pose:
        """Its pose in the drone's body frame, forward-left-up."""
        return frames.flu_from_frd_pose(pose_frd(self.section)) if self.has_mount else Pose()


# Every drone has these, and no file lists them.
IMPLICIT_SENSORS = tuple(
    SensorSpec(name, name, Section({}, "")) for name, kind in AIRSIM_KINDS.items() if kind.sensor_type is None
)


@dataclass
class DroneSpec:
    """One drone of AirSim's settings. `start_ned` is its pose from the map's player start."""

    name: str
    start_ned: Pose
    sensors: list[SensorSpec]
    cameras: list[CameraSpec]
    vehicle_type: str = "simpleflight"
    start_yaw_is_given: bool = True  # or else it starts with the heading of the player start

    @property
    def has_external_autopilot(self) -> bool:
        """Whether PX4 or ArduPilot flies it, so that nothing else may."""
        return self.vehicle_type in _EXTERNAL_AUTOPILOTS


@dataclass
class AirSimSettings:
    """AirSim's settings as the server applies them. `warnings` name keys that change a topic's meaning."""

    clock_speed: float
    origin: Fix
    default_sensors: list[SensorSpec]
    drones: dict[str, DroneSpec] = field(default_factory=dict)  # the default one first
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    clock_type: str = "SteppableClock"
    external_cameras: list[CameraSpec] = field(default_factory=list)
    wind_ned: Vector = ZERO
    wind_refusal: str = ""  # why the wind cannot be set, if so

    @property
    def default_drone(self) -> str:
        """The name of the drone that has a CARLA actor."""
        return next(iter(self.drones))

    @property
    def step_refusal(self) -> str:
        """Why these drones cannot be held or stepped. It is empty if they can."""
        for spec in self.drones.values():
            if spec.has_external_autopilot:
                return (
                    f"{spec.name}'s VehicleType is {spec.vehicle_type}, and AirSim cannot be stepped while "
                    "an external autopilot flies a vehicle"
                )
        if self.clock_type != "SteppableClock":
            return f"AirSim's ClockType is {self.clock_type}, whose time goes on during a pause"
        return ""

    def drone(self, name: str) -> DroneSpec:
        """A drone of the settings, or one that was added since."""
        return self.drones.get(name) or DroneSpec(name, Pose(), _enabled(self.default_sensors), [])


def _enabled(sensors: list[SensorSpec]) -> list[SensorSpec]:
    return [sensor for sensor in sensors if sensor.section.flag("Enabled", False)]


def _listed_sensors(listed: ServerSection, warnings: list[str]) -> list[SensorSpec]:
    sensors = []
    for name, section in listed.entries().items():
        if kind := _KIND_BY_SENSOR_TYPE.get(int(section.number("SensorType"))):
            sensors.append(SensorSpec(kind, name, section))
            if "Enabled" not in section.values:
                warnings.append(f'{section.place}: it is off; add "Enabled": true to this sensor')
    for sensor in _enabled(sensors):
        place, number = sensor.section.place, sensor.section.number
        for key, harmless, effect in _SENSOR_EFFECTS.get(sensor.kind, []):
            if number(key, harmless) != harmless:
                warnings.append(f"{place}: {key} {effect}")
        if sensor.kind == "distance" and number("MaxDistance", 40) - number("MinDistance", 0.2) < 2:
            warnings.append(
                f"{place}: with a MaxDistance of {number('MaxDistance', 40):g} m, the noise makes some "
                "misses look like hits; set it at least 2 m above MinDistance"
            )
        if not sensor.has_mount and (keys := ", ".join(filter(number, POSE_KEYS))):
            warnings.append(f"{place}: AirSim ignores {keys}; this sensor measures in the body's own frame")
    return sensors


def _sensors(listed: ServerSection, defaults: list[SensorSpec], warnings: list[str]) -> list[SensorSpec]:
    """A drone's enabled sensors. A listed one replaces the defaults of its kind, even if it is disabled."""
    own = _listed_sensors(listed, warnings)
    kept = {sensor.name: sensor for sensor in defaults if all(sensor.kind != other.kind for other in own)}
    for sensor in own:
        if sensor.name in kept:
            warnings.append(f"{sensor.section.place}: the default sensor of this name replaces it; rename it")
    return _enabled([*kept.values(), *(sensor for sensor in own if sensor.name not in kept)])


def _drone(name: str, vehicle: ServerSection, defaults: list[SensorSpec], warnings: list[str]) -> DroneSpec:
    start = pose_frd(vehicle)
    if missing := ", ".join(key for key in "XYZ" if key not in vehicle.values):
        if any(start.position):
            warnings.append(f"{vehicle.place}: without {missing}, AirSim ignores the whole position")
        start = Pose(orientation=start.orientation)
    for key, default, effect in _VEHICLE_EFFECTS:
        if vehicle.flag(key, default) != default:
            warnings.append(f"{vehicle.place}: with {key} {str(not default).lower()}, {effect}")
    return DroneSpec(
        name,
        start,
        _sensors(vehicle.section("Sensors"), defaults, warnings),
        read_cameras(vehicle.section("Cameras"), warnings),
        vehicle.text("VehicleType").lower(),
        "Yaw" in vehicle.values,
    )


def _created(vehicles: ServerSection, warnings: list[str]) -> dict[str, ServerSection]:
    """The vehicles that AirSim creates. The default leads: the last IsFpvVehicle, else the first by name."""
    if len(vehicles.values) > MAX_VEHICLES:
        vehicles.refuse(f"the limit is {MAX_VEHICLES} vehicles")
    if not vehicles.values:
        return {"SimpleFlight": ServerSection({"VehicleType": "SimpleFlight"}, vehicles.place)}
    created = {}
    for name, vehicle in vehicles.entries().items():
        if not vehicle.flag("AutoCreate", True):
            continue
        if vehicle.text("VehicleType").lower() in ("simpleflight", *_EXTERNAL_AUTOPILOTS):
            created[name] = vehicle
        else:
            warnings.append(
                f"{vehicle.place}: AirSim does not create it, since its VehicleType is no multirotor"
            )
    if not created:
        vehicles.refuse(
            "no vehicle is created; give one the VehicleType SimpleFlight, and leave AutoCreate true"
        )
    marked = [name for name, vehicle in created.items() if vehicle.flag("IsFpvVehicle", False)]
    return {name: created[name] for name in (*marked[-1:], *created)}


def _check_world_keys(root: ServerSection, settings: AirSimSettings) -> None:
    """Warn of the keys outside the vehicles that change topics, or only seem to."""
    if (engine := root.text("PhysicsEngineName")) not in ("", "FastPhysicsEngine"):
        settings.warnings.append(
            f"{root.place}: with PhysicsEngineName {engine}, commands do not move a drone"
        )
        # With a name that AirSim does not know, there is no engine, and `simSetWind` would crash.
        settings.wind_refusal = f"AirSim's PhysicsEngineName is {engine}, and only FastPhysicsEngine has wind"
    drones = settings.drones.values()
    if any(drone.vehicle_type == "arducopter" for drone in drones):
        settings.notes.append(
            "With an ArduCopter, the whole simulator stands still until ArduPilot's SITL runs"
        )
    if settings.clock_type == "ScalableClock" and not all(d.has_external_autopilot for d in drones):
        settings.warnings.append(
            f"{root.place}: with ClockType ScalableClock, which is the default beside a PX4 vehicle, "
            "SimpleFlight drones fly unsteadily on a busy machine. Set ClockType to SteppableClock"
        )
    block = root.section("SegmentationSettings")
    advice = 'To keep CARLA\'s labels, write "SegmentationSettings": {"InitMethod": "None"}'
    if block.text("InitMethod").lower() != "none":
        if block.flag("OverrideExisting", block.is_present):
            settings.warnings.append(
                f"{block.place}: AirSim replaces the class of every mesh of the town, so CARLA's semantic "
                "cameras and lidars give wrong labels. The town's boxes are wrong too: the markers, the "
                f"parked cars of recordings, and the trees that the tools keep the drone clear of. {advice}"
            )
        else:
            settings.notes.append(f"AirSim gives arbitrary classes to the town's unlabelled meshes. {advice}")
    if root.section("CameraDefaults").values:
        settings.warnings.append(
            f"{root.place}: CameraDefaults changes no topic. Only cameras that are listed under Cameras or "
            "ExternalCameras have topics, and those take nothing from it"
        )


def parse(text: str, source: str) -> AirSimSettings:
    root = ServerSection(document.parse(text.encode() or b"{}", source, allows_repeats=True).values, source)
    if (mode := root.text("SimMode")) not in ("", "Multirotor"):
        root.refuse(f"SimMode is '{mode}', but the bridge flies drones only; set it to 'Multirotor'")
    if (speed := root.number("ClockSpeed", 1.0)) <= 0:
        root.refuse("ClockSpeed must be above 0")
    warnings: list[str] = []
    defaults = [
        SensorSpec(name, name, Section({"Enabled": True}, source))
        for name, kind in AIRSIM_KINDS.items()
        if kind.is_default
    ]
    if (listed := root.section("DefaultSensors")).is_present:
        defaults = _listed_sensors(listed, warnings)
    created = _created(root.section("Vehicles"), warnings)
    drones = {name: _drone(name, vehicle, defaults, warnings) for name, vehicle in created.items()}
    has_px4 = any(drone.vehicle_type == "px4multirotor" for drone in drones.values())
    clock_type = root.text("ClockType") or ("ScalableClock" if has_px4 else "SteppableClock")
    origin, wind = root.section("OriginGeopoint"), root.section("Wind").number
    settings = AirSimSettings(
        clock_speed=math.floor(speed) if clock_type == "SteppableClock" and speed > 1 else speed,
        origin=Fix(*map(origin.number, ("Latitude", "Longitude", "Altitude"), _DEFAULT_ORIGIN)),
        default_sensors=defaults,
        drones=drones,
        warnings=warnings,
        clock_type=clock_type,
        external_cameras=read_cameras(root.section("ExternalCameras"), warnings),
        wind_ned=(wind("X"), wind("Y"), wind("Z")),
    )
    _check_world_keys(root, settings)
    return settings
