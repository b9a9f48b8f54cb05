"""The lanes of the bridge's map, and a car's way along them. All in `map`."""

import math
from typing import Any

import carla
import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile

from carla_air_ros import frames
from carla_air_ros.client.node import ClientNode
from carla_air_ros.frames import Pose

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SPACING_M = 1.0
_SEARCHED_POINTS = 20


def pose_of(waypoint: Any) -> Pose:
    place, turn = waypoint.transform.location, waypoint.transform.rotation
    return Pose(
        frames.ros_from_carla_vector((place.x, place.y, place.z)),
        frames.ros_from_carla_rotation(0.0, turn.pitch, turn.yaw),
    )


class Roads:
    """The `carla` module only parses the OpenDRIVE text here; it meets no simulator."""

    def __init__(self, graph: ClientNode) -> None:
        heard = graph.follow("carla/world_info", "carla_msgs/msg/CarlaWorldInfo", LATCHED)
        info = graph.wait(lambda: heard, "the map")[0]
        self._map = carla.Map(info.map_name, info.opendrive)
        self.waypoints = sorted(
            self._map.generate_waypoints(4 * SPACING_M), key=lambda w: (w.road_id, w.lane_id, w.s)
        )


def walk(waypoint: Any, length_m: float, chance: np.random.Generator) -> list[Any]:
    """The waypoints after this one, or before it for a negative length. A dead end gives fewer."""
    passed = []
    for _ in range(round(abs(length_m) / SPACING_M)):
        if not (ways := (waypoint.next if length_m > 0 else waypoint.previous)(SPACING_M)):
            break
        waypoint = sorted(ways, key=lambda w: (w.road_id, w.lane_id))[chance.integers(len(ways))]
        passed.append(waypoint)
    return passed


class Pursuit:
    """Steers a car at a point a little ahead on its route."""

    def __init__(self, route: list[Pose]) -> None:
        self._points, self._index = [pose.position for pose in route], 0

    def twist(self, car: Pose, speed_m_s: float) -> tuple[float, float]:
        """The speed and the yaw rate to command. It stops before the route's end."""
        points = self._points
        near = range(self._index, min(self._index + _SEARCHED_POINTS, len(points)))
        index = self._index = min(near, key=lambda i: math.dist(points[i], car.position))
        chord = frames.subtract(points[min(index + 1, len(points) - 1)], points[index])
        beyond = np.dot(frames.subtract(car.position, points[index]), chord) / (np.dot(chord, chord) or 1.0)
        # Between two points, or the wheel would jerk at each.
        whole, share = divmod(index + beyond + (3.0 + 0.6 * speed_m_s) / SPACING_M, 1.0)
        if not 0 <= whole < len(points) - 1:
            return 0.0, 0.0
        first, second = points[int(whole) : int(whole) + 2]
        aim = frames.add(first, frames.subtract(second, first), share)
        ahead_m, left_m, _ = frames.relative(car, Pose(aim)).position
        return speed_m_s, float(speed_m_s * 2 * left_m / (ahead_m**2 + left_m**2))
