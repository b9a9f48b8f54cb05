"""Every AirSim method that the bridge calls, and the decoder that checks its result and gives it a type.

A decoder raises `InvalidValue`. The axes stay AirSim's. `ReplyChecker` has checked the times before.
"""

import enum
import json
import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from carla_air_ros.aerial import samples
from carla_air_ros.frames import Pose, Quaternion, Vector
from carla_air_ros.geo import Fix
from carla_air_ros.rig.cameras import degrees_of

# No length, speed, acceleration or other measurement of a sound simulation is this large, in AirSim's units.
LIMIT = 1e6
MAX_NAMES = 10_000
_UNIT_WITHIN = 1e-3


class InvalidValue(ValueError):
    """A part of a result that cannot be true. The text names that part."""


def _is_not(value: Any, wanted: str, name: str = "it") -> InvalidValue:
    return InvalidValue(f"{name} is {'nil' if value is None else reprlib.repr(value)}, which is not {wanted}")


def _invalid_field(struct: Any, key: str, wanted: str) -> InvalidValue:
    if not isinstance(struct, dict):
        return _is_not(struct, f"a map with the key '{key}'")
    if key not in struct:
        return InvalidValue(f"'{key}' is missing")
    return _is_not(struct[key], wanted, f"'{key}'")


def _typed(struct: Any, key: str, kind: type, wanted: str) -> Any:
    if type(struct) is dict and type(value := struct.get(key)) is kind:
        return value
    raise _invalid_field(struct, key, wanted)


def _map(struct: Any, key: str) -> dict:
    return _typed(struct, key, dict, "a map")


def _number(struct: Any, key: str, least: float = -LIMIT, most: float = LIMIT) -> float:
    value: Any = struct.get(key) if type(struct) is dict else None
    if type(value) in (float, int) and least <= value <= most:
        return float(value)
    raise _invalid_field(struct, key, f"a number from {least:g} to {most:g}")


def _vector(struct: Any, key: str) -> Vector:
    try:
        value = struct[key]
        x, y, z = value["x_val"], value["y_val"], value["z_val"]
        if math.hypot(x, y, z) < LIMIT and bool not in (type(x), type(y), type(z)):
            return (x, y, z)
    except (KeyError, TypeError):
        pass
    raise _invalid_field(struct, key, f"a vector shorter than {LIMIT:g}")


def _quaternion(struct: Any, key: str) -> Quaternion:
    try:
        value = struct[key]
        x, y, z, w = value["x_val"], value["y_val"], value["z_val"], value["w_val"]
        if abs(math.hypot(x, y, z, w) - 1) < _UNIT_WITHIN and bool not in (
            type(x),
            type(y),
            type(z),
            type(w),
        ):
            return (x, y, z, w)
    except (KeyError, TypeError):
        pass
    raise _invalid_field(struct, key, "a unit quaternion")


def time_ns(struct: Any, key: str) -> int:
    if type(struct) is dict and type(value := struct.get(key)) is int and value >= 0:
        return value
    raise _invalid_field(struct, key, "a time in nanoseconds")


def _nothing(_: Any) -> None:
    """Decode the result of a method that returns nothing. Only an error means that such a call has failed."""


def _flag(value: Any) -> bool:
    if type(value) is not bool:
        raise _is_not(value, "true or false")
    return value


def _names(value: Any) -> list[str]:
    if type(value) is not list or len(value) > MAX_NAMES or not all(type(n) is str and n for n in value):
        raise _is_not(value, f"a list of at most {MAX_NAMES} names")
    return value


