"""The town as triangles. A viewer draws a few large triangle lists much faster than thousands of cubes."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np
from visualization_msgs.msg import Marker

from carla_air_ros import frames
from carla_air_ros.ground.client import convert
from carla_air_ros.ground.sensors.static_markers import MAX_BOX_M
from carla_air_ros.messages.markers import marker
from carla_air_ros.opendrive_lanes import DRIVEN, lane_geometry, road_length_m, sample_lanes
from carla_air_ros.ros.cdr import pack_point_lists

# The namespace and the colour of each layer. The walls have several colours, to tell neighbours apart.
Layer = tuple[str, tuple[float, float, float, float]]
GROUND: Layer = ("Ground", (0.62, 0.72, 0.54, 1.0))
ROADS: Layer = ("Roads", (0.25, 0.26, 0.29, 1.0))
SIDEWALKS: Layer = ("Sidewalks", (0.72, 0.72, 0.70, 1.0))
WHITE_MARKS: Layer = ("LaneMarks", (1.0, 1.0, 1.0, 1.0))
YELLOW_MARKS: Layer = ("LaneMarks", (1.0, 0.82, 0.2, 1.0))
_WALL_RGBS = ((0.93, 0.87, 0.76), (0.85, 0.66, 0.56), (0.76, 0.82, 0.88))
_STREET_FURNITURE: Layer = ("StreetFurniture", (0.42, 0.44, 0.47, 1.0))
BOX_LAYERS: dict[str, tuple[Layer, ...]] = {  # by CARLA's class
    "Buildings": tuple(("Buildings", (*rgb, 1.0)) for rgb in _WALL_RGBS),
    # A tree's box is much larger than its leaves, and would hide the street.
    "Vegetation": (("Vegetation", (0.27, 0.55, 0.27, 0.6)),),
    **dict.fromkeys(("Walls", "Fences", "GuardRail", "Poles", "TrafficSigns"), (_STREET_FURNITURE,)),
}
_PARKED: tuple[Layer, ...] = (("ParkedVehicles", (0.52, 0.57, 0.66, 1.0)),)

_PAVED = (*DRIVEN, "shoulder", "parking", "biking", "border", "restricted", "stop")
_RAISED = ("sidewalk", "median")
# Heights over the lane. The road is below the lidar's points, and the gaps keep the layers from flickering.
_GROUND_M, _ROAD_M, _MARK_M, _SIDEWALK_M = -0.4, -0.1, -0.04, -0.04
_MARK_WIDTH_M, _DASH_SAMPLES, _GROUND_MARGIN_M, _TOLERANCE_M = 0.2, 3, 150.0, 0.03
_FINE_ROAD_LENGTH_M = 20_000.0  # a map with more road is sampled less often than once per metre
MAX_BOXES = 5_000

_QUAD = [0, 1, 2, 0, 2, 3]
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
# Counter-clockwise from outside, since viewers take the normals from that order. There is no bottom.
_BOX_CORNERS = _CORNERS[
    np.array([[1, 5, 7, 3], [0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6]])[:, _QUAD]
]


def _bends(edges: np.ndarray, first: int, last: int) -> list[int]:
    """The samples after `first` that keep a strip within the tolerance, by Douglas and Peucker."""
    straight = np.linspace(edges[first], edges[last], last - first + 1)
    errors_m = np.abs(edges[first : last + 1] - straight).max(axis=(1, 2))
    if errors_m.max() < _TOLERANCE_M:
        return [last]
    worst = first + int(errors_m.argmax())
    return _bends(edges, first, worst) + _bends(edges, worst, last)


def strip_triangles(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The corners of the triangles between two polylines, facing up."""
    edges = np.stack([left, right], axis=1)
    left, right = edges[[0, *_bends(edges, 0, len(edges) - 1)]].transpose(1, 0, 2)
    triangles = np.stack([right[:-1], right[1:], left[1:], left[:-1]], axis=1)[:, _QUAD].reshape(-1, 3, 3)
    faces_down = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])[:, 2] < 0
    triangles[faces_down] = triangles[faces_down, ::-1]
    return triangles.reshape(-1, 3)


