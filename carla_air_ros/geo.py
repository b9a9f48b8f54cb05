"""The one geography of `map`, and the way back from AirSim's own."""

from typing import NamedTuple

from pyproj import Proj

from carla_air_ros.frames import Vector

AIRSIM_EARTH_RADIUS_M = 6378137.0
METRES_PER_DEGREE = 111_320.0


class Fix(NamedTuple):
    """A place on the WGS 84 ellipsoid."""

    latitude_deg: float
    longitude_deg: float
    altitude_m: float


class Geography:
    """`map` as a transverse Mercator plane about its origin: x east, y north, z up."""

    def __init__(self, origin: Fix) -> None:
        self.origin = origin
        self._plane = Proj(proj="tmerc", lat_0=origin.latitude_deg, lon_0=origin.longitude_deg, ellps="WGS84")

    def fix(self, position_in_map: Vector) -> Fix:
        longitude, latitude = self._plane(position_in_map[0], position_in_map[1], inverse=True)
        return Fix(latitude, longitude, self.origin.altitude_m + position_in_map[2])

    def position_in_map(self, fix: Fix) -> Vector:
        x, y = self._plane(fix.longitude_deg, fix.latitude_deg)
        return (x, y, fix.altitude_m - self.origin.altitude_m)


class AirSimGeography:
    """AirSim's fixes: an azimuthal equidistant plane on a sphere, about one point."""

    def __init__(self, centre: Fix) -> None:
        self._altitude_m = centre.altitude_m
        self._plane = Proj(
            proj="aeqd", lat_0=centre.latitude_deg, lon_0=centre.longitude_deg, R=AIRSIM_EARTH_RADIUS_M
        )

    def position_ned(self, fix: Fix) -> Vector:
        east, north = self._plane(fix.longitude_deg, fix.latitude_deg)
        return (north, east, self._altitude_m - fix.altitude_m)
