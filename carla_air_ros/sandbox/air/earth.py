"""AirSim's geography and atmosphere: a sphere with north along CARLA's +x."""

import math
from collections.abc import Sequence

Fix = tuple[float, float, float]
GRAVITY = 9.80665
_RADIUS_M = 6378137.0
_POLE = math.radians(80.31), math.radians(-72.62)  # of the magnetic dipole


def fix_at(origin: Fix, ned: Sequence[float]) -> Fix:
    """The latitude, longitude and altitude of a NED point, by an azimuthal equidistant projection."""
    latitude, arc = math.radians(origin[0]), math.hypot(ned[0], ned[1]) / _RADIUS_M
    bearing = math.atan2(ned[1], ned[0])
    sine = math.sin(latitude) * math.cos(arc) + math.cos(latitude) * math.sin(arc) * math.cos(bearing)
    across = math.cos(latitude) * math.cos(arc) - math.sin(latitude) * math.sin(arc) * math.cos(bearing)
    east = math.atan2(math.sin(bearing) * math.sin(arc), across)
    return math.degrees(math.asin(sine)), origin[1] + math.degrees(east), origin[2] - ned[2]


def air_at(altitude_m: float) -> tuple[float, float, float]:
    """Pressure in Pa, temperature in K and density of the standard atmosphere."""
    temperature = max(288.15 - 0.0065 * altitude_m, 1.0)
    pressure = 101325.0 * (temperature / 288.15) ** 5.25588
    return pressure, temperature, pressure / (287.053 * temperature)


def magnetic_field_gauss(fix: Fix) -> tuple[float, float, float]:
    """The north, east and down field of AirSim's dipole model.

    Like AirSim, this uses latitudes where the formulas need colatitudes.
    """
    polar, apart = math.radians(fix[0]), math.radians(fix[1]) - _POLE[1]
    both_sines = math.sin(polar) * math.sin(_POLE[0])
    along = math.cos(polar) * math.cos(_POLE[0]) + both_sines * math.cos(apart)
    across = math.sqrt(max(1 - along * along, 1e-12))
    aside = (math.sin(apart) if along > both_sines else math.cos(apart)) * math.cos(_POLE[0]) / across
    aside = min(max(aside, -1.0), 1.0)  # the sine of the declination
    at_equator = 0.312 * (_RADIUS_M / (_RADIUS_M + fix[2])) ** 3
    level = at_equator * across
    return level * math.sqrt(1 - aside * aside), level * aside, 2 * at_equator * along