class TownMesh:
    """The triangles of a town in `map`, by layer. Each `add_` method is a generator of short steps."""

    def __init__(self) -> None:
        self._corners: dict[Layer, list[np.ndarray]] = collections.defaultdict(list)
        self._marked: set[tuple] = set()

    def add_roads(self, carla_map: Any) -> Iterator[None]:
        opendrive = ElementTree.fromstring(carla_map.to_opendrive())
        spacing_m = max(1.0, road_length_m(opendrive) / _FINE_ROAD_LENGTH_M)
        for lane_type, waypoints in sample_lanes(carla_map, opendrive, (*_PAVED, *_RAISED), spacing_m):
            yield
            self._add_lane(waypoints, is_raised=lane_type in _RAISED)
        if roads := self._corners.get(ROADS):
            corners = np.concatenate(roads)
            (west, south, low), (east, north, _) = corners.min(axis=0), corners.max(axis=0)
            margin, z = _GROUND_MARGIN_M, low + _GROUND_M - _ROAD_M
            left, right = (
                np.array([(west - margin, y, z), (east + margin, y, z)])
                for y in (north + margin, south - margin)
            )
            self._corners[GROUND].append(strip_triangles(left, right))

    def _add_lane(self, waypoints: list[Any], is_raised: bool) -> None:
        centres, leftward, widths_m = lane_geometry(waypoints)
        half_widths = leftward * widths_m[:, None] / 2
        layer, up_m = (SIDEWALKS, _SIDEWALK_M) if is_raised else (ROADS, _ROAD_M)
        left, right = centres + half_widths, centres - half_widths
        self._corners[layer].append(strip_triangles(left + (0, 0, up_m), right + (0, 0, up_m)))
        if not is_raised:
            self._add_marks([waypoint.left_lane_marking for waypoint in waypoints], left, leftward)
            self._add_marks([waypoint.right_lane_marking for waypoint in waypoints], right, leftward)

    def _add_marks(self, markings: list[Any], edge: np.ndarray, leftward: np.ndarray) -> None:
        if (key := tuple(edge[[0, len(edge) // 2, -1]].round(1).flat)) in self._marked:  # by the neighbour
            return
        self._marked.add(key)

        def layer_after(index: int) -> Layer | None:
            kind = str(markings[index].type) if markings[index] else ""
            is_gap = "Solid" not in kind and ("Broken" not in kind or index // _DASH_SAMPLES % 2 == 1)
            return None if is_gap else YELLOW_MARKS if str(markings[index].color) == "Yellow" else WHITE_MARKS

        line, half_widths = edge + (0, 0, _MARK_M), leftward * _MARK_WIDTH_M / 2
        for layer, run in itertools.groupby(range(len(edge) - 1), layer_after):
            if layer is not None:
                indices = list(run)
                part = slice(indices[0], indices[-1] + 2)
                self._corners[layer].append(
                    strip_triangles((line + half_widths)[part], (line - half_widths)[part])
                )

    def add_boxes(self, boxes: list[tuple[str, Any]]) -> Iterator[None]:
        """Add the largest of CARLA's bounding boxes. One of a class without a layer is a parked vehicle."""
        sized = []
        for class_name, box in boxes:
            size_m = np.abs(convert.size_of(box))  # a mirrored mesh has a negative size
            sized += [(size_m, class_name, box)] if size_m.max() < MAX_BOX_M else []
            yield
        sized.sort(key=lambda item: -math.hypot(*item[0]))
        for number, (size_m, class_name, box) in enumerate(sized[:MAX_BOXES]):
            pose, layers = convert.pose_of(box), BOX_LAYERS.get(class_name, _PARKED)
            x, y, z = (_BOX_CORNERS.reshape(-1, 3) * size_m).T
            corners = np.array(frames.rotate(pose.orientation, (x, y, z))).T + pose.position
            self._corners[layers[number % len(layers)]].append(corners)
            yield

    def pack(self, frame: str) -> bytes:
        """The serialized `MarkerArray`, with one triangle list per layer."""
        markers = [
            marker(frame, ns=ns, id=number, type=Marker.TRIANGLE_LIST, scale=(1, 1, 1), color=rgba)
            for number, (ns, rgba) in enumerate(self._corners)
        ]
        return pack_point_lists(markers, [np.concatenate(parts) for parts in self._corners.values()])
