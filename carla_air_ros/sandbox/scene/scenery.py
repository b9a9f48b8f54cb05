"""Buildings, trees, hedges, poles, signals and parked vehicles, placed by a seed beside any road network."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..pose import Array, make_pose
from . import kernels
from .mesh import Colour, Mesh, Tag, boxes, join, quads
from .roads import Lane, Roads, Signal

_FIRST_UNREAL_ID = 0x18000
_CLASHING_CARS = 3
_WALLS = (
    (226, 208, 178), (196, 116, 92), (236, 230, 218), (168, 184, 198), (222, 180, 120),
    (160, 104, 90), (184, 196, 172), (206, 200, 196), (214, 156, 134), (132, 150, 172),
)  # fmt: skip
_STEEL, _GLASS = (84, 90, 96), (52, 70, 88)
_PLAZA_M = 9.0  # kept free around each drone's start
_MAX_STATIONS = 10_000  # 15 km of road edge
_CELL_M = 50.0
_ARM_HEIGHT_M, _CROWN_M = 5.9, (7.0, 10.5)
_PARKED = (  # class, half sizes and paint
    (Tag.CAR, (2.2, 0.9, 0.72), (150, 156, 164)),
    (Tag.CAR, (1.9, 0.85, 0.76), (40, 70, 140)),
    (Tag.TRUCK, (2.8, 1.0, 1.2), (236, 236, 230)),
    (Tag.MOTORCYCLE, (1.05, 0.35, 0.6), (170, 40, 44)),
)


@dataclass(frozen=True)
class Piece:
    """One object of the scenery, as a named box."""

    name: str
    tag: Tag
    pose: Array  # of its centre
    half: Array


class Scenery:
    """The objects that stand beside the roads of one level."""

    def __init__(self, roads: Roads, keep_free: list[Array], seed: int) -> None:
        self.pieces: list[Piece] = []
        self.meshes: list[Mesh] = []
        self.windows: list[Mesh] = []  # as good as flush with their walls, so rays skip them
        self.solids = np.empty((0, 7))  # one for each piece
        self.lamps: list[Mesh] = []  # red, yellow and green of each traffic light
        self.heads: list[Piece] = []
        self._random = np.random.default_rng(seed)
        self._plazas = np.array([(*at[:2], 0, _PLAZA_M, _PLAZA_M, 1e4, 0) for at in keep_free]).reshape(-1, 7)
        self._paved = _Outline(roads.lanes)
        self._driven = _Outline([lane for lane in roads.lanes if lane.kind == "driving"])
        lights = [signal for signal in roads.signals if signal.speed_limit_kmh is None]
        for signal in lights:
            self._add_traffic_light(signal)
        verges = _first_stations([lane for lane in roads.lanes if lane.outermost and not lane.in_junction])
        corners = _first_stations(
            [lane for lane in roads.lanes if lane.in_junction and lane.kind == "sidewalk"]
        )
        for add, spacing in ((self._add_building, 3), (self._add_pole, 15), (self._add_tree, 6)):
            self._line(verges, spacing, add)
        for number, lane in enumerate(verges):
            self._park_beside(lane, *_PARKED[number % len(_PARKED)])
        self._line(verges + corners, 2, self._add_hedge)
        for signal, head in zip(lights, self.heads, strict=True):
            self._add_signal_arm(signal, head)
        for lane in verges[::5]:
            self._add_street_tree(lane)
        # The spectator, the lights and the default drone take the first ids of CARLA's actors.
        self.unreal_ids = _unreal_ids(self.pieces, first_actor_id=len(lights) + 3)

    def _line(self, lanes: list[Lane], spacing: int, add: Callable[[Array], None]) -> None:
        for lane in lanes:
            for verge in _verges(lane, int(self._random.integers(spacing)), spacing):
                add(verge)

    def _has_room(self, pose: Array, half: Array) -> bool:
        solid = _solid(pose, half)
        return not (kernels.overlaps(solid, self.solids) or kernels.overlaps(solid, self._plazas))

    def _is_free(self, pose: Array, half: Array, margin_m: float, road: "_Outline") -> bool:
        return self._has_room(pose, half + margin_m) and not road.touches(pose, half + margin_m)

    def _add(self, tag: Tag, pose: Array, half: Array, colour: Colour) -> None:
        owner = len(self.pieces)
        self.pieces.append(Piece(f"{tag.name.title()}_{owner}", tag, pose, half))
        self.solids = np.vstack([self.solids, _solid(pose, half)])
        self.meshes.append(_box(tag, pose, half, colour, owner))

    def _add_building(self, verge: Array) -> None:
        floors = int(self._random.integers(2, 7))
        half = np.array([self._random.uniform(4, 8), self._random.uniform(4, 10), 1.5 * floors + 0.5])
        pose = verge @ make_pose((half[0] + self._random.uniform(1.5, 6), 0, half[2] - 0.1))
        if not self._is_free(pose, half, 1.4, self._paved):
            return
        self._add(Tag.BUILDING, pose, half, _WALLS[self._random.integers(len(_WALLS))])
        self.meshes[-1].colours[5] *= 0.62  # the roof
        glass = (self._random.uniform(60, 85), self._random.uniform(90, 110), self._random.uniform(115, 145))
        panes = []
        for axis, sign in ((0, -1), (0, 1), (1, -1), (1, 1)):
            edges = np.linspace(-half[1 - axis] + 0.5, half[1 - axis] - 0.5, int(half[1 - axis] / 2.2) + 2)
            out = sign * (half[axis] + 0.002)
            for z in 3.0 * np.arange(floors) + 1.4 - half[2]:
                for a, b in zip(edges[:-1] + 0.5, edges[1:] - 0.5, strict=True):
                    outline = ((a, z), (b, z), (b, z + 1.4), (a, z + 1.4))
                    panes.append([(t, out, up) if axis else (out, t, up) for t, up in outline])
        corners = np.array(panes) @ pose[:3, :3].T
        self.windows.append(
            quads(corners + pose[:3, 3], corners[:, 0], glass, Tag.BUILDING, len(self.pieces) - 1)
        )

    def _add_pole(self, verge: Array) -> None:
        pose, half = verge @ make_pose((0.3, 0, 3)), np.array([0.09, 0.09, 3.05])
        if self._is_free(pose, half, 1.0, self._driven):
            self._add(Tag.POLE, pose, half, _STEEL)
            self._add(Tag.POLE, pose @ make_pose((-0.6, 0, 3.1)), np.array([0.7, 0.12, 0.06]), _STEEL)

    def _add_tree(self, verge: Array) -> None:
        size, turn = self._random.uniform(0.9, 1.5), self._random.uniform(0, 90)
        foot = verge @ make_pose((self._random.uniform(2, 4), 0, 0), yaw=turn)
        crown, half = foot @ make_pose((0, 0, 2.4 + size)), np.full(3, size)
        if self._is_free(crown, half, 0.4, self._paved):
            leaves = (self._random.uniform(60, 110), self._random.uniform(125, 155), 66.0)
            self._add(
                Tag.VEGETATION, foot @ make_pose((0, 0, 1.2)), np.array([0.16, 0.16, 1.25]), (110, 82, 60)
            )
            self._add(Tag.VEGETATION, crown, half, leaves)
            self._add(Tag.VEGETATION, crown @ make_pose((0, 0, 1.3 * size), yaw=45), half * 0.6, leaves)

    def _add_street_tree(self, lane: Lane) -> None:
        """Its crown hangs over the nearest lane."""
        low_m, high_m = _CROWN_M
        trunk_half, crown_half = np.array([0.2, 0.2, low_m / 2]), np.array([3.0, 3.0, (high_m - low_m) / 2])
        for verge in _verges(lane, len(lane.centres) // 2, 1):
            trunk = verge @ make_pose((0.25, 0, low_m / 2))
            crown = verge @ make_pose((-2.5, 0, (low_m + high_m) / 2))
            if self._is_free(trunk, trunk_half, 0.04, self._driven) and self._has_room(crown, crown_half):
                self._add(Tag.VEGETATION, trunk, trunk_half, (110, 82, 60))
                self._add(Tag.VEGETATION, crown, crown_half, (72, 132, 66))
                return

    def _park_beside(self, lane: Lane, tag: Tag, size: tuple[float, float, float], paint: Colour) -> None:
        """At the first free place. As in CARLA's towns, it is scenery and no actor."""
        half = np.array(size)
        for verge in _verges(lane, len(lane.centres) // 4, 1):
            pose = verge @ make_pose((half[1] + 0.5, 0, half[2]), yaw=90)
            if self._is_free(pose, half, 0.3, self._paved):
                self._add(tag, pose, half, paint)
                body = pose @ make_pose((0, 0, -0.4 * half[2])), half * (1, 1, 0.6)
                top = pose @ make_pose((0, 0, 0.6 * half[2])), half * (0.55, 0.9, 0.4)
                owner = len(self.pieces) - 1
                self.meshes[-1] = join([_box(tag, *body, paint, owner), _box(tag, *top, _GLASS, owner)])
                return

    def _add_hedge(self, verge: Array) -> None:
        """Square to the street. Without such faces, scan matching locks on to the rings on the ground."""
        shift, half_height, green = self._random.uniform((-0.6, 1.1, 105), (0.6, 1.5, 140))
        for half_length in (5.0, 3.0, 2.0, 1.2, 0.6):
            pose = verge @ make_pose((half_length + 0.4, shift, half_height - 0.05))
            half = np.array([half_length, 0.15, half_height])
            # So thin a thing would fit between the points that stand for a road.
            if self._has_room(pose, half + 0.05) and not self._paved.touches(pose, half + (0, 0.9, 0)):
                self._add(Tag.VEGETATION, pose, half, (0.58 * green, green, 62.0))
                return

    def _add_traffic_light(self, signal: Signal) -> None:
        foot, half = make_pose(signal.location, yaw=signal.stops[0][3]), np.array([0.08, 0.08, 1.7])
        for _ in range(40):  # some maps put the signal over the lane, where no pole can stand
            if self._is_free(foot @ make_pose((0, 0, 1.7)), half, 0.8, self._driven):
                break
            foot = foot @ make_pose((0, 0.5, 0))
        self._add(Tag.POLE, foot @ make_pose((0, 0, 1.7)), half, _STEEL)
        head = foot @ make_pose((0, 0, 4.0))
        self._add(Tag.TRAFFIC_LIGHT, head, np.array([0.15, 0.22, 0.6]), (38, 40, 42))
        self.heads.append(self.pieces[-1])
        square = np.array(
            [(-0.153, y, z) for y, z in ((-0.15, -0.15), (0.15, -0.15), (0.15, 0.15), (-0.15, 0.15))]
        )
        corners = np.array([square + (0, 0, z) for z in (0.38, 0, -0.38)]) @ head[:3, :3].T + head[:3, 3]
        self.lamps.append(quads(corners, -head[:3, 0], (62, 62, 60), Tag.TRAFFIC_LIGHT, len(self.pieces) - 1))

    def _add_signal_arm(self, signal: Signal, head: Piece) -> None:
        """A mast on the signal's head, and an arm from there across the lanes that it stops."""
        foot = head.pose @ make_pose((0, 0, -4.0))
        across_m = (np.array(signal.stops)[:, :3] - foot[:3, 3]) @ foot[:3, 1]
        reach_m = float(across_m[np.abs(across_m).argmax()])
        reach_m += math.copysign(1.0, reach_m)
        arm = foot @ make_pose((0, reach_m / 2, _ARM_HEIGHT_M))
        half = np.array([0.1, abs(reach_m) / 2, 0.1])
        if self._has_room(arm, half):
            self._add(Tag.POLE, foot @ make_pose((0, 0, 5.2)), np.array([0.08, 0.08, 0.6]), _STEEL)
            self._add(Tag.POLE, arm, half, _STEEL)


def _unreal_ids(pieces: list[Piece], first_actor_id: int) -> Array:
    """Unreal's own number of the actor that owns each piece. Instance images show its low 16 bits.

    The motorcycles are instances of one mesh, so they have one number. Unreal counts apart from CARLA, so the
    low bits may be the id of a spawned actor. Here they are, for a few cars.
    """
    ids, tags = _FIRST_UNREAL_ID + np.arange(len(pieces)), np.array([piece.tag for piece in pieces])
    motorcycles, cars = np.flatnonzero(tags == Tag.MOTORCYCLE), np.flatnonzero(tags == Tag.CAR)
    ids[motorcycles] = ids[motorcycles[:1]]
    ids[cars[:_CLASHING_CARS]] = 0x10000 + first_actor_id + np.arange(len(cars[:_CLASHING_CARS]))
    return ids


def _verges(lane: Lane, first: int, spacing: int) -> Iterator[Array]:
    """Poses on a lane's outer edge, with x pointing away from the road."""
    for at, (x, y, _) in zip(lane.edge(1)[first::spacing], lane.outward[first::spacing], strict=True):
        yield make_pose(at, yaw=math.degrees(math.atan2(y, x)))


def _box(tag: Tag, pose: Array, half: Array, colour: Colour, owner: int) -> Mesh:
    fields = (pose[:3, :3], pose[:3, 3], half, np.array(colour, float), int(tag), owner)
    return boxes(*(np.array([value]) for value in fields))


def _solid(pose: Array, half: Array) -> Array:
    return np.array([*pose[:3, 3], *half, math.atan2(pose[1, 0], pose[0, 0])])


def _first_stations(lanes: list[Lane]) -> list[Lane]:
    """These lanes, cut off after `_MAX_STATIONS` in total, since placing n pieces takes n² steps."""
    kept, left = [], _MAX_STATIONS
    for lane in lanes:
        if left > 0:
            kept.append(
                replace(
                    lane, centres=lane.centres[:left], outward=lane.outward[:left], widths=lane.widths[:left]
                )
            )
        left -= len(lane.centres)
    return kept


class _Outline:
    """Points that cover some lanes, sorted into square cells."""

    def __init__(self, lanes: list[Lane]) -> None:
        points = np.concatenate([lane.edge(side) for lane in lanes for side in (-1, -0.33, 0.33, 1)])[:, :2]
        cells = (points // _CELL_M).astype(int)
        order = np.lexsort(cells.T)
        starts = np.flatnonzero(np.diff(cells[order], axis=0).any(axis=1)) + 1
        self._cells = {tuple(cells[part[0]].tolist()): points[part].T for part in np.split(order, starts)}

    def touches(self, pose: Array, half: Array) -> bool:
        """Whether one of the points is under this box."""
        (xx, xy, _, x), (yx, yy, _, y), _, _ = pose.tolist()
        reach_m = math.hypot(half[0], half[1])
        spans = (range(int((at - reach_m) // _CELL_M), int((at + reach_m) // _CELL_M) + 1) for at in (x, y))
        for cell in itertools.product(*spans):
            if (points := self._cells.get(cell)) is not None:
                dx, dy = points[0] - x, points[1] - y
                if ((np.abs(dx * xx + dy * yx) < half[0]) & (np.abs(dx * xy + dy * yy) < half[1])).any():
                    return True
        return False
