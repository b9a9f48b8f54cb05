"""Checks of the values that a user passes to the client."""

import numbers

from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.ros.fields import MAX_MAGNITUDE


def check_numbers(what: str, *values: object) -> None:
    """Refuse what is not a finite number. The bridge would drop it, and only its log would say so."""
    for value in values:
        if not isinstance(value, numbers.Real) or not abs(float(value)) <= MAX_MAGNITUDE:
            raise ConfigError(f"{what} needs finite numbers up to {MAX_MAGNITUDE:g}, not {value!r}")


def check_pose(what: str, pose: Pose) -> None:
    if not isinstance(pose, Pose) or (len(pose.position), len(pose.orientation)) != (3, 4):
        raise ConfigError(f"{what} needs a frames.Pose, such as Pose((1.0, 2.0, 3.0)), not {pose!r}")
    check_numbers(what, *pose.position, *pose.orientation)
