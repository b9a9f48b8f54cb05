"""Every change of axes between CARLA, AirSim and ROS. No sign is flipped anywhere else.

| axes  | world                                 | body                  | angles                      |
|-------|---------------------------------------|-----------------------|-----------------------------|
| ROS   | `map`: east, north, up                | forward, left, up     | radians, right-handed       |
| CARLA | `map` with y negated                  | forward, right, up    | degrees; yaw right, nose up |
| NED   | `map` turned half about x, and offset | forward, right, down  | radians, right-handed       |

Quaternions are (x, y, z, w), as in ROS messages. The vector functions also take a numpy array for each
component, and then convert many vectors at once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]

ZERO: Vector = (0.0, 0.0, 0.0)
UNROTATED: Quaternion = (0.0, 0.0, 0.0, 1.0)


class Pose(NamedTuple):
    """Where a child frame is in its parent, in metres."""

    position: Vector = ZERO
    orientation: Quaternion = UNROTATED


class Motion(NamedTuple):
    """A body's pose in `map` and its rates, all in `map` axes and SI units. Acceleration excludes gravity."""

    pose: Pose
    velocity: Vector = ZERO
    angular_velocity: Vector = ZERO
    acceleration: Vector = ZERO


OPTICAL_IN_LINK = Pose(ZERO, (-0.5, 0.5, -0.5, 0.5))
FRD_IN_FLU = Pose(ZERO, (1.0, 0.0, 0.0, 0.0))


def add(a: Vector, b: Vector, b_scale: float = 1.0) -> Vector:
    """a + b_scale * b."""
    return (a[0] + b_scale * b[0], a[1] + b_scale * b[1], a[2] + b_scale * b[2])


def subtract(a: Vector, b: Vector) -> Vector:
    """a minus b."""
    return (a[0] - b[0], a[1] - b[1], a[2] - b[2])


def scale(v: Vector, factor: float) -> Vector:
    """v times a number."""
    return (factor * v[0], factor * v[1], factor * v[2])


def cross(a: Vector, b: Vector) -> Vector:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


def multiply(a: Quaternion, b: Quaternion) -> Quaternion:
    """The rotation b, then a. Written out, since this and `rotate` run per tick, on scalars and on arrays."""
    ax, ay, az, aw = a
    bx, by, bz, bw = b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def inverse(q: Quaternion) -> Quaternion:
    return (-q[0], -q[1], -q[2], q[3])


def rotate(q: Quaternion, v: Vector) -> Vector:
    """A vector given in a child frame of orientation q, in the parent's axes."""
    x, y, z, w = q
    tx, ty, tz = 2 * (y * v[2] - z * v[1]), 2 * (z * v[0] - x * v[2]), 2 * (x * v[1] - y * v[0])
    return (
        v[0] + w * tx + y * tz - z * ty,
        v[1] + w * ty + z * tx - x * tz,
        v[2] + w * tz + x * ty - y * tx,
    )


def unrotate(q: Quaternion, v: Vector) -> Vector:
    """A vector given in the parent's axes, in those of a child frame of orientation q."""
    return rotate(inverse(q), v)


def compose(parent: Pose, child: Pose) -> Pose:
    """A pose given in `parent`, in the frame that `parent` itself is given in."""
    return Pose(
        add(parent.position, rotate(parent.orientation, child.position)),
        multiply(parent.orientation, child.orientation),
    )


def relative(parent: Pose, child: Pose) -> Pose:
    """`child` as seen from `parent`, both given in one frame."""
    back = inverse(parent.orientation)
    return Pose(rotate(back, add(child.position, parent.position, -1.0)), multiply(back, child.orientation))


def angle_between(a: Quaternion, b: Quaternion) -> float:
    """The angle of the rotation from one orientation to another, in radians."""
    x, y, z, w = multiply(inverse(a), b)
    return 2 * math.atan2(math.hypot(x, y, z), abs(w))


def quaternion_from_rpy(roll_rad: float, pitch_rad: float, yaw_rad: float) -> Quaternion:
    """Roll about x, then pitch about y, then yaw about z, all of the parent's fixed axes."""
    sin_r, cos_r = math.sin(roll_rad / 2), math.cos(roll_rad / 2)
    sin_p, cos_p = math.sin(pitch_rad / 2), math.cos(pitch_rad / 2)
    tilt = (cos_p * sin_r, sin_p * cos_r, -sin_p * sin_r, cos_p * cos_r)
    return multiply((0.0, 0.0, math.sin(yaw_rad / 2), math.cos(yaw_rad / 2)), tilt)


def quaternion_from_rotation_vector(turn_rad: Vector) -> Quaternion:
    """A rotation about the vector, by the vector's length."""
    angle_rad = math.hypot(*turn_rad)
    return (*scale(turn_rad, math.sin(angle_rad / 2) / (angle_rad or 1.0)), math.cos(angle_rad / 2))


