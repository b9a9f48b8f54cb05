"""Road surfaces, marks, signals and spawn points from OpenDRIVE. `carla.Map` does the curves."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import carla
import numpy as np

from ..options import Refusal
from ..pose import Array, make_pose
from . import opendrive
from .geography import Geography
from .mesh import Mesh, Tag, quads

KERB_M = 0.15
_STEP_M = 1.5
_MAX_SPAWN_POINTS = 5000
_MAX_WIDTH_M = 1000.0
_MAX_JUNCTION_STEPS = 1000  # of 0.5 m
_UP = np.array([0.0, 0.0, 1.0])
_ASPHALT, _PAVING, _KERB = (84, 87, 94), (186, 180, 170), (205, 203, 198)


@dataclass(frozen=True)
class Lane:
    """One lane of one section, sampled in the direction of its road."""

    centres: Array  # (n, 3)
    outward: Array  # (n, 3), unit vectors away from the road's middle
    widths: Array  # (n,)
    kind: str
    in_junction: bool
    outermost: bool

    def edge(self, side: float, shift_m: float = 0.0, lift_m: float = 0.0) -> Array:
        """Side 1 is the outer edge and -1 the inner."""
        return self.centres + self.outward * (side * self.widths / 2 + shift_m)[:, None] + lift_m * _UP


@dataclass
class Signal:
    """A traffic light or a speed limit, with the places at which lanes meet it."""

    opendrive_id: str
    location: Array
    speed_limit_kmh: float | None
    junction: str
    first_width_m: float  # of the lane of the first stop
    stops: list[tuple[float, float, float, float]] = field(default_factory=list)  # x, y, z, yaw in degrees


class Roads:
    """The road network of an OpenDRIVE file: lanes, meshes, signals and spawn points.

    It holds only plain data, so that it can be pickled. `announce` is told each part before that is read.
    """

    def __init__(self, name: str, text: str, announce: Callable[[str], None] = lambda place: None) -> None:
        root = opendrive.parse(text)
        self.header = root.find("header")
        self.lanes: list[Lane] = []
        self.meshes: list[Mesh] = []
        self.pavements: list[Array] = []  # (n, 2, 3) each: the inner and the outer edge
        with _reading("the <header>", announce):
            Geography(self.header).fix(np.zeros(3))
        with _reading("the road network as a whole", announce):
            carla_map = carla.Map(name, text)
            carla_map.get_topology()  # as most clients will
        for road in root.iterfind("road"):
            with _reading(f"road {int(road.attrib['id'])}", announce):
                self._add_road(carla_map, road)
        if not any(lane.kind == "driving" for lane in self.lanes):
            raise Refusal('no road has a lane with type="driving"')
        signals: dict[str, Signal] = {}
        for landmark in carla_map.get_all_landmarks():
            with _reading(f"a signal of road {landmark.road_id}", announce):
                _add_signal(carla_map, landmark, signals)
        self.signals = [signals[key] for key in sorted(signals)]
        with _reading("the spawn points", announce):
            self.spawn_points = self._spawn_points()

    def _add_road(self, carla_map: carla.Map, road: ElementTree.Element) -> None:
        sections = road.findall("lanes/laneSection")
        bounds = [float(section.attrib["s"]) for section in sections] + [float(road.attrib["length"])]
        for section, start, end in zip(sections, bounds, bounds[1:], strict=False):
            stations = np.linspace(start + 1e-4, end - 1e-4, max(2, round((end - start) / _STEP_M) + 1))
            kinds = {int(lane.attrib["id"]): lane.get("type", "none") for lane in section.iterfind("*/lane")}
            kinds = {number: kind for number, kind in kinds.items() if number and kind != "none"}
            for number, kind in kinds.items():
                found = [carla_map.get_waypoint_xodr(int(road.attrib["id"]), number, s) for s in stations]
                waypoints = [waypoint for waypoint in found if waypoint is not None]
                if len(waypoints) > 1:
                    outermost = not any(other / number > 1 for other in kinds)
                    self._add_lane(waypoints, kind, road.get("junction", "-1") != "-1", outermost)

    def _add_lane(self, waypoints: list[Any], kind: str, in_junction: bool, outermost: bool) -> None:
        transforms = [waypoint.transform for waypoint in waypoints]
        centres = np.array([(t.location.x, t.location.y, t.location.z) for t in transforms])
        yaws = np.radians([t.rotation.yaw for t in transforms])
        outward = np.stack([-np.sin(yaws), np.cos(yaws), np.zeros(len(yaws))], axis=1)
        for end, neighbour in ((0, 1), (-1, -2)):  # overlap the next section, or a crack would show
            centres[end] += 0.005 * (centres[end] - centres[neighbour])
        widths = np.array([waypoint.lane_width for waypoint in waypoints])
        widest_m, farthest_m = np.abs(widths).max(), np.abs([centres, outward]).max()
        if not widest_m <= _MAX_WIDTH_M:
            raise Refusal(f"lane {waypoints[0].lane_id} gets {widest_m:g} m wide, over {_MAX_WIDTH_M:g} m")
        if not farthest_m <= opendrive.MAX_NUMBER:
            raise Refusal(f"lane {waypoints[0].lane_id} reaches the impossible coordinate {farthest_m:g} m")
        lane = Lane(centres, outward, widths, kind, in_junction, outermost)
        self.lanes.append(lane)
        keep = _bends(lane.edge(1)) | _bends(lane.edge(-1))

        def strip(a: Array, b: Array) -> Array:
            return np.stack([a[:-1], b[:-1], b[1:], a[1:]], axis=1)

        if kind == "sidewalk":
            inner, outer = lane.edge(-1, 0, KERB_M)[keep], lane.edge(1, 0, KERB_M)[keep]
            self.pavements.append(np.stack([inner, outer], axis=1))
            self.meshes.append(quads(strip(inner, outer), _UP, _PAVING, Tag.PAVEMENT))
            for side in (-1, 1):
                kerb = strip(lane.edge(side, 0, -0.02)[keep], lane.edge(side, 0, KERB_M)[keep])
                self.meshes.append(quads(kerb, side * outward[keep][:-1], _KERB, Tag.PAVEMENT))
            return
        # A little overlap closes the cracks between lanes that were sampled apart.
        surface = strip(lane.edge(-1, -0.03)[keep], lane.edge(1, 0.03)[keep])
        self.meshes.append(quads(surface, _UP, _ASPHALT, Tag.ROAD))
        if kind != "driving" or in_junction:
            return
        middle = waypoints[len(waypoints) // 2]
        for side, mark in ((-1, middle.left_lane_marking), (1, middle.right_lane_marking)):
            if mark is None or not any(word in str(mark.type) for word in ("Solid", "Broken")):
                continue
            a, b = lane.edge(side, -0.075, 0.003), lane.edge(side, 0.075, 0.003)
            paint = strip(a, b)[1::3] if str(mark.type) == "Broken" else strip(a[keep], b[keep])
            colour = (240, 200, 70) if str(mark.color) == "Yellow" else (240, 240, 236)
            self.meshes.append(quads(paint, _UP, colour, Tag.ROAD_LINE))

    def _spawn_points(self) -> list[Array]:
        lanes = [lane for lane in self.lanes if lane.kind == "driving" and not lane.in_junction]
        points: list[Array] = []
        places = np.empty((0, 3))
        for lane in sorted(lanes, key=lambda lane: -len(lane.centres)):
            for index in range(7, len(lane.centres) - 7, 9) or [len(lane.centres) // 2]:
                at, right = lane.centres[index] + 0.3 * _UP, lane.outward[index]
                gaps = places - at
                if not ((np.abs(gaps @ right) < 2.5) & (np.linalg.norm(gaps, axis=1) < 10)).any():
                    points.append(make_pose(at, yaw=math.degrees(math.atan2(-right[0], right[1]))))
                    places = np.vstack([places, at])
                    if len(points) == _MAX_SPAWN_POINTS:
                        return points
        return points


@contextmanager
def _reading(place: str, announce: Callable[[str], None]) -> Iterator[None]:
    announce(place)
    with opendrive.inside(place):
        try:
            yield
        except (RuntimeError, ValueError, IndexError, OverflowError, MemoryError) as error:
            raise Refusal(f"it cannot be read: {error!r}") from None


def _add_signal(carla_map: carla.Map, landmark: Any, signals: dict[str, Signal]) -> None:
    if landmark.type not in ("1000001", "274"):
        return
    at, limit = landmark.transform.location, landmark.value if landmark.type == "274" else None
    if not np.abs([at.x, at.y, limit or 0]).max() <= opendrive.MAX_NUMBER:
        raise Refusal(f"its position ({at.x:g}, {-at.y:g}) or its value {landmark.value:g} is impossible")
    for first, last in landmark.get_lane_validities():
        for lane in set(range(min(first, last), max(first, last) + 1)) - {0}:
            waypoint = carla_map.get_waypoint_xodr(landmark.road_id, lane, landmark.s)
            if waypoint is None or waypoint.lane_type != carla.LaneType.Driving:
                continue
            ahead = [waypoint, *waypoint.next(5.0), *waypoint.next(15.0)]
            junction = next((f"junction {w.junction_id}" for w in ahead if w.is_junction), landmark.id)
            for _ in range(_MAX_JUNCTION_STEPS):  # the roads of a junction can form a loop
                if not (waypoint.is_junction and (before := waypoint.previous(0.5))):
                    break
                waypoint = before[0]
            stop, yaw = waypoint.transform.location, waypoint.transform.rotation.yaw
            new = Signal(landmark.id, np.array([at.x, at.y, stop.z]), limit, junction, waypoint.lane_width)
            signals.setdefault(landmark.id, new).stops.append((stop.x, stop.y, stop.z, yaw))


def _bends(line: Array) -> Array:
    """Which points must stay for the line to keep its shape? Straight stretches become one quad."""
    keep = np.ones(len(line), bool)
    keep[1:-1] = np.linalg.norm(line[:-2] - 2 * line[1:-1] + line[2:], axis=1) > 2e-4
    return keep
