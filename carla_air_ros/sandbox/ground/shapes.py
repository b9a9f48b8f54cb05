"""How actors look: a few boxes each, as centre, half sizes and RGB, which fill their bounding box."""

import numpy as np

from ..pose import Array
from ..scene.mesh import Colour, Tag
from .blueprints import Model

RIDER_PARTS = 2  # the last of a bike's
_GLASS, _TYRE, _SKIN = (52, 70, 88), (30, 30, 32), (224, 178, 148)
_SHIRTS = ((204, 70, 60), (60, 120, 200), (240, 200, 80), (80, 160, 110), (150, 90, 170), (236, 236, 230))


def _box(
    x: tuple[float, float], half_y: float, z: tuple[float, float], colour: Colour, y: float = 0
) -> Array:
    return np.array([sum(x) / 2, y, sum(z) / 2, (x[1] - x[0]) / 2, half_y, (z[1] - z[0]) / 2, *colour])


def vehicle(model: Model, paint: Colour) -> Array:
    x, y, top, axle = model.length / 2, model.width / 2, model.height, model.wheelbase / 2
    if model.wheels == 2:
        return np.array(
            [
                _box((-axle, axle), 0.12, (0.45, 0.85), paint),
                _box((-x, 0.65 - x), 0.05, (0, 0.65), _TYRE),
                _box((x - 0.65, x), 0.05, (0, 0.65), _TYRE),
                _box((-0.3, 0.05), y, (0.85, top - 0.25), _GLASS),
                _box((-0.2, 0.02), 0.1, (top - 0.25, top), _SKIN),
            ]
        )
    is_car = model.tag == Tag.CAR and model.base_type != "van"
    waist = 0.6 * top if is_car else 0.45 * top
    parts = [_box((-x, x), y - 0.005, (0.22, waist), paint)]
    if is_car:
        parts.append(_box((-0.62 * x, 0.36 * x), 0.86 * y, (waist, top - 0.06), _GLASS))
        parts.append(_box((-0.63 * x, 0.34 * x), 0.87 * y, (top - 0.06, top), paint))
    else:
        parts.append(_box((-x, 0.45 * x), y - 0.005, (waist, top), paint))
        parts.append(_box((0.45 * x, 0.85 * x), 0.92 * y, (waist, 0.8 * top), _GLASS))
    for side in (-1, 1):
        parts += [
            _box((at - 0.35, at + 0.35), 0.12, (0, 0.68), _TYRE, side * (y - 0.12)) for at in (-axle, axle)
        ]
        for end, lamp in ((x, (255, 248, 214)), (-x, (130, 16, 20))):
            parts.append(
                _box((end - 0.002, end + 0.002), 0.2, (waist - 0.24, waist - 0.1), lamp, side * 0.7 * y)
            )
    return np.array(parts)


def walker(number: int) -> Array:
    """A walker's origin is at the middle of its height."""
    return np.array(
        [
            _box((-0.15, 0.15), 0.19, (-0.05, 0.62), _SHIRTS[number % len(_SHIRTS)]),
            _box((-0.11, 0.11), 0.16, (-0.93, -0.05), (50, 58, 84)),
            _box((-0.11, 0.11), 0.1, (0.62, 0.93), _SKIN),
        ]
    )


def prop(half: tuple[float, float, float]) -> Array:
    return np.array([_box((-half[0], half[0]), half[1], (0, 2 * half[2]), (226, 130, 50))])