def rpy_from_quaternion(q: Quaternion) -> Vector:
    """Roll, pitch and yaw in radians. Straight up or down, where roll and yaw are one turn, yaw is 0."""
    x, y, z, w = q
    # Entries of the rotation matrix, each times the squared norm, which atan2 ignores.
    forward_x, forward_y = w * w + x * x - y * y - z * z, 2 * (x * y + w * z)
    sin_pitch, cos_pitch = 2 * (w * y - x * z), math.hypot(forward_x, forward_y)
    pitch = math.atan2(sin_pitch, cos_pitch)
    if cos_pitch <= 1e-8 * abs(sin_pitch):
        return (math.atan2(2 * (w * x - y * z), w * w - x * x + y * y - z * z), pitch, 0.0)
    roll = math.atan2(2 * (y * z + w * x), w * w - x * x - y * y + z * z)
    return (roll, pitch, math.atan2(forward_y, forward_x))


def yaw_of(q: Quaternion) -> float:
    """The heading of the body's x axis, in radians."""
    x, y, z, w = q
    return math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def ros_from_carla_vector(v: Vector) -> Vector:
    """A position, velocity, acceleration or impulse, in world or body axes."""
    return (v[0], -v[1], v[2])


def ros_from_carla_rate(rate: Vector) -> Vector:
    """An angular velocity, in world or body axes. Its unit is kept."""
    return (-rate[0], rate[1], -rate[2])


carla_from_ros_vector = ros_from_carla_vector
carla_from_ros_rate = ros_from_carla_rate


def mirror_carla_points(y: np.ndarray) -> None:
    """Turn a cloud from CARLA's axes to ROS's, in place, given its y column."""
    y *= -1  # numpy 2.4's `negative` gives wrong values in place, for a column with a stride of 16 bytes


def ros_from_carla_rotation(roll_deg: float, pitch_deg: float, yaw_deg: float) -> Quaternion:
    return quaternion_from_rpy(math.radians(roll_deg), -math.radians(pitch_deg), -math.radians(yaw_deg))


def ros_from_carla_rotations(rpy_deg: np.ndarray) -> Quaternion:
    """As `ros_from_carla_rotation`, for rows of rolls, pitches and yaws."""
    half_rad = np.radians(rpy_deg) / 2
    (sin_r, sin_p, sin_y), (cos_r, cos_p, cos_y) = np.sin(half_rad), np.cos(half_rad)
    tilt = (cos_p * sin_r, -sin_p * cos_r, sin_p * sin_r, cos_p * cos_r)
    return multiply((0.0, 0.0, -sin_y, cos_y), tilt)


def carla_from_ros_rotation(q: Quaternion) -> Vector:
    """CARLA's roll, pitch and yaw, in degrees."""
    roll, pitch, yaw = map(math.degrees, rpy_from_quaternion(q))
    return (roll, -pitch, -yaw)


def ros_from_carla_yaw(angle: Any) -> Any:
    """An azimuth or a steering angle: CARLA's grow to the right. The unit is kept."""
    return -angle


carla_from_ros_yaw = ros_from_carla_yaw


def flu_from_frd_vector(v: Vector) -> Vector:
    """From body axes forward-right-down to forward-left-up, and likewise from NED's axes to `map`'s."""
    return (v[0], -v[1], -v[2])


def flu_from_frd_pose(pose: Pose) -> Pose:
    """The same mount or attitude, with both its parent's axes and its own turned half about x."""
    x, y, z, w = pose.orientation
    return Pose(flu_from_frd_vector(pose.position), (x, -y, -z, w))


frd_from_flu_vector = map_from_ned_vector = ned_from_map_vector = flu_from_frd_vector
frd_from_flu_pose = flu_from_frd_pose


def ned_from_map_yaw(yaw: float) -> float:
    """A heading or a yaw rate. Its unit is kept."""
    return -yaw


map_from_ned_yaw = ned_from_map_yaw


def map_from_ned_pose(pose_ned: Pose, origin_in_map: Vector) -> Pose:
    """A forward-right-down body in NED, as a forward-left-up body in `map`.

    AirSim's north is CARLA's x, so this is a half turn about x, and not the textbook swap from NED to ENU.
    """
    position, (x, y, z, w) = pose_ned
    return Pose(add(flu_from_frd_vector(position), origin_in_map), (x, -y, -z, w))


def ned_from_map_pose(pose_in_map: Pose, origin_in_map: Vector) -> Pose:
    return frd_from_flu_pose(Pose(add(pose_in_map.position, origin_in_map, -1.0), pose_in_map.orientation))


def with_north_along_y(v: Vector) -> Vector:
    """A field vector of AirSim's Earth, whose north is `map`'s x, moved to `map`'s, whose north is y."""
    return (-v[1], v[0], v[2])
