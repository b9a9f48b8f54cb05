"""The default town, as OpenDRIVE: a grid of two-way streets with pavements, and signals at its junctions."""

import itertools
import math
from dataclasses import dataclass

NAME = "SandboxTown"
_XS = (-130.0, -45.0, 50.0, 125.0)
_YS = (-85.0, -5.0, 70.0)
_SETBACK_M = 12.0  # from the middle of a crossing to where its streets begin
_LANE_M, _PAVEMENT_M = 3.5, 3.0

Node = tuple[float, float]


@dataclass(frozen=True)
class _Arm:
    """One end of a street, seen from the crossing that it touches."""

    road: int
    contact: str  # "start" or "end"
    heading: float  # away from the crossing

    @property
    def lane_in(self) -> int:
        return 1 if self.contact == "start" else -1

    @property
    def link(self) -> str:
        return f'elementType="road" elementId="{self.road}" contactPoint="{self.contact}"'


def _lane(number: int, kind: str, mark: str = "none", links: tuple[int, int] | None = None) -> str:
    link = f'<predecessor id="{links[0]}"/><successor id="{links[1]}"/>' if links else ""
    width = _LANE_M if kind == "driving" else _PAVEMENT_M
    return (
        f'<lane id="{number}" type="{kind}" level="false"><link>{link}</link>'
        f'<width sOffset="0" a="{width}" b="0" c="0" d="0"/>{_mark(mark, "white")}</lane>'
    )


def _mark(kind: str, colour: str) -> str:
    return f'<roadMark sOffset="0" type="{kind}" color="{colour}" width="0.15" laneChange="none"/>'


def _road(
    number: int, junction: int, links: tuple[str, str], start: tuple[float, float, float], length: float,
    curvature: float, left: str, right: str, signals: str = "",
) -> str:  # fmt: skip
    shape = f'<arc curvature="{curvature!r}"/>' if curvature else "<line/>"
    centre = _mark("broken" if junction < 0 else "none", "yellow")
    return (
        f'<road name="Road {number}" length="{length!r}" id="{number}" junction="{junction}">'
        f"<link><predecessor {links[0]}/><successor {links[1]}/></link>"
        '<type s="0" type="town"><speed max="30" unit="km/h"/></type>'
        f'<planView><geometry s="0" x="{start[0]!r}" y="{start[1]!r}" hdg="{start[2]!r}" '
        f'length="{length!r}">{shape}</geometry></planView>'
        '<elevationProfile><elevation s="0" a="0" b="0" c="0" d="0"/></elevationProfile>'
        '<lanes><laneOffset s="0" a="0" b="0" c="0" d="0"/><laneSection s="0">'
        + (f"<left>{left}</left>" if left else "")
        + f'<center><lane id="0" type="none" level="false">{centre}</lane></center>'
        f"<right>{right}</right></laneSection></lanes><signals>{signals}</signals></road>"
    )


def _signal_id(arm: _Arm) -> int:
    return 2000 + 2 * arm.road + (arm.contact == "end")


def _signal(arm: _Arm, length: float) -> str:
    s, orientation = (1.0, "-") if arm.contact == "start" else (length - 1, "+")
    return (
        f'<signal name="Signal" id="{_signal_id(arm)}" s="{s}" t="{arm.lane_in * (_LANE_M + 1)}" zOffset="0" '
        f'hOffset="0" roll="0" pitch="0" orientation="{orientation}" dynamic="yes" country="OpenDRIVE" '
        'type="1000001" subtype="-1" value="-1" height="1.2" width="0.5">'
        f'<validity fromLane="{arm.lane_in}" toLane="{arm.lane_in}"/></signal>'
    )


def _turn(node: Node, entry: _Arm, leave: _Arm) -> tuple[tuple[float, float, float], float, float]:
    """Start, length and curvature of the way across a crossing."""
    x, y = node[0] + _SETBACK_M * math.cos(entry.heading), node[1] + _SETBACK_M * math.sin(entry.heading)
    side = round(math.sin(leave.heading - entry.heading - math.pi))
    return (x, y, entry.heading - math.pi), _SETBACK_M * (math.pi / 2 if side else 2), side / _SETBACK_M


