"""The flight of every drone in the fleet's benchmark, whether the bridge or the bare client commands it."""

import math


def velocity_at(seconds):
    """The forward speed, the climb and the turn rate of a helix. No two commands in a row are equal."""
    return 2.0 + 0.3 * math.sin(seconds), 1.0, 0.8
