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
        rows = reader.rows(reader.count("points", MAX_POINTS), (_TRANSFORM, _TWIST, _TWIST))
    if (wrong := np.flatnonzero(rows.counts[:, 0] != 1)).size:
        raise BadInput(f"point {wrong[0]} has {rows.counts[wrong[0], 0]} transforms, not 1")
    velocities, has_velocity = np.full((len(rows.seconds), 3), np.nan), rows.counts[:, 1] > 0
    velocities[has_velocity] = rows.doubles[rows.starts[has_velocity, 1, None] + np.arange(3)]
    message = TrajectoryMessage(header, rows.seconds, rows.items(0, _TRANSFORM), velocities)
    check_array(message.transforms, "a number in points.transforms")
    for column in (1, 2):
        check_array(rows.items(column, _TWIST), "a velocity or an acceleration in points")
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