def _street_lanes(side: int, links: tuple[int, int] = (0, 0)) -> str:
    """The lanes on one side. `links` are the lanes that the driving lane continues, if no junction does."""
    driving, pavement = (
        _lane(side * n, kind, mark, (n * (links[0] or side), n * (links[1] or side)))
        for n, kind, mark in ((1, "driving", "solid"), (2, "sidewalk", "none"))
    )
    return pavement + driving if side > 0 else driving + pavement


def opendrive() -> str:
    nodes = list(itertools.product(_XS, _YS))
    streets = [((a, y), (b, y)) for y in _YS for a, b in itertools.pairwise(_XS)]
    streets += [((x, a), (x, b)) for x in _XS for a, b in itertools.pairwise(_YS)]
    arms: dict[Node, list[_Arm]] = {node: [] for node in nodes}
    ends = []
    for number, (a, b) in enumerate(streets, 1):
        heading = math.atan2(b[1] - a[1], b[0] - a[0])
        ends.append((_Arm(number, "start", heading), _Arm(number, "end", heading + math.pi)))
        arms[a].append(ends[-1][0])
        arms[b].append(ends[-1][1])

    roads, controllers, junctions = [], [], []
    onward: dict[_Arm, tuple[str, int]] = {}  # an arm's link, and the lane that meets its lane -1
    numbers = itertools.count(100)
    for junction, node in enumerate(nodes, 1000):
        if len(arms[node]) == 2:  # a corner of the town is a plain bend
            entry, leave = arms[node]
            bend = next(numbers)
            lanes = (_street_lanes(side, (-side * entry.lane_in, side * leave.lane_in)) for side in (1, -1))
            roads.append(_road(bend, -1, (entry.link, leave.link), *_turn(node, entry, leave), *lanes))
            onward[entry] = _Arm(bend, "start", 0).link, entry.lane_in
            onward[leave] = _Arm(bend, "end", 0).link, -leave.lane_in
            continue
        inside: list[str] = []
        for entry, leave in itertools.permutations(arms[node], 2):
            number, (start, length, curvature) = next(numbers), _turn(node, entry, leave)
            right = _lane(-1, "driving", links=(entry.lane_in, -leave.lane_in))
            arm_on_right = any(math.sin(arm.heading - entry.heading) > 0.5 for arm in arms[node])
            if curvature < 0 or (curvature == 0 and not arm_on_right):
                right += _lane(-2, "sidewalk", links=(2 * entry.lane_in, -2 * leave.lane_in))
            roads.append(
                _road(number, junction, (entry.link, leave.link), start, length, curvature, "", right)
            )
            inside.append(
                f'<connection id="{len(inside)}" incomingRoad="{entry.road}" connectingRoad="{number}" '
                f'contactPoint="start"><laneLink from="{entry.lane_in}" to="-1"/></connection>'
            )
        for sequence, arm in enumerate(arms[node]):
            onward[arm] = f'elementType="junction" elementId="{junction}"', 0
            identity = f'id="{_signal_id(arm) + 1000}" sequence="{sequence}"'
            control = f'<control signalId="{_signal_id(arm)}" type=""/>'
            controllers.append(f'<controller name="Controller" {identity}>{control}</controller>')
            inside.append(f'<controller {identity} type="0"/>')
        junctions.append(f'<junction id="{junction}" name="Junction">{"".join(inside)}</junction>')

    for (a, b), (first, last) in zip(streets, ends, strict=True):
        length = math.dist(a, b) - 2 * _SETBACK_M
        start = _turn(a, first, first)[0][:2] + (first.heading,)
        signals = "".join(_signal(arm, length) for arm in (first, last) if not onward[arm][1])
        links = onward[first][0], onward[last][0]
        left, right = (_street_lanes(s, (-s * onward[first][1], -s * onward[last][1])) for s in (1, -1))
        roads.append(_road(first.road, -1, links, start, length, 0.0, left, right, signals))

    header = (
        f'<header revMajor="1" revMinor="4" name="{NAME}" version="1"><geoReference><![CDATA['
        "+proj=tmerc +lat_0=0 +lon_0=0 +k=1 +x_0=0 +y_0=0 +datum=WGS84 +units=m +no_defs"
        "]]></geoReference></header>"
    )
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        "<OpenDRIVE>",
        header,
        *roads,
        *controllers,
        *junctions,
    ]
    return "\n".join([*parts, "</OpenDRIVE>", ""])
