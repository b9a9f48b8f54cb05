"""The boxes of drones. Only the default drone is an actor of CARLA, so all drones borrow its box."""

from collections.abc import Iterable

import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.labels.schema import OBJECT_3D, Category, drone_id


def drone_objects(
    names: Iterable[str],
    poses_in_map: Iterable[Pose],
    velocities_in_map: Iterable[Vector],
    box: tuple[Pose, Vector],
) -> np.ndarray:
    """An `OBJECT_3D` row for each drone. `box` is the box's pose in a drone's body, and its full size."""
    rows = [
        (drone_id(name), Category.DRONE, *frames.compose(pose, box[0]), box[1], velocity, False, True)
        for name, pose, velocity in zip(names, poses_in_map, velocities_in_map, strict=True)
    ]
    return np.array(rows, OBJECT_3D)
