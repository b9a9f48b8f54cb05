"""MAVROS's setpoint messages as plain values, read by PX4's rules. All axes are ENU and FLU."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Quaternion, Vector
from carla_air_ros.ros.fields import (
    MAX_MAGNITUDE,
    BadInput,
    bad_number,
    check_numbers,
    quaternion_of,
    vector_of,
)

FREE: Vector = (math.nan, math.nan, math.nan)
_MAX_UNPAIRED = 10  # the length of MAVROS's queue


class Target(NamedTuple):
    """A setpoint for the position controller. As in PX4, NaN marks a value that is not given."""

    position: Vector = FREE
    velocity: Vector = FREE
    acceleration: Vector = FREE
    yaw_rad: float = math.nan
    yaw_rate_rad_s: float = math.nan


class Attitude(NamedTuple):
    """A thrust from 0 to 1, with an orientation or, if that is None, with body rates."""

    thrust: float
    orientation: Quaternion | None = None
    body_rate: Vector = frames.ZERO


Setpoint = Target | Attitude


def _checked(target: Target) -> Target:
    for name, value in target._asdict().items():
        for number in value if isinstance(value, tuple) else [value]:
            if abs(number) > MAX_MAGNITUDE:
                raise bad_number(name, number)
    vectors = target[:3]
    if any(math.isnan(x) != math.isnan(y) for x, y, _ in vectors):
        raise BadInput("x and y must be given together, or ignored together")
    for axis, name in ((0, "x and y"), (2, "z")):
        if all(math.isnan(vector[axis]) for vector in vectors):
            raise BadInput(f"it has no position, velocity or acceleration for {name}")
    return target


def _unless_ignored(vector: Any, type_mask: int, bits: Sequence[int]) -> Vector:
    x, y, z = (math.nan if type_mask & bit else v for v, bit in zip(vector_of(vector), bits, strict=True))
    return x, y, z


def _from_body(vector: Vector, heading_rad: float) -> Vector:
    """Turn by the heading only. Not by a quaternion, which would spread one axis's NaN to the others."""
    (forward, left, up), sine, cosine = vector, math.sin(heading_rad), math.cos(heading_rad)
    return cosine * forward - sine * left, sine * forward + cosine * left, up


def from_pose(pose: Any) -> Target:
    check_numbers(pose.orientation, "orientation.")
    return _checked(Target(vector_of(pose.position), yaw_rad=frames.yaw_of(quaternion_of(pose.orientation))))


def from_twist(twist: Any, heading_rad: float) -> Target:
    """A velocity in axes that have this heading: 0 for the local frame, or the drone's for its body."""
    velocity = _from_body(vector_of(twist.linear), heading_rad)
    return _checked(Target(velocity=velocity, yaw_rate_rad_s=twist.angular.z))


def from_position_target(message: Any, heading_rad: float) -> Target:
    m, mask = message, message.type_mask
    target = Target(
        _unless_ignored(m.position, mask, (m.IGNORE_PX, m.IGNORE_PY, m.IGNORE_PZ)),
        _unless_ignored(m.velocity, mask, (m.IGNORE_VX, m.IGNORE_VY, m.IGNORE_VZ)),
        _unless_ignored(m.acceleration_or_force, mask, (m.IGNORE_AFX, m.IGNORE_AFY, m.IGNORE_AFZ)),
        math.nan if mask & m.IGNORE_YAW else m.yaw,
        math.nan if mask & m.IGNORE_YAW_RATE else m.yaw_rate,
    )
    if mask & m.FORCE and not all(map(math.isnan, target.acceleration)):
        raise BadInput("type_mask has FORCE, which PX4 does not support")
    if m.coordinate_frame == m.FRAME_BODY_NED:
        # PX4 drops the position. It takes the yaw from north, and MAVROS has changed only its sign.
        velocity, acceleration = (_from_body(vector, heading_rad) for vector in target[1:3])
        target = Target(FREE, velocity, acceleration, target.yaw_rad + math.pi / 2, target.yaw_rate_rad_s)
    elif m.coordinate_frame != m.FRAME_LOCAL_NED:
        raise BadInput(
            f"coordinate_frame is {m.coordinate_frame}, but PX4 supports only FRAME_LOCAL_NED "
            f"({m.FRAME_LOCAL_NED}) and FRAME_BODY_NED ({m.FRAME_BODY_NED})"
        )
    return _checked(target)


def from_orientation(orientation: Any, thrust: float = 0.0) -> Attitude:
    check_numbers(orientation, "orientation.")
    return Attitude(_limited_thrust(thrust), quaternion_of(orientation))


def from_body_rate(body_rate: Any, thrust: float = 0.0) -> Attitude:
    check_numbers(body_rate, "body_rate.")
    return Attitude(_limited_thrust(thrust), body_rate=vector_of(body_rate))


def _limited_thrust(thrust: float) -> float:
    if not math.isfinite(thrust):
        raise bad_number("thrust", thrust)
    return min(max(thrust, 0.0), 1.0)


def from_attitude_target(message: Any, thrust_scaling: float) -> Attitude:
    m, mask, thrust = message, message.type_mask, message.thrust * thrust_scaling
    if mask & m.IGNORE_THRUST:
        raise BadInput("type_mask has IGNORE_THRUST, but an attitude or body rates need a thrust")
    if not mask & m.IGNORE_ATTITUDE:
        return from_orientation(m.orientation, thrust)
    if mask & (m.IGNORE_ROLL_RATE | m.IGNORE_PITCH_RATE | m.IGNORE_YAW_RATE):
        raise BadInput("type_mask ignores the attitude and a body rate, so one axis has no setpoint")
    return from_body_rate(m.body_rate, thrust)


class ThrustPairs:
    """Joins the attitudes and thrusts of `setpoint_attitude`, which have separate topics, in any order."""

    def __init__(self) -> None:
        self._attitude: Attitude | None = None
        self._thrust: float | None = None
        self._unpaired = 0

    def add_attitude(self, attitude: Attitude) -> Attitude | None:
        self._attitude = attitude
        return self._pair()

    def add_thrust(self, thrust: float) -> Attitude | None:
        self._thrust = _limited_thrust(thrust)
        return self._pair()

    def _pair(self) -> Attitude | None:
        if self._attitude is not None and self._thrust is not None:
            pair = self._attitude._replace(thrust=self._thrust)
            self._attitude, self._thrust, self._unpaired = None, None, 0
            return pair
        self._unpaired += 1
        if self._unpaired > _MAX_UNPAIRED:
            missing = "thrust" if self._thrust is None else "attitude or setpoint_attitude/cmd_vel"
            raise BadInput(f"nothing arrives on setpoint_attitude/{missing}")
        return None
