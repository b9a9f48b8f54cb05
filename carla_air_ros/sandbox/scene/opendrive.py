"""Parses OpenDRIVE, and names what is wrong with it before CARLA's reader crashes on it or misreads it.

That reader takes 0 for a number that is missing or is no number, and follows references without a check.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ..options import Refusal

MAX_ROADS_M = 200_000.0  # all roads together
MAX_NUMBER = 1e8  # UTM coordinates reach 1e7 m
_MIN_ROAD_M = 1e-14
_MAX_LANE_ID = 100
_MAX_SIGNALS = 5000
_MAX_ROAD_ID = 2**32 - 1
_DECIMAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_SHAPES = {
    "line": "",
    "arc": "curvature",
    "spiral": "curvStart curvEnd",
    "poly3": "a b c d",
    "paramPoly3": "aU bU cU dU aV bV cV dV",
}
_POSITIONS = {  # in a road; their magnitude is limited
    "planView/geometry": "s x y hdg length",
    "elevationProfile/elevation": "s a",
    "lanes/laneOffset": "s a",
    "lanes/laneSection/*/lane/width": "sOffset a",
    "lanes/laneSection/*/lane/roadMark": "sOffset",
    "signals/signal": "s t zOffset hOffset",
    "signals/signalReference": "s t",
}
_COEFFICIENTS = {  # of any magnitude, since they can apply to a very short piece
    **{f"planView/geometry/{shape}": keys for shape, keys in _SHAPES.items()},
    **dict.fromkeys(
        ("elevationProfile/elevation", "lanes/laneOffset", "lanes/laneSection/*/lane/width"), "b c d"
    ),
}


@contextmanager
def inside(place: str) -> Iterator[None]:
    """Put the name of a place in the file before the text of any refusal."""
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{place}: {refusal}") from None


def parse(text: str) -> Element:
    """The checked root element. As to CARLA's reader, an `xmlns` is an attribute like any other."""
    if not text.strip():
        raise Refusal("the file is empty")
    if not text.lstrip().startswith("<"):
        raise Refusal(
            f"this is not an OpenDRIVE (.xodr) file: it begins with {text[:30]!a}, which is not XML"
        )
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise Refusal(f"the XML is invalid: {error}") from None
    root = builder.close()
    if root.tag != "OpenDRIVE":
        raise Refusal(
            f"this is not an OpenDRIVE file that CARLA reads: its root element is <{root.tag[:40]}>"
        )
    for reference in root.iterfind("header/geoReference"):
        reference.text = (reference.text or "").strip()  # CARLA's reader drops the space around a CDATA
    _check(root)
    return root


def _number(element: Element, key: str, limit: float = MAX_NUMBER, default: str | None = "0") -> float:
    text = element.get(key, default)
    if text is None:
        raise Refusal(f"<{element.tag}> has no attribute {key}")
    if not _DECIMAL.fullmatch(text):
        raise Refusal(f"{key}={text[:30]!a} of <{element.tag}> is not a number such as 3.5")
    if abs(float(text)) > limit:
        raise Refusal(f"{key}={text[:30]!a} of <{element.tag}> is not between {-limit:g} and {limit:g}")
    return float(text)


def _integer(element: Element, key: str, low: int, high: int, default: str | None = None) -> int:
    text = element.get(key, default)
    if text is None:
        raise Refusal(f"<{element.tag}> has no attribute {key}")
    if not re.fullmatch(r"\s*[-+]?\d{1,12}\s*", text, re.ASCII) or not low <= int(text) <= high:
        raise Refusal(f"{key}={text[:30]!a} of <{element.tag}> is not a whole number from {low} to {high}")
    return int(text)


def _lane_id(element: Element, key: str = "id", default: str | None = None) -> int:
    return _integer(element, key, -_MAX_LANE_ID, _MAX_LANE_ID, default)


