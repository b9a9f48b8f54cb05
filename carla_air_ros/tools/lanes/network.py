"""The lanes of an OpenDRIVE map in `map`, and the graph of the points along those that cars drive on."""

import functools
import hashlib
import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

import carla
import networkx
import numpy as np
from scipy.spatial import KDTree

from carla_air_ros import frames
from carla_air_ros.errors import ConfigError
from carla_air_ros.frames import Pose
from carla_air_ros.opendrive_lanes import sample_lanes

NO_JUNCTION = -1
LANE_CHANGE_POINTS = 15
_SPACING_M, _START_SPACING_M = 1.0, 4.0
_BEND_RAD, _BEND_LENGTH_M = 0.1, 2.0  # a lane that turns by more than this within this length is in a bend
_LANE_CHANGE_PENALTY_M = 1.0  # so that of two equal ways, the one that keeps its lane wins
_CLEAR_OF_JUNCTIONS_M = 6.0
_M_PER_RAD = 3.0  # what a wrong heading costs in the search for the nearest lane


def wrapped(angle_rad: Any) -> Any:
    """The same angle or angles, from -pi to pi."""
    return (angle_rad + math.pi) % math.tau - math.pi


def unit(yaw_rad: Any) -> np.ndarray:
    """The unit vector (x, y) of each heading."""
    return np.stack([np.cos(yaw_rad), np.sin(yaw_rad)], axis=-1)


class Lane(NamedTuple):
    """One lane of one section of a road, sampled in the direction of its traffic."""

    key: tuple[int, int, int]  # road, section, lane
    is_pavement: bool
    junction: int
    points: np.ndarray  # (n, 3)
    yaws_rad: np.ndarray
    widths_m: np.ndarray

    def edge(self, side: float) -> np.ndarray:
        """x and y of the left edge for 1, and of the right for -1."""
        return self.points[:, :2] + unit(self.yaws_rad + math.pi / 2) * (side * self.widths_m[:, None] / 2)


class StartPoint(NamedTuple):
    """A place on a driving lane, from which a seed may start a car or a route."""

    pose: Pose
    node: int  # the nearest node of the same lane
    is_in_junction: bool
    is_in_bend: bool


def _pose_of(waypoint: Any) -> Pose:
    location, rotation = waypoint.transform.location, waypoint.transform.rotation
    return Pose(
        frames.ros_from_carla_vector((location.x, location.y, location.z)),
        frames.ros_from_carla_rotation(0.0, rotation.pitch, rotation.yaw),
    )


def _key(waypoint: Any) -> tuple[int, int, int]:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _lane(waypoints: list[Any], is_pavement: bool) -> Lane:
    transforms = [waypoint.transform for waypoint in waypoints]
    points = np.array(
        [frames.ros_from_carla_vector((t.location.x, t.location.y, t.location.z)) for t in transforms]
    )
    yaws_rad = wrapped(frames.ros_from_carla_yaw(np.radians([t.rotation.yaw for t in transforms])))
    widths_m = np.array([waypoint.lane_width for waypoint in waypoints])
    order = 1 if np.sum(np.diff(points[:, :2], axis=0) * unit(yaws_rad[1:])) > 0 else -1
    first = waypoints[0]
    junction = first.junction_id if first.is_junction else NO_JUNCTION
    return Lane(_key(first), is_pavement, junction, points[::order], yaws_rad[::order], widths_m[::order])


