"""The parameters of both nodes: their defaults, ranges and meanings, and how they are read."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from carla_air_ros.errors import ConfigError
from carla_air_ros.names import suggestion

Texts = tuple[str, ...]


def _parameter(default: Any, meaning: str, lowest: float = 0, highest: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning, "range": (lowest, highest)})


@dataclass(frozen=True)
class CommonParameters:
    """Read by both nodes."""

    timeout: float = _parameter(10.0, "Seconds after which a silent simulator counts as lost.", 0.1, 3600)
    command_timeout: float = _parameter(
        0.5, "Simulated seconds without a velocity command until a car brakes or a drone hovers.", 0.001
    )
    enable_stamped_cmd_vel: bool = _parameter(False, "Take `TwistStamped` on `cmd_vel`, not `Twist`.")
    frame_renames: Texts = _parameter((), "Frames to rename, each as `ego_vehicle=base_link`.")
    external_frames: Texts = _parameter((), "Frames whose edge from their parent is left to another node.")


@dataclass(frozen=True)
class GroundParameters(CommonParameters):
    """Read by `carla_ros_bridge`."""

    host: str = _parameter("localhost", "CARLA's host.")
    port: int = _parameter(2000, "CARLA's RPC port.", 1, 65534)
    passive: bool = _parameter(False, "Follow another client's ticks, and change no world setting.")
    synchronous_mode: bool = _parameter(True, "Tick the world. If false, the server runs by itself.")
    synchronous_mode_wait_for_vehicle_control_command: bool = _parameter(
        False, "Before each tick, wait up to 1 s for a command to every ego vehicle."
    )
    fixed_delta_seconds: float = _parameter(
        0.05, "Simulated seconds a tick. Without `synchronous_mode` the default is 0, a variable step.", 0, 1
    )
    max_substep_delta_time: float = _parameter(
        0.0, "Longest physics substep in seconds. 0 keeps the server's.", 0, 0.05
    )
    real_time_factor: float = _parameter(1.0, "Simulated seconds a wall second. 0 ticks as fast as possible.")
    lockstep: bool = _parameter(False, "Advance the drones by one step for each tick.")
    town: str = _parameter("", "A map's name or an `.xodr` file to load. Empty keeps the current map.")
    weather: str = _parameter("", "A weather preset, such as `WetSunset`. Empty keeps the current weather.")
    objects_definition_file: str = _parameter(
        "default", "The rig: a JSON file, or one of the shipped `default`, `empty`, `nav2` and `lio`."
    )
    spawn_sensors_only: bool = _parameter(
        False, "Mount the rig's sensors on other clients' vehicles of the same type and role."
    )
    register_all_sensors: bool = _parameter(True, "Publish other clients' sensors too.")
    ego_vehicle_role_name: Texts = _parameter(
        ("hero", "ego_vehicle", *(f"hero{number}" for number in range(10))),
        "Roles of other clients' vehicles that get status and command topics.",
    )
    role_name: str = _parameter("", "The vehicle that `initialpose` moves. Empty is the first ego vehicle.")
    traffic_vehicles: int = _parameter(0, "Background cars to spawn, on autopilot.", 0, 2000)
    traffic_walkers: int = _parameter(0, "Background walkers to spawn.", 0, 2000)
    seed: int = _parameter(0, "Seed of spawn points, blueprints and traffic.", 0, 2**31 - 1)

    @property
    def ticks(self) -> bool:
        """Whether the bridge makes the ticks."""
        return self.synchronous_mode and not self.passive


@dataclass(frozen=True)
class AerialParameters(CommonParameters):
    """Read by `airsim_node`."""

    host_ip: str = _parameter("localhost", "AirSim's host.")
    host_port: int = _parameter(41451, "AirSim's RPC port.", 1, 65535)
    imu_rate: float = _parameter(200.0, "IMU samples a simulated second. AirSim makes 333 at most.", 1, 1000)
    goal_speed: float = _parameter(5.0, "Top speed on the way to a goal, in m/s.", 0.1, 50)
    is_vulkan: bool = _parameter(False, "Label colour images `rgb8`, for builds that send them so.")
    update_airsim_img_response_every_n_sec: float = _parameter(
        0.0, "Least simulated seconds between a drone's images. 0 takes them at every tick."
    )


# Upstream's launch files set these.
WITHOUT_EFFECT = {
    "control_id": "`initialpose` moves the vehicle directly",
    "publish_clock": "the ground node always publishes the clock",
    "update_airsim_control_every_n_sec": "state follows the ticks; see imu_rate",
    "update_lidar_every_n_sec": "lidars are read at every tick",
    "world_frame_id": "the world frame is `map`; see frame_renames",
    "odom_frame_id": "see frame_renames",
    "coordinate_system_enu": "`odometry` is always ENU, and `odom_local_ned` always NED",
}

P = TypeVar("P", bound=CommonParameters)


def _convert(field: dataclasses.Field, value: Any) -> Any:
    """Launch files and command lines guess types, so 20, 20.0 and "20" all mean the same here."""
    default: Any = field.default
    if isinstance(default, tuple):
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(text for item in items if (text := str(item).strip()))
    if isinstance(default, str):
        return str(value)
    if isinstance(default, bool):
        if str(value).lower() not in ("true", "false"):
            raise ConfigError(f"parameter {field.name} is {value!r}; it must be true or false")
        return str(value).lower() == "true"
    lowest, highest = field.metadata["range"]
    with contextlib.suppress(ValueError, OverflowError):
        number = float(str(value))
        if math.isfinite(number) and lowest <= number <= highest and type(default)(number) == number:
            return type(default)(number)
    kind = "a whole number" if isinstance(default, int) else "a number"
    bounds = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
    raise ConfigError(f"parameter {field.name} is {value!r}; it must be {kind} {bounds}")


def declare(node: Node, name: str, default: Any, meaning: str) -> Any:
    """Declare a parameter that is read once, at start, and return its value."""
    descriptor = ParameterDescriptor(description=meaning, read_only=True, dynamic_typing=True)
    initial = ",".join(default) if isinstance(default, tuple) else default
    value = node.declare_parameter(name, initial, descriptor).value
    return initial if value is None else value


def read(node: Node, kind: type[P]) -> P:
    values = {
        field.name: _convert(field, declare(node, field.name, field.default, field.metadata["meaning"]))
        for field in dataclasses.fields(kind)
    }
    return kind(**values)


def warn_of_unused(node: Node, other_prefixes: Iterable[str] = ()) -> None:
    """Name each parameter that the user set and neither node reads. One command line serves both nodes."""
    known = {
        field.name for kind in (GroundParameters, AerialParameters) for field in dataclasses.fields(kind)
    }
    for name in node._parameter_overrides:  # rclpy has no public list of undeclared overrides
        if name in WITHOUT_EFFECT:
            node.get_logger().warning(f"parameter {name} has no effect: {WITHOUT_EFFECT[name]}")
        elif not (name in known or node.has_parameter(name) or name.startswith(tuple(other_prefixes))):
            node.get_logger().warning(f"unknown parameter '{name}' is ignored{suggestion(name, known)}")