def _check(root: Element) -> None:
    for offset in root.iterfind("header/offset"):
        for key in ("x", "y", "z", "hdg"):
            _number(offset, key)
    roads: dict[int, Element] = {}
    for count, road in enumerate(root.iterfind("road"), 1):
        with inside(f"<road> number {count} of the file"):
            number = _integer(road, "id", 0, _MAX_ROAD_ID)
        if roads.setdefault(number, road) is not road:
            raise Refusal(f"two roads have the id {number}")
        with inside(f"road {number}"):
            _check_numbers(road)
            _check_plan_view(road)
            _check_lanes(road)
    if not roads:
        raise Refusal("it has no roads")
    lengths_m = {number: _number(road, "length") for number, road in roads.items()}
    if sum(lengths_m.values()) > MAX_ROADS_M:
        longest = max(lengths_m, key=lengths_m.__getitem__)
        raise Refusal(
            f"its roads are {sum(lengths_m.values()) / 1000:g} km long in total, over the sandbox's limit of "
            f"{MAX_ROADS_M / 1000:g} km; the longest is road {longest} with {lengths_m[longest] / 1000:g} km"
        )
    signals = {signal.get("id", "") for signal in root.iterfind("road/signals/signal")}
    if len(signals) > _MAX_SIGNALS:
        raise Refusal(f"it has {len(signals)} signals, over the sandbox's limit of {_MAX_SIGNALS}")
    for number, road in roads.items():
        with inside(f"road {number}"):
            _check_lane_links(road, roads)
            for reference in road.iterfind("signals/signalReference"):
                _check_signal(reference.get("id", ""), signals)
    _check_junctions(root, roads, signals)


def _check_numbers(road: Element) -> None:
    for table, limit in ((_POSITIONS, MAX_NUMBER), (_COEFFICIENTS, 1e100)):
        for path, keys in table.items():
            for element in road.iterfind(path):
                for key in keys.split():
                    _number(element, key, limit)
    for signal in (*road.iterfind("signals/signal"), *road.iterfind("signals/signalReference")):
        if _number(signal, "s") < 0:
            raise Refusal(f"a <{signal.tag}> is before the road's start, at s={_number(signal, 's'):g}")
    for validity in road.iterfind("signals/*/validity"):
        _lane_id(validity, "fromLane", "0")
        _lane_id(validity, "toLane", "0")


def _check_start(elements: list[Element], key: str, tolerance_m: float = 1e-4) -> None:
    """CARLA needs a record for each position along a road, so the first must be at its start."""
    if elements and (first_m := min(_number(element, key) for element in elements)) > tolerance_m:
        raise Refusal(f"the first <{elements[0].tag}> begins at {key}={first_m:g}, and not at 0")


def _check_plan_view(road: Element) -> None:
    length_m, geometries = _number(road, "length", default=None), road.findall("planView[1]/geometry")
    if length_m < _MIN_ROAD_M:
        raise Refusal(f"its length {length_m:g} is below {_MIN_ROAD_M:g}")
    if not geometries:
        raise Refusal("it has no <planView>" if road.find("planView") is None else "it has no <geometry>")
    for geometry in geometries:
        with inside(f"the <geometry> at s={_number(geometry, 's'):g}"):
            if not len(geometry) or geometry[0].tag not in _SHAPES:
                raise Refusal(f"it does not begin with one of the elements {', '.join(_SHAPES)}")
            if not 0 <= (part_m := _number(geometry, "length", default=None)) <= MAX_ROADS_M:
                raise Refusal(f"its length {part_m:g} is not between 0 and {MAX_ROADS_M:g}")
            if geometry[0].tag == "arc" and not _number(geometry[0], "curvature", 1e100):
                raise Refusal("CARLA cannot draw an <arc> whose curvature is 0; use a <line>")
            start, end = (_number(geometry[0], key, 1e100) for key in ("curvStart", "curvEnd"))
            if geometry[0].tag == "spiral" and start == end:
                raise Refusal(f"CARLA cannot draw a <spiral> whose curvStart and curvEnd are both {start:g}")
    if not any(_number(geometry, "length") for geometry in geometries):
        raise Refusal("each <geometry> has the length 0")
    _check_start(geometries, "s", 0.0)
    _check_start(road.findall("elevationProfile/elevation"), "s")


