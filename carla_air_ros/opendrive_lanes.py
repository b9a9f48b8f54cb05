"""Waypoints along each lane of an OpenDRIVE map."""

from collections.abc import Collection, Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from carla_air_ros import frames

DRIVEN = ("driving", "bidirectional", "entry", "exit", "onRamp", "offRamp")  # types of lanes


def road_length_m(opendrive: ElementTree.Element) -> float:
    # `{*}` is any XML namespace, which CARLA ignores too.
    return sum(float(road.attrib["length"]) for road in opendrive.iterfind("{*}road"))


def sample_lanes(
    carla_map: Any, opendrive: ElementTree.Element, lane_types: Collection[str], spacing_m: float
) -> Iterator[tuple[str, list[Any]]]:
    """The type and the waypoints of each lane of these types, per lane section, in the order of `s`.

    CARLA's own list of waypoints has only driving lanes, and skips short sections.
    """
    for road in opendrive.iterfind("{*}road"):
        sections = road.findall("{*}lanes/{*}laneSection")
        ends_m = [float(section.attrib["s"]) for section in sections[1:]] + [float(road.attrib["length"])]
        for section, end_m in zip(sections, ends_m, strict=False):
            start_m = float(section.attrib["s"])
            inset_m = min(1e-3, (end_m - start_m) / 4)
            along_m = np.linspace(start_m + inset_m, end_m - inset_m, 2 + int((end_m - start_m) / spacing_m))
            for lane in section.iterfind("*/{*}lane"):
                if (number := int(lane.attrib["id"])) and (lane_type := lane.get("type", "")) in lane_types:
                    found = [carla_map.get_waypoint_xodr(int(road.attrib["id"]), number, s) for s in along_m]
                    if len(found := [waypoint for waypoint in found if waypoint is not None]) > 1:
                        yield lane_type, found


def lane_geometry(waypoints: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each waypoint, the lane's centre and the unit vector to its left in `map`, and its width."""
    transforms = [waypoint.transform for waypoint in waypoints]
    centres, rightward = (
        np.array([frames.ros_from_carla_vector((v.x, v.y, v.z)) for v in vectors])
        for vectors in ([t.location for t in transforms], [t.get_right_vector() for t in transforms])
    )
    return centres, -rightward, np.array([waypoint.lane_width for waypoint in waypoints])
