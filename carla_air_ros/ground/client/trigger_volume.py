"""The box in which a traffic light stops cars. The server has one for each lane, and tells only the first."""

import itertools
from typing import Any

import carla
import numpy as np

from carla_air_ros import frames
from carla_air_ros.frames import Pose, Vector
from carla_air_ros.ground.client import convert

_UPSTREAM_M, _LENGTH_M, _HEIGHT_M, _SHARE_OF_LANE = 3.0, 3.0, 2.0, 0.5
_STRIDE_M, _MOST_STRIDES = 0.25, 400


def _waiting_place(lane: Any) -> Any:
    """Many maps put the signal on the roads inside the junction."""
    for _ in range(_MOST_STRIDES):
        if not lane.is_junction or len(before := lane.previous(_STRIDE_M)) != 1:
            break
        lane = before[0]
    return (lane.previous(_UPSTREAM_M) or [lane])[0]


def trigger_volume(light: Any, pose: Pose) -> tuple[Vector, Vector]:
    """The centre and size of the bounds of all its boxes, along the axes of the light at `pose`."""
    stated = light.trigger_volume
    boxes = [(convert.pose_of(stated), convert.size_of(stated))]
    for lane in light.get_affected_lane_waypoints():
        if lane is not None and (place := _waiting_place(lane)).lane_type == carla.LaneType.Driving:
            size = (_LENGTH_M, _SHARE_OF_LANE * place.lane_width, _HEIGHT_M)
            boxes.append((frames.relative(pose, convert.pose_of(place.transform)), size))
    corners = [
        frames.add(box.position, frames.rotate(box.orientation, (x * length, y * width, z * height)))
        for box, (length, width, height) in boxes
        for x, y, z in itertools.product((-0.5, 0.5), repeat=3)
    ]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    return tuple(((low + high) / 2).tolist()), tuple((high - low).tolist())