class LaneNetwork:
    """A map's lanes, and the directed graph of points along its driving lanes.

    A node is an index into `points`, `yaws_rad` and `junctions`. The `carla` module only parses the
    OpenDRIVE text here, and connects to no simulator.
    """

    def __init__(self, name: str, opendrive: str) -> None:
        self.name = name.rsplit("/", 1)[-1]
        self.checksum = hashlib.sha256(opendrive.encode()).hexdigest()
        carla_map = self._carla_map = carla.Map(name, opendrive)
        sampled = sample_lanes(
            carla_map, ElementTree.fromstring(opendrive), ("driving", "sidewalk"), _SPACING_M
        )
        self.lanes = [_lane(waypoints, lane_type == "sidewalk") for lane_type, waypoints in sampled]
        if not (driven := [lane for lane in self.lanes if not lane.is_pavement]):
            raise ConfigError(f"the map {self.name} has no driving lane")
        # A lane's last point is its successor's first.
        self.points = np.concatenate([lane.points[:-1] for lane in driven])
        self.yaws_rad = np.concatenate([lane.yaws_rad[:-1] for lane in driven])
        self.junctions = np.concatenate([np.full(len(lane.points) - 1, lane.junction) for lane in driven])
        self._tree = KDTree(self.points)
        self._junction_tree = KDTree(self.points[self.junctions != NO_JUNCTION])
        self.graph = networkx.DiGraph()
        self.graph.add_nodes_from(range(len(self.points)))
        bounds = np.cumsum([0] + [len(lane.points) - 1 for lane in driven]).tolist()
        nodes = self._lane_nodes = {lane.key: range(*bounds[i : i + 2]) for i, lane in enumerate(driven)}
        for lane in driven:
            self._connect_along(lane)
        for before, after in sorted({(_key(a), _key(b)) for a, b in carla_map.get_topology()}):
            if before != after and before in nodes and after in nodes:
                self._connect(nodes[before][-1], nodes[after][0])

    def _connect_along(self, lane: Lane) -> None:
        nodes = self._lane_nodes
        own, (road, section, number) = nodes[lane.key], lane.key
        for pair in zip(own, own[1:], strict=False):
            self._connect(*pair)
        for side in (-1, 1) if lane.junction == NO_JUNCTION else ():
            beside = nodes.get((road, section, number + side), range(0))  # no lane has the number 0
            for pair in zip(own, beside[LANE_CHANGE_POINTS:], strict=False):
                self._connect(*pair, is_lane_change=True)

    def _connect(self, start: int, end: int, is_lane_change: bool = False) -> None:
        cost_m = math.dist(self.points[start], self.points[end]) + is_lane_change * _LANE_CHANGE_PENALTY_M
        self.graph.add_edge(start, end, cost_m=cost_m, is_lane_change=is_lane_change)

    @functools.cached_property
    def start_points(self) -> list[StartPoint]:
        """A start point for every 4 m of each driving lane, in a fixed order."""
        waypoints = self._carla_map.generate_waypoints(_START_SPACING_M)
        found = []
        for waypoint in sorted(waypoints, key=lambda w: (w.road_id, w.lane_id, w.s)):
            if nodes := self._lane_nodes.get(_key(waypoint)):
                pose = _pose_of(waypoint)
                distances_m = np.linalg.norm(self.points[nodes.start : nodes.stop] - pose.position, axis=1)
                is_in_bend = any(
                    frames.angle_between(pose.orientation, _pose_of(ahead).orientation) > _BEND_RAD
                    for ahead in waypoint.next(_BEND_LENGTH_M)
                )
                found.append(StartPoint(pose, nodes[distances_m.argmin()], waypoint.is_junction, is_in_bend))
        return found

    @functools.cached_property
    def open_road(self) -> np.ndarray:
        """The nodes on which a car stands clear of junctions."""
        nodes = np.flatnonzero(self.junctions == NO_JUNCTION)
        return nodes[self.distances_to_junctions_m(self.points[nodes]) > _CLEAR_OF_JUNCTIONS_M]

    def nearest(self, position: Any, yaw_rad: float | None = None) -> int:
        """The nearest node. With a heading, lanes that run that way are preferred."""
        distances_m, nodes = self._tree.query(position, k=range(1, min(40, len(self.points)) + 1))
        if yaw_rad is not None:
            distances_m = distances_m + _M_PER_RAD * np.abs(wrapped(self.yaws_rad[nodes] - yaw_rad))
        return int(nodes[np.argmin(distances_m)])

    def nearest_from_above(self, x: float, y: float) -> int:
        """The nearest node at any height, for a goal from rviz2."""
        return int(np.argmin(np.hypot(self.points[:, 0] - x, self.points[:, 1] - y)))

    def junctions_at(self, positions: np.ndarray) -> np.ndarray:
        """The junction id, or `NO_JUNCTION`, of the node nearest to each position."""
        return self.junctions[self._tree.query(positions)[1]]

    def distances_to_junctions_m(self, positions: np.ndarray) -> np.ndarray:
        """From each position to the nearest junction. It is infinite on a map without junctions."""
        return self._junction_tree.query(positions)[0]

    def random_walk(self, start: int, length_m: float, rng: np.random.Generator) -> list[int]:
        """The nodes of a drive that keeps its lane and takes random turns, in the order of driving.

        With a negative length the drive ends at `start`. A dead end gives a shorter drive.
        """
        neighbours = self.graph.succ if length_m > 0 else self.graph.pred
        nodes, left_m = [start], abs(length_m)
        while left_m > 0:
            ways = [way for way in neighbours[nodes[-1]].items() if not way[1]["is_lane_change"]]
            if not ways:
                break
            node, edge = ways[rng.integers(len(ways))] if len(ways) > 1 else ways[0]
            nodes.append(node)
            left_m -= edge["cost_m"]
        return nodes if length_m > 0 else nodes[::-1]
