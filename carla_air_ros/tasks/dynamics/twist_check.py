"""Notices a wrong scale or sign in a signal map, since the model's twist then disagrees with its pose."""

import math
import sys
from collections.abc import Sequence

# A twist is of a tick's end, and the pose's change of its middle, so a brief or small gap means nothing.
LEAST_SHARE, LEAST_S = 0.2, 1.0
_PARTS = (("velocity", "m/s", slice(0, 3), 0.2), ("angular velocity", "rad/s", slice(3, 6), 0.02))


def _text(values: Sequence[float]) -> str:
    return f"({', '.join(f'{value:.2f}' for value in values)})"


class TwistCheck:
    """Compares a model's twist with the change of its pose. It warns once for each half of the twist."""

    def __init__(self) -> None:
        self._apart_s = {name: 0.0 for name, *_ in _PARTS}

    def compare(self, reported: Sequence[float], moved: Sequence[float], tick_s: float) -> None:
        for name, unit, part, noise in _PARTS:
            if self._apart_s[name] >= LEAST_S:
                continue
            said, seen = reported[part], moved[part]
            allowed = noise + LEAST_SHARE * max(math.hypot(*said), math.hypot(*seen))
            self._apart_s[name] = self._apart_s[name] + tick_s if math.dist(said, seen) > allowed else 0.0
            if self._apart_s[name] >= LEAST_S:
                print(
                    f"external_dynamics: the model's {name} is {_text(said)} {unit}, but its pose changes by "
                    f"{_text(seen)}. Check the outputs' signs and scales: a unit needs no scale.",
                    file=sys.stderr,
                    flush=True,
                )
