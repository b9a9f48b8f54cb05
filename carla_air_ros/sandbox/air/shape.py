"""How a drone looks: boxes with the main measures of AirSim's quadrotor, in metres."""

import itertools

import numpy as np

# The bounds of the real mesh, from the feet to the top of the canopy.
BOX_CENTRE_M, BOX_HALF_M = (0.0, 0.0, -0.033), (0.49, 0.49, 0.147)
_SHELL, _FRAME, _ROTOR = (236, 236, 240), (50, 52, 56), (240, 110, 40)
_SIDES = (-1, 1)
_CORNERS = list(itertools.product(_SIDES, _SIDES))

PARTS = np.array(  # centre, half sizes and RGB
    [
        # The real nose is longer, but slopes away from the front camera. A box would fill its picture.
        (-0.11, 0, 0.005, 0.34, 0.06, 0.04, *_SHELL),
        (0, 0, 0.047, 0.12, 0.1, 0.067, *_SHELL),
        # The guards around the rotors. Those in front and behind leave a gap for the cameras.
        *((0, 0.47 * y, 0.005, 0.38, 0.02, 0.04, *_FRAME) for y in _SIDES),
        *((0.47 * x, 0.26 * y, 0.005, 0.02, 0.12, 0.04, *_FRAME) for x, y in _CORNERS),
        (0, 0, 0.005, 0.04, 0.45, 0.035, *_FRAME),
        *((0.25 * x, 0.25 * y, 0.01, 0.12, 0.12, 0.005, *_ROTOR) for x, y in _CORNERS),
        *((0.28 * x, 0.28 * y, -0.09, 0.015, 0.015, 0.09, *_FRAME) for x, y in _CORNERS),
    ]
)