def _settings_text(value: Any) -> str:
    """AirSim has parsed this text itself, so text that is not JSON is not the user's mistake."""
    try:
        if type(value) is str and isinstance(json.loads(value.encode() or b"{}"), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise _is_not(value, "the text of a JSON object")


def _pose(value: Any) -> Pose:
    return Pose(_vector(value, "position"), _quaternion(value, "orientation"))


def _fix(value: Any) -> Fix:
    return Fix(
        _number(value, "latitude", -90, 90),
        _number(value, "longitude", -360, 360),
        _number(value, "altitude"),
    )


def _kinematics(value: Any) -> samples.Kinematics:
    return samples.Kinematics(
        _pose(value),
        _vector(value, "linear_velocity"),
        _vector(value, "angular_velocity"),
        _vector(value, "linear_acceleration"),
    )


def _vehicle_state(value: Any) -> samples.VehicleState:
    return samples.VehicleState(value["timestamp"], _kinematics(_map(value, "kinematics_estimated")))


def clock_only(value: Any) -> int:
    """Decode only the time of `getMultirotorState`. An external autopilot's estimate may well be NaN."""
    return value["timestamp"]


def _collision(value: Any) -> samples.CollisionInfo:
    return samples.CollisionInfo(value["time_stamp"], _vector(value, "impact_point"))


def _environment(value: Any) -> samples.EnvironmentSample:
    return samples.EnvironmentSample(
        _vector(value, "position"),
        _fix(_map(value, "geo_point")),
        _vector(value, "gravity"),
        *(_number(value, key, 0) for key in ("air_pressure", "temperature", "air_density")),
    )


def _imu(value: Any) -> samples.ImuSample:
    return samples.ImuSample(
        value["time_stamp"],
        _quaternion(value, "orientation"),
        _vector(value, "angular_velocity"),
        _vector(value, "linear_acceleration"),
    )


def _barometer(value: Any) -> samples.BarometerSample:
    return samples.BarometerSample(
        value["time_stamp"], _number(value, "altitude"), _number(value, "pressure"), _number(value, "qnh", 0)
    )


def _magnetometer(value: Any) -> samples.MagnetometerSample:
    return samples.MagnetometerSample(value["time_stamp"], _vector(value, "magnetic_field_body"))


def _gps(value: Any) -> samples.GpsSample:
    if not _typed(value, "is_valid", bool, "true or false"):
        return samples.GpsSample(value["time_stamp"])
    gnss = _map(value, "gnss")
    return samples.GpsSample(
        value["time_stamp"],
        _fix(_map(gnss, "geo_point")),
        _vector(gnss, "velocity"),
        *(_number(gnss, key, 0) for key in ("eph", "epv", "fix_type")),
    )


def _distance(value: Any) -> samples.DistanceSample:
    return samples.DistanceSample(
        value["time_stamp"], *(_number(value, key) for key in ("distance", "min_distance", "max_distance"))
    )


def _lidar(value: Any) -> samples.LidarScan:
    listed = _typed(value, "point_cloud", list, "a list")
    if len(listed) <= 1:  # an empty scan holds one number, or none
        return samples.LidarScan(value["time_stamp"], np.empty((0, 3), np.float32), Pose())
    if len(listed) % 3:
        raise InvalidValue(f"'point_cloud' has {len(listed)} numbers, which is not three for each point")
    try:
        with np.errstate(over="ignore"):
            numbers = np.fromiter(listed, np.float32, len(listed))
        if np.abs(numbers).max() < LIMIT:
            return samples.LidarScan(value["time_stamp"], numbers.reshape(-1, 3), _pose(_map(value, "pose")))
    except InvalidValue:
        raise
    except (TypeError, ValueError):
        pass
    raise InvalidValue(f"'point_cloud' holds a value that is not a number from {-LIMIT:g} to {LIMIT:g}")


def _field_of_view_deg(value: Any) -> float:
    matrix = _typed(_map(value, "proj_mat"), "matrix", list, "a list")
    try:
        used = (matrix[0][1], matrix[1][2], matrix[3][0])
        are_numbers = all(type(n) in (float, int) and abs(n) < LIMIT for n in used)
        if are_numbers and 0 < (degrees := degrees_of(value)) < 180:
            return degrees
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        pass
    raise _is_not(matrix, "a camera's projection", "'matrix'")


def image(value: Any, width: int, height: int, is_float: bool) -> samples.Image:
    """Decode one image of `simGetImages`, as `ImageConnection` has read it."""
    pixels = _typed(value, "image_data_float" if is_float else "image_data_uint8", np.ndarray, "an array")
    size = _number(value, "width"), _number(value, "height")
    if len(pixels) == 0:
        raise InvalidValue("the image is empty")
    count = width * height * (1 if is_float else 3)
    if (*size, len(pixels)) != (width, height, count):
        raise InvalidValue(
            f"the image has {size[0]:g}x{size[1]:g} pixels and {len(pixels)} values, but the camera's "
            f"settings give {width}x{height} pixels and {count} values"
        )
    return samples.Image(
        pixels, Pose(_vector(value, "camera_position"), _quaternion(value, "camera_orientation"))
    )


class Timing(enum.Enum):
    """What the time in a result is."""

    CLOCK = enum.auto()  # the present, under "timestamp"
    SAMPLE = enum.auto()  # that of a sensor's latest sample, under "time_stamp"
    EVENT = enum.auto()  # any past time, under "time_stamp"


class Method(NamedTuple):
    """How the bridge reads one method's result. `effect` tells the user what a failed call costs."""

    decode: Callable[[Any], Any]
    effect: str
    timing: Timing | None = None


_ASKS_AGAIN = "The bridge asks again"
_NO_SAMPLE = "The sample is dropped"
_NO_STATE = "The drone's odometry is left out until a reply is valid"
_COMMAND = "The drone may not follow its command"

METHODS = {
    # The connection and the physics
    "ping": Method(_nothing, "The bridge goes on"),
    "getSettingsString": Method(_settings_text, _ASKS_AGAIN),
    "simPause": Method(_nothing, _ASKS_AGAIN),
    "simIsPaused": Method(_flag, _ASKS_AGAIN),
    "simContinueForTime": Method(_nothing, "This step of the drones' physics may be too long or too short"),
    # The fleet
    "listVehicles": Method(_names, _ASKS_AGAIN),
    "simListSceneObjects": Method(_names, "A spawn fails, or the player start's heading stays unknown"),
    "simGetObjectPose": Method(_pose, "The player start's heading stays unknown until a reply is valid"),
    "simAddVehicle": Method(_flag, "The spawn fails. If AirSim has added the drone, it appears later"),
    "getHomeGeoPoint": Method(_fix, "The drone has no topics until a reply is valid"),
    # State and sensors
    "getMultirotorState": Method(_vehicle_state, _NO_STATE, Timing.CLOCK),
    "simGetGroundTruthKinematics": Method(_kinematics, _NO_STATE),
    "simGetVehiclePose": Method(_pose, "The drone's TF and odometry are left out until a reply is valid"),
    "simGetCollisionInfo": Method(_collision, "A collision may be reported late", Timing.EVENT),
    "simGetGroundTruthEnvironment": Method(_environment, _NO_SAMPLE),
    "getImuData": Method(_imu, _NO_SAMPLE, Timing.SAMPLE),
    "getBarometerData": Method(_barometer, _NO_SAMPLE, Timing.SAMPLE),
    "getMagnetometerData": Method(_magnetometer, _NO_SAMPLE, Timing.SAMPLE),
    "getGpsData": Method(_gps, _NO_SAMPLE, Timing.SAMPLE),
    "getDistanceSensorData": Method(_distance, _NO_SAMPLE, Timing.SAMPLE),
    "getLidarData": Method(_lidar, "The scan is dropped", Timing.SAMPLE),
    # Cameras. `ImageConnection` reads the reply of `simGetImages`, and `image` decodes each of its images.
    "simGetImages": Method(_nothing, "The images are dropped"),
    "simGetCameraInfo": Method(_field_of_view_deg, "The bridge asks again for the field of view"),
    "simSetCameraFov": Method(_nothing, "The camera may keep its old field of view"),
    "simSetCameraPose": Method(_nothing, "The camera may not have turned"),
    # Commands
    "isApiControlEnabled": Method(_flag, _COMMAND),
    "enableApiControl": Method(_nothing, "The drone's API control may not have changed"),
    "armDisarm": Method(_flag, _COMMAND),
    "moveByVelocity": Method(_flag, f"{_COMMAND}. A move also waits while another client's move runs"),
    "moveByVelocityZ": Method(_flag, _COMMAND),
    "moveByRollPitchYawThrottle": Method(_flag, _COMMAND),
    "moveByAngleRatesThrottle": Method(_flag, _COMMAND),
    "cancelLastTask": Method(_nothing, "The drone may follow its next command late"),
    "simSetWind": Method(_nothing, "The wind may not have changed, and the bridge asks again"),
    "simSetKinematics": Method(_nothing, "The drone may not have been teleported"),
}
# The calls of every tick that change nothing. Reading a collision clears it.
REPEATABLE = {name for name, method in METHODS.items() if method.timing in (Timing.CLOCK, Timing.SAMPLE)} | {
    "simGetGroundTruthKinematics",
    "simGetVehiclePose",
    "simGetGroundTruthEnvironment",
}
