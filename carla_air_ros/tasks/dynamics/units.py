"""The units that vehicle models use."""

import math
from typing import NamedTuple

LENGTH, ANGLE, SPEED, RATE = "a length", "an angle", "a speed", "an angular velocity"
RATIO = "a ratio"


class Unit(NamedTuple):
    """A unit: what it measures, and its size in SI units."""

    quantity: str
    in_si: float


_DEGREE = math.pi / 180
_SIZES: dict[str, dict[str, float]] = {
    LENGTH: {"m": 1, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "in": 0.0254, "ft": 0.3048},
    ANGLE: {"rad": 1, "deg": _DEGREE, "rev": math.tau},
    SPEED: {"m/s": 1, "mm/s": 1e-3, "km/h": 1 / 3.6, "mph": 0.44704, "ft/s": 0.3048},
    RATE: {"rad/s": 1, "deg/s": _DEGREE, "rpm": math.tau / 60},
    "an acceleration": {"m/s2": 1, "m/s^2": 1, "m/s²": 1, "g": 9.80665},
    "a force": {"N": 1, "kN": 1e3},
    "a torque": {"N.m": 1, "N*m": 1, "N-m": 1, "Nm": 1},
    "a pressure": {"Pa": 1, "kPa": 1e3, "bar": 1e5, "MPa": 1e6},
    RATIO: {"1": 1, "%": 0.01},
}
UNITS = {name: Unit(quantity, size) for quantity, sizes in _SIZES.items() for name, size in sizes.items()}
