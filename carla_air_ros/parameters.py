"""The ROS parameters of both nodes: their defaults, ranges and descriptions, and how they are read."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import suggestion

Texts = tuple[str, ...]
ParameterValue = bool | int | float | str | Texts
QOS_PREFIX = "qos_overrides."

MAX_SEED = 2**31 - 1


def _parameter(
    default: Any, meaning: str, lowest: float = 0, highest: float = math.inf, *, is_dynamic: bool = False
) -> Any:
    """A parameter's field. `meaning` is shown by `ros2 param describe`, by `--help` and in the docs.

    A dynamic parameter can be set at run time, so code must read it at each use.
    """
    metadata = {"meaning": meaning, "range": (lowest, highest), "is_dynamic": is_dynamic}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass
class CommonParameters:
    """The ROS parameters that both nodes have."""

    timeout: float = _parameter(
        10.0,
        "If the simulator does not answer for this many seconds, the node treats the connection as lost.",
        0.1,
        3600,
    )
    command_timeout: float = _parameter(
        0.5,
        "If no velocity or attitude command arrives for this many seconds of simulation time, a car brakes "
        "and a drone hovers.",
        0.001,
        is_dynamic=True,
    )
    enable_stamped_cmd_vel: bool = _parameter(
        False, "If true, the message type of the `cmd_vel` topics is `TwistStamped` instead of `Twist`."
    )
    best_effort_sensors: bool = _parameter(
        False,
        "If true, the bridge publishes images, point clouds and the other sensor messages with best-effort "
        "QoS instead of reliable QoS.",
    )
    frame_renames: Texts = _parameter(
        (),
        "A list of new names for TF frames. Each item has the form `old=new`, as in `ego_vehicle=base_link`.",
    )
    external_frames: Texts = _parameter(
        (),
        "A list of TF frames that another node publishes. The bridge does not publish the transform from the "
        "parent of such a frame to that frame.",
    )


@dataclass
class GroundParameters(CommonParameters):
    """The ROS parameters of the ground node, `carla_ros_bridge`."""

    host: str = _parameter("localhost", "The host name or IP address of the CARLA server.")
    port: int = _parameter(2000, "The TCP port of CARLA's RPC server.", 1, 65534)
    passive: bool = _parameter(
        False,
        "If true, the bridge does not tick and does not change CARLA's world settings. The bridge then "
        "follows the ticks of another client or of the server.",
    )
    synchronous_mode: bool = _parameter(
        True, "If true, the bridge ticks the world. If false, the CARLA server ticks by itself."
    )
    synchronous_mode_wait_for_vehicle_control_command: bool = _parameter(
        False,
        "If true, the bridge waits before each tick until every ego vehicle has received a new command. The "
        "bridge waits at most 1 s per tick.",
        is_dynamic=True,
    )
    fixed_delta_seconds: float = _parameter(
        0.05,
        "The time step, in seconds of simulation time per tick. If `synchronous_mode` is false, the default "
        "is 0, which means a variable time step.",
        0,
        1,
    )
    max_substep_delta_time: float = _parameter(
        0.0,
        "The maximum duration of one physics substep in CARLA, in seconds. The value 0 keeps the server's "
        "current setting.",
        0,
        0.05,
    )
    real_time_factor: float = _parameter(
        1.0,
        "The target speed, in seconds of simulation time per second of wall-clock time. With the value 0, "
        "the bridge ticks as fast as possible.",
        is_dynamic=True,
    )
    lockstep: bool = _parameter(
        False,
        "If true, the bridge advances the drones by one time step per CARLA tick. If false, the drones "
        "follow the wall clock.",
    )
    town: str = _parameter(
        "",
        "The map to load: the name of a town, or the path of an OpenDRIVE (`.xodr`) file. An empty value "
        "keeps the current map.",
    )
    weather: str = _parameter(
        "",
        "The name of a CARLA weather preset, such as `WetSunset`. An empty value keeps the current weather.",
        is_dynamic=True,
    )
    objects_definition_file: str = _parameter(
        "default",
        "The rig, which lists the vehicles and sensors to spawn. Give the path of a JSON file, or the name "
        "of an included rig: `default`, `empty`, `nav2`, `lio` or `vio`.",
    )
    spawn_sensors_only: bool = _parameter(
        False,
        "If true, the bridge does not spawn the rig's vehicles. The bridge attaches the rig's sensors to "
        "other clients' vehicles whose type and `role_name` match the rig's `type` and `id`.",
    )
    register_all_sensors: bool = _parameter(
        True, "If true, the bridge also publishes the sensors that other clients have spawned."
    )
    ego_vehicle_role_name: Texts = _parameter(
        ("hero", "ego_vehicle", *(f"hero{number}" for number in range(10))),
        "A list of role names. Another client's vehicle gets status and command topics if its `role_name` is "
        "in this list.",
    )
    role_name: str = _parameter(
        "",
        "The name of the vehicle that a message on `initialpose` teleports. An empty value selects the first "
        "ego vehicle.",
        is_dynamic=True,
    )
    traffic_vehicles: int = _parameter(
        0, "The number of background cars that the bridge spawns. These cars drive on autopilot.", 0, 2000
    )
    traffic_walkers: int = _parameter(
        0, "The number of background walkers (pedestrians) that the bridge spawns.", 0, 2000
    )
    seed: int = _parameter(
        0,
        "The random seed. At the start, it chooses spawn points and blueprints. At the start and at each "
        "reset, it seeds the traffic and the sensors' noise.",
        0,
        MAX_SEED,
        is_dynamic=True,
    )
    occupancy_resolution: float = _parameter(
        0.2, "The side of one cell of the occupancy maps, in metres.", 0.05, 5, is_dynamic=True
    )
    occupancy_min_height: float = _parameter(
        0.3,
        "The bottom of the band of heights that `occupancy/obstacles` shows, in metres above the nearest "
        "lane.",
        -1000,
        1000,
        is_dynamic=True,
    )
    occupancy_max_height: float = _parameter(
        2.0,
        "The top of the band of heights that `occupancy/obstacles` shows, in metres above the nearest lane.",
        -1000,
        1000,
        is_dynamic=True,
    )
    occupancy_for_drone: bool = _parameter(
        False,
        "If true, `occupancy/obstacles` also marks every cell beneath an overhang, because CARLA-Air lifts a "
        "drone onto any object that is above the drone.",
        is_dynamic=True,
    )

    @property
    def ticks(self) -> bool:
        """Whether the bridge makes the ticks."""
        return self.synchronous_mode and not self.passive


@dataclass
class AerialParameters(CommonParameters):
    """The ROS parameters of the aerial node, `airsim_node`."""

    host_ip: str = _parameter("localhost", "The host name or IP address of the AirSim server.")
    host_port: int = _parameter(41451, "The TCP port of AirSim's RPC server.", 1, 65535)
    imu_rate: float = _parameter(
        200.0,
        "The rate of each drone's IMU, in samples per second of simulation time. AirSim produces at most 333 "
        "samples per second.",
        1,
        1000,
    )
    goal_speed: float = _parameter(
        5.0, "The maximum speed of a drone that flies to a goal, in m/s.", 0.1, 50, is_dynamic=True
    )
    is_vulkan: bool = _parameter(
        False,
        "If true, the encoding of AirSim's colour images is `rgb8` instead of `bgr8`. Some Vulkan builds of "
        "AirSim send their images in RGB order.",
    )
    update_airsim_img_response_every_n_sec: float = _parameter(
        0.0,
        "The minimum time between two images of a drone's camera, in seconds of simulation time. With the "
        "value 0, the bridge requests images at every tick.",
        is_dynamic=True,
    )


# Upstream's launch files set these parameters. Each value says why the parameter has no effect here.
WITHOUT_EFFECT = {
    "control_id": "`initialpose` moves the vehicle directly",
    "publish_clock": "the ground node always publishes the clock",
    "update_airsim_control_every_n_sec": "a drone's state is read at every tick; for the IMU, see imu_rate",
    "update_lidar_every_n_sec": "lidars are read at every tick",
    "world_frame_id": "the world frame is `map`; to rename it, use frame_renames",
    "odom_frame_id": "to rename a frame, use frame_renames",
    "coordinate_system_enu": "`odometry` is always ENU, and `odom_local_ned` is always NED",
}

P = TypeVar("P", bound=CommonParameters)

# ROS itself reads all of these words but the digits as booleans in `-p name:=value`.
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0"), False),
}


def parse_boolean(value: object) -> bool:
    if (word := str(value).lower()) not in _BOOLEANS:
        raise ValueError("it must be true or false")
    return _BOOLEANS[word]


def parse_value(field: dataclasses.Field, value: object) -> ParameterValue:
    """Convert a value to the parameter's type, or raise a `ValueError` that says what is allowed.

    The nodes and the launch file both use this, so they accept the same values. Command lines and YAML
    files guess the type of a value, so 20, 20.0 and "20" all mean the same here.
    """
    default = field.default
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(text for item in items if (text := str(item).strip()))
    if isinstance(default, str):
        return str(value)
    if isinstance(default, bool):
        return parse_boolean(value)
    lowest, highest = field.metadata["range"]
    is_integer = isinstance(default, int)
    with contextlib.suppress(ValueError):
        number = float(str(value))
        if math.isfinite(number) and lowest <= number <= highest and (number.is_integer() or not is_integer):
            return int(number) if is_integer else number
    bounds = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
    raise ValueError(f"it must be {'a whole number' if is_integer else 'a number'} {bounds}")


def given(node: Node) -> dict[str, Any]:
    """The values that the user has given for the node's start. rclpy has no public list of them."""
    return {name: parameter.value for name, parameter in node._parameter_overrides.items()}


