"""Reads a planner's `PositionCommand`. Its layout differs between planners, so fields are read by name."""

import math
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.client import Waypoint
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import ZERO, Pose, Vector
from carla_air_ros.ros.fields import MAX_MAGNITUDE, BadInput, bad_number, field_types, find_type, vector_of

DEFAULT_TYPE = "quadrotor_msgs/msg/PositionCommand"
LOOKAHEAD_S = 0.4  # the bridge reads a trajectory this far ahead, to make up for SimpleFlight's lag
BRAKING_M_S2 = 3.0
_VECTOR_TYPES = ("geometry_msgs/Point", "geometry_msgs/Vector3", "geometry_msgs/Point32")
_FAILURES = ("_ABORT", "_ILLEGAL_START", "_ILLEGAL_FINAL", "_IMPOSSIBLE")
_MAX_YAW_RATE_RAD_S = math.pi
_SAME = 1e-3


class PositionCommand(NamedTuple):
    """Where the planner wants the drone to be now, in the planner's frame."""

    position: Vector
    velocity: Vector = ZERO
    acceleration: Vector = ZERO
    yaw_rad: float | None = None
    yaw_rate_rad_s: float = 0.0

    @property
    def is_at_rest(self) -> bool:
        return math.hypot(*self.velocity, *self.acceleration) < _SAME

    def repeats(self, other: "PositionCommand") -> bool:
        """Whether both stand still at one pose."""
        poses = ((*command.position, command.yaw_rad or 0.0) for command in (self, other))
        return self.is_at_rest and other.is_at_rest and math.dist(*poses) < _SAME

    def waypoints(self, heading_rad: float) -> list[Waypoint]:
        """The command's motion for a moment, and then a stop: so the drone stops if no command follows.

        The drone keeps `heading_rad` if the command has no yaw.
        """
        yaw_rad = heading_rad if self.yaw_rad is None else self.yaw_rad
        now, later = (
            frames.quaternion_from_rpy(0.0, 0.0, yaw_rad + self.yaw_rate_rad_s * time_s)
            for time_s in (0.0, LOOKAHEAD_S)
        )
        velocity = frames.add(self.velocity, self.acceleration, LOOKAHEAD_S)
        position = frames.add(self.position, frames.add(self.velocity, velocity), LOOKAHEAD_S / 2)
        braking_s = max(math.hypot(*velocity) / BRAKING_M_S2, 0.1)
        return [
            Waypoint(0.0, Pose(self.position, now), self.velocity),
            Waypoint(LOOKAHEAD_S, Pose(position, later), velocity),
            Waypoint(
                LOOKAHEAD_S + braking_s, Pose(frames.add(position, velocity, braking_s / 2), later), ZERO
            ),
        ]


def command_type(name: str) -> Any:
    """The user's own message class. Raises if it is absent, or cannot be a position command."""
    parts = name.split("/")
    if len(parts) < 2 or parts[1:-1] not in ([], ["msg"]) or not all(part.isidentifier() for part in parts):
        raise ConfigError(f"'{name}' is not the name of a message type, such as {DEFAULT_TYPE}")
    if (found := find_type(name)) is None:
        raise ConfigError(
            f"the type {name} is not installed. It comes with your planner: build its workspace and "
            "source it, or name your planner's type with --command-type."
        )
    fields = field_types(found)
    if "position" not in fields:
        raise ConfigError(f"{name} has no field 'position'. Its fields are {', '.join(fields)}.")
    for field in fields.keys() & {"position", "velocity", "acceleration", "acceleration_or_force"}:
        if fields[field] not in [(kind, "one") for kind in _VECTOR_TYPES]:
            raise ConfigError(f"the field '{field}' of {name} is neither a Point nor a Vector3")
    return found


def _first(message: Any, *names: str) -> Any:
    return next((getattr(message, name) for name in names if hasattr(message, name)), None)


def _checked(name: str, *values: float) -> None:
    for value in values:
        if not abs(value) <= MAX_MAGNITUDE:
            raise bad_number(name, value)


def _vector(message: Any, *names: str) -> Vector:
    vector = ZERO if (field := _first(message, *names)) is None else vector_of(field)
    _checked(f"a part of {names[0]}", *vector)
    return vector


def read_command(message: Any) -> PositionCommand:
    """Only `position` is required. The stamp is ignored, because planners stamp with the wall clock."""
    if (flag := _first(message, "trajectory_flag")) is not None:
        for name in dir(type(message)):
            if name.endswith(_FAILURES) and getattr(message, name) == flag:
                raise BadInput(f"its trajectory_flag is {name}")
    if (yaw_rad := _first(message, "yaw")) is not None:
        _checked("yaw", yaw_rad)
    # EGO-Planner divides by the time between two commands, and filters the result: one NaN would stay.
    rate_rad_s = _first(message, "yaw_dot", "yaw_rate") or 0.0
    rate_rad_s = 0.0 if math.isnan(rate_rad_s) else rate_rad_s
    return PositionCommand(
        _vector(message, "position"),
        _vector(message, "velocity"),
        _vector(message, "acceleration", "acceleration_or_force"),
        yaw_rad,
        max(-_MAX_YAW_RATE_RAD_S, min(rate_rad_s, _MAX_YAW_RATE_RAD_S)),
    )
