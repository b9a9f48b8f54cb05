"""The one geography of `map`, and the way back from AirSim's own."""

import math
import re
from typing import NamedTuple
from xml.etree import ElementTree

from pyproj import Proj

from carla_air_ros.frames import Vector

AIRSIM_EARTH_RADIUS_M = 6378137.0
METRES_PER_DEGREE = 111_320.0
_PROJECTION_KEYS = {
    "tmerc": ("lat_0", "lon_0", "k", "k_0", "x_0", "y_0"),
    "utm": ("zone", "south"),
    "merc": (),
    "lcc": ("lat_0", "lon_0", "lat_1", "lat_2", "x_0", "y_0"),
}
_SHAPE_KEYS = ("ellps", "datum", "a", "b", "f", "rf")


class Fix(NamedTuple):
    """A place on the WGS 84 ellipsoid."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float


class Reference(NamedTuple):
    """A map projection, and where `map` lies in its plane."""

    proj: str = "+proj=tmerc +ellps=WGS84"
    east_m: float = 0.0
    north_m: float = 0.0
    up_m: float = 0.0
    heading_rad: float = 0.0


def reference_of(opendrive: str) -> Reference:
    """From an OpenDRIVE header, in the parts that CARLA-Air reads. Raises ValueError if it means nothing."""
    found = re.search(r"<header\b[^>]*(?<!/)>.*?</header\s*>", opendrive, re.DOTALL)
    try:
        header = ElementTree.fromstring(found[0] if found else "<header/>")
        given = dict(re.findall(r"\+(\w+)=?((?:[eE]\+|[^\s+])*)", header.findtext("geoReference") or ""))
        name = given.get("proj")
        keys = _PROJECTION_KEYS.get(name or "")
        if keys is None:  # CARLA's older towns give only their origin
            name, keys = "tmerc", ("lat_0", "lon_0")
        terms = {"proj": name, **{key: given[key] for key in (*keys, *_SHAPE_KEYS) if key in given}}
        if not terms.keys() & _SHAPE_KEYS:
            terms["ellps"] = "WGS84"
        offset = header.find("offset")
        shift = offset.attrib if offset is not None and name == "utm" else {}
        reference = Reference(
            " ".join(f"+{key}={value}".rstrip("=") for key, value in terms.items()),
            *(float(shift.get(key, 0)) for key in ("x", "y", "z", "hdg")),
        )
        if not all(map(math.isfinite, Geography(reference).origin)):
            raise ValueError("it puts the map's origin nowhere on Earth")
    except (ElementTree.ParseError, RuntimeError) as error:  # pyproj's are RuntimeErrors
        raise ValueError(str(error)) from None
    return reference


class Geography:
    """The conversion between `map` and GNSS fixes, by a map projection.

    `map` is a part of the projection's plane, with z up. A `Fix` in place of a projection means the plane
    that touches the Earth there.
    """

    def __init__(self, reference: Reference | Fix) -> None:
        if isinstance(reference, Fix):
            latitude, longitude, up_m = reference
            reference = Reference(f"+proj=tmerc +lat_0={latitude} +lon_0={longitude} +ellps=WGS84", up_m=up_m)
        self.reference = reference
        self._plane = Proj(reference.proj)
        self._shift = complex(reference.east_m, reference.north_m)
        self._turn = complex(math.cos(reference.heading_rad), math.sin(reference.heading_rad))
        self.origin = self.fix((0.0, 0.0, 0.0))

    def fix(self, position_in_map: Vector) -> Fix:
        x, y, z = position_in_map
        place = complex(x, y) * self._turn + self._shift
        longitude, latitude = self._plane(place.real, place.imag, inverse=True)
        return Fix(latitude, longitude, self.reference.up_m + z)

    def position_in_map(self, fix: Fix) -> Vector:
        place = (complex(*self._plane(fix.longitude_deg, fix.latitude_deg)) - self._shift) / self._turn
        return (place.real, place.imag, fix.altitude_m - self.reference.up_m)


class AirSimGeography:
    """The conversion between NED and AirSim's own fixes: an azimuthal equidistant plane on a sphere."""

    def __init__(self, centre: Fix) -> None:
        self._altitude_m = centre.altitude_m
        self._plane = Proj(
            proj="aeqd", lat_0=centre.latitude_deg, lon_0=centre.longitude_deg, R=AIRSIM_EARTH_RADIUS_M
        )

    def position_ned(self, fix: Fix) -> Vector:
        east, north = self._plane(fix.longitude_deg, fix.latitude_deg)
        return (north, east, self._altitude_m - fix.altitude_m)

    def fix(self, position_ned: Vector) -> Fix:
        longitude, latitude = self._plane(position_ned[1], position_ned[0], inverse=True)
        return Fix(latitude, longitude, self._altitude_m - position_ned[2])