def declare(node: Node, name: str, default: Any, meaning: str) -> Any:
    """Declare a parameter of any type that is read once, at start, and return its value."""
    descriptor = ParameterDescriptor(description=meaning, read_only=True, dynamic_typing=True)
    value = node.declare_parameter(name, default, descriptor).value
    return default if value is None else value


def checked(field: dataclasses.Field, value: object) -> ParameterValue:
    """As `parse_value`, but the error is a `ConfigError` that names the parameter."""
    try:
        return parse_value(field, value)
    except ValueError as error:
        raise ConfigError(f"parameter {field.name} is {value!r}; {error}") from None


def _descriptor(field: dataclasses.Field) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=field.metadata["meaning"], read_only=not field.metadata["is_dynamic"]
    )
    lowest, highest = field.metadata["range"]
    if type(field.default) is int:
        descriptor.integer_range = [IntegerRange(from_value=lowest, to_value=highest, step=1)]
    elif type(field.default) is float:
        highest = min(float(highest), sys.float_info.max)
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(lowest), to_value=highest)]
    return descriptor


def read(node: Node, kind: type[P]) -> P:
    """Declare the parameters of this class on the node, and return their checked values."""
    values: dict[str, Any] = {}
    overrides = given(node)
    for field in dataclasses.fields(kind):
        name, default = field.name, field.default
        if isinstance(default, tuple):  # a list or one text with commas, so it has no single type
            values[name] = checked(field, declare(node, name, ",".join(default), field.metadata["meaning"]))
        else:
            values[name] = checked(field, default if overrides.get(name) is None else overrides[name])
            node.declare_parameter(name, values[name], _descriptor(field), ignore_override=True)
    return kind(**values)


def warn_of_unused(node: Node, other_prefixes: Iterable[str] = ()) -> None:
    """Warn of each parameter that the user has set but that neither node reads.

    The other node's parameters get no warning, because one command line configures both nodes.
    """
    known = {
        field.name for kind in (GroundParameters, AerialParameters) for field in dataclasses.fields(kind)
    }
    for name in given(node):
        if name in WITHOUT_EFFECT:
            node.get_logger().warning(f"parameter {name} has no effect: {WITHOUT_EFFECT[name]}")
        elif not (name in known or node.has_parameter(name) or name.startswith(tuple(other_prefixes))):
            node.get_logger().warning(f"unknown parameter '{name}' is ignored{suggestion(name, known)}")