def _check_lanes(road: Element) -> None:
    sections = road.findall("lanes/laneSection")
    if not sections:
        raise Refusal("it has no <laneSection>")
    starts_m = [_number(section, "s", default=None) for section in sections]
    for section, start_m in zip(sections, starts_m, strict=True):
        with inside(f"the <laneSection> at s={start_m:g}"):
            if not 0 <= start_m <= _number(road, "length") + 1e-3:
                raise Refusal(f"it is outside the road, whose length is {_number(road, 'length'):g}")
            if starts_m.count(start_m) > 1:
                raise Refusal("another <laneSection> begins at the same place")
            ids = [_lane_id(lane) for lane in section.iterfind("*/lane")]
            if missing := set(range(min([0, *ids]), max([0, *ids]) + 1)) - set(ids):
                raise Refusal(
                    f"it has no lane {min(missing, key=abs)}; lanes are numbered outwards from lane 0"
                )
            for lane, number in zip(section.iterfind("*/lane"), ids, strict=True):
                if ids.count(number) > 1:
                    raise Refusal(f"two lanes have the id {number}")
                with inside(f"lane {number}"):
                    _check_start(lane.findall("width"), "sOffset")
    _check_start(sections, "s", 0.0)
    _check_start(road.findall("lanes/laneOffset"), "s")


def _check_lane_links(road: Element, roads: dict[int, Element]) -> None:
    """CARLA follows each lane's link in the direction of its traffic. The centre lane always links to 0."""
    sections = sorted(road.iterfind("lanes/laneSection"), key=lambda section: _number(section, "s"))
    for index, section in enumerate(sections):
        for lane in section.iterfind("*/lane"):
            number = _lane_id(lane)
            is_forward = number >= 0 if road.get("rule") == "LHT" else number <= 0
            end = "successor" if is_forward else "predecessor"
            link, road_link = lane.find(f"link/{end}"), road.find(f"link/{end}")
            target = 0 if link is None else _lane_id(link, default="0")
            onward, name = sections[index + 1 :] if is_forward else sections[:index], "the next lane section"
            if not onward:
                other = 0 if road_link is None else _integer(road_link, "elementId", -1, _MAX_ROAD_ID, "0")
                if other not in roads:  # a junction, or a dead end
                    continue
                onward, name = roads[other].findall("lanes/laneSection"), f"road {other}"
            ids = {_lane_id(each) for part in onward for each in part.iterfind("*/lane")}
            if (target or not number) and target not in ids:
                raise Refusal(
                    f"the {end} of lane {number} is lane {target} of {name}, which has no such lane"
                )


def _check_signal(name: str, signals: set[str]) -> None:
    if name not in signals:
        raise Refusal(f"it refers to the signal {name[:30]!a}, which no road has")


def _check_junctions(root: Element, roads: dict[int, Element], signals: set[str]) -> None:
    for junction in root.iterfind("junction"):
        with inside(f"junction {_integer(junction, 'id', -1, _MAX_ROAD_ID)}"):
            for connection in junction.iterfind("connection"):
                if (number := _integer(connection, "connectingRoad", 0, _MAX_ROAD_ID)) not in roads:
                    raise Refusal(f"its connecting road {number} does not exist")
    used = {controller.get("id", "") for controller in root.iterfind("junction/controller")}
    for controller in root.iterfind("controller"):
        if (name := controller.get("id", "")) in used:
            with inside(f"controller {name[:30]!a}"):
                for control in controller.iterfind("control"):
                    _check_signal(control.get("signalId", ""), signals)
