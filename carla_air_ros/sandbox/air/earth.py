"""AirSim's geography and atmosphere: a sphere with north along CARLA's +x."""

import math
from collections.abc import Sequence

Fix = tuple[float, float, float]
GRAVITY = 9.80665
_RADIUS_M = 6378137.0
_POLE = math.radians(80.31), math.radians(-72.62)  # of the magnetic dipole


def fix_at(origin: Fix, ned: Sequence[float]) -> Fix:
    """Azimuthal equidistant about `origin`."""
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
    """North, east and down, of a tilted dipole."""
    latitude, apart = math.radians(fix[0]), _POLE[1] - math.radians(fix[1])
    up, level = math.sin(_POLE[0]), math.cos(_POLE[0])
    north = up * math.cos(latitude) - level * math.sin(latitude) * math.cos(apart)
    down = up * math.sin(latitude) + level * math.cos(latitude) * math.cos(apart)
    return 0.312 * north, 0.312 * level * math.sin(apart), 0.624 * down
