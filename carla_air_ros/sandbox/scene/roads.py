"""Road surfaces, marks, signals and spawn points from OpenDRIVE. `carla.Map` does the curves."""

import math
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import carla
import numpy as np

from ..options import Refusal
from ..pose import Array, make_pose
from .geography import Geography
from .mesh import Mesh, Tag, quads

KERB_M = 0.15
_STEP_M = 1.5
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
    """The road network of an OpenDRIVE file: lanes, meshes, signals and spawn points."""

    def __init__(self, name: str, text: str) -> None:
        try:
            root = ElementTree.fromstring(text)
            if root.tag != "OpenDRIVE" or root.find("road") is None:
                raise ValueError("it has no roads")
            self.map = carla.Map(name, text)
            self.geography = Geography(root, self.map)
            self.lanes: list[Lane] = []
            self.meshes: list[Mesh] = []
            self.pavements: list[Array] = []  # (n, 2, 3) each: the inner and the outer edge
            for road in root.iterfind("road"):
                self._add_road(road)
        except (ElementTree.ParseError, RuntimeError, ValueError, KeyError) as error:
            raise Refusal(f"map {name} is not usable OpenDRIVE: {error}") from error
        if not any(lane.kind == "driving" for lane in self.lanes):
            raise Refusal(f"map {name} has no driving lane")
        self.signals = self._signals()
        self.spawn_points = self._spawn_points()

    def _add_road(self, road: ElementTree.Element) -> None:
        sections = road.findall("lanes/laneSection")
        bounds = [float(section.attrib["s"]) for section in sections] + [float(road.attrib["length"])]
        for section, start, end in zip(sections, bounds, bounds[1:], strict=False):
            stations = np.linspace(start + 1e-4, end - 1e-4, max(2, round((end - start) / _STEP_M) + 1))
            kinds = {int(lane.attrib["id"]): lane.get("type", "none") for lane in section.iterfind("*/lane")}
            kinds = {number: kind for number, kind in kinds.items() if number and kind != "none"}
            for number, kind in kinds.items():
                found = [self.map.get_waypoint_xodr(int(road.attrib["id"]), number, s) for s in stations]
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

    def _signals(self) -> list[Signal]:
        signals: dict[str, Signal] = {}
        for landmark in self.map.get_all_landmarks():
            if landmark.type not in ("1000001", "274"):
                continue
            at, limit = landmark.transform.location, landmark.value if landmark.type == "274" else None
            for first, last in landmark.get_lane_validities():
                for lane in set(range(min(first, last), max(first, last) + 1)) - {0}:
                    waypoint = self.map.get_waypoint_xodr(landmark.road_id, lane, landmark.s)
                    if waypoint is None or waypoint.lane_type != carla.LaneType.Driving:
                        continue
                    ahead = [waypoint, *waypoint.next(5.0), *waypoint.next(15.0)]
                    junction = next(
                        (f"junction {w.junction_id}" for w in ahead if w.is_junction), landmark.id
                    )
                    while waypoint.is_junction and (before := waypoint.previous(0.5)):
                        waypoint = before[0]
                    stop, yaw = waypoint.transform.location, waypoint.transform.rotation.yaw
                    new = Signal(
                        landmark.id, np.array([at.x, at.y, stop.z]), limit, junction, waypoint.lane_width
                    )
                    signals.setdefault(landmark.id, new).stops.append((stop.x, stop.y, stop.z, yaw))
        return [signals[key] for key in sorted(signals)]

    def _spawn_points(self) -> list[Array]:
        lanes = [lane for lane in self.lanes if lane.kind == "driving" and not lane.in_junction]
        points: list[Array] = []
        for lane in sorted(lanes, key=lambda lane: -len(lane.centres)):
            for index in range(7, len(lane.centres) - 7, 9) or [len(lane.centres) // 2]:
                at, right = lane.centres[index] + 0.3 * _UP, lane.outward[index]
                gaps = np.array([point[:3, 3] for point in points]).reshape(-1, 3) - at
                if not ((np.abs(gaps @ right) < 2.5) & (np.linalg.norm(gaps, axis=1) < 10)).any():
                    points.append(make_pose(at, yaw=math.degrees(math.atan2(-right[0], right[1]))))
        return points


def _bends(line: Array) -> Array:
    """Which points must stay for the line to keep its shape? Straight stretches become one quad."""
    keep = np.ones(len(line), bool)
    keep[1:-1] = np.linalg.norm(line[:-2] - 2 * line[1:-1] + line[2:], axis=1) > 2e-4
    return keep
