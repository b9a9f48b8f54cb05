"""Reads a `MultiDOFJointTrajectory` from its bytes. Message objects for 10,000 points would take 0.5 s."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from std_msgs.msg import Header

from carla_air_ros import frames
from carla_air_ros.aerial.guidance import Waypoint
from carla_air_ros.frames import Pose
from carla_air_ros.ros.cdr_reader import CdrReader, check_array
from carla_air_ros.ros.fields import BadInput, normalised

MAX_POINTS = 10_000
MAX_BYTES = 4 * 1024 * 1024  # a point with a velocity and an acceleration has 184
_TRANSFORM, _TWIST = 7, 6  # numbers


class TrajectoryMessage(NamedTuple):
    """A trajectory as arrays with one row for each point. A missing velocity is NaN."""

    header: Any
    times_s: np.ndarray
    transforms: np.ndarray
    velocities: np.ndarray


def decode_trajectory(data: bytes) -> TrajectoryMessage:
    with CdrReader(data, "MultiDOFJointTrajectory") as reader:
        header = reader.message(Header)
        for _ in range(reader.count("joint names", MAX_POINTS)):
            reader.text()
        count = reader.count("points", MAX_POINTS)
        transforms, velocities, times_s = [], [], []
        others: list[bytes] = []  # only checked
        no_velocity = np.full(3, np.nan, reader.float64).tobytes()
        for index in range(count):
            transform, velocity = reader.doubles(_TRANSFORM), reader.doubles(_TWIST)
            if len(transform) != 8 * _TRANSFORM:
                raise BadInput(f"point {index} has {len(transform) // (8 * _TRANSFORM)} transforms, not 1")
            transforms.append(transform)
            velocities.append(velocity[:24] or no_velocity)
            others += (velocity, reader.doubles(_TWIST))
            times_s.append(reader.seconds())
    message = TrajectoryMessage(
        header,
        np.array(times_s),
        np.frombuffer(b"".join(transforms), reader.float64).reshape(count, _TRANSFORM),
        np.frombuffer(b"".join(velocities), reader.float64).reshape(count, 3),
    )
    check_array(message.transforms, "a number in points.transforms")
    check_array(np.frombuffer(b"".join(others), reader.float64), "a velocity or an acceleration in points")
    if (too_early := np.flatnonzero(np.diff(message.times_s) <= 0)).size:
        raise BadInput(f"point {too_early[0] + 1} has no later time_from_start than point {too_early[0]}")
    return message


class Waypoints(Sequence[Waypoint]):
    """A trajectory's points in `map`, after an optional `first`. A point is converted when it is needed."""

    def __init__(
        self, message: TrajectoryMessage, frame: Pose, start_s: float, first: Waypoint | None
    ) -> None:
        self._message, self._frame, self._start_s = message, frame, start_s
        self._converted = {} if first is None else {0: first}
        self._offset = len(self._converted)

    def __len__(self) -> int:
        return self._offset + len(self._message.times_s)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if index not in self._converted:
            self._converted[index] = self._convert(index - self._offset)
        return self._converted[index]

    def _convert(self, row: int) -> Waypoint:
        message, frame = self._message, self._frame
        x, y, z, *rotation = message.transforms[row].tolist()
        pose = frames.compose(frame, Pose((x, y, z), normalised(*rotation)))
        velocity = message.velocities[row]
        return Waypoint(
            self._start_s + float(message.times_s[row]),
            pose.position,
            frames.yaw_of(pose.orientation),
            None if np.isnan(velocity[0]) else frames.rotate(frame.orientation, tuple(velocity.tolist())),
        )
