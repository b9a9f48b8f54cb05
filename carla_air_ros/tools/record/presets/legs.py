"""Cuts a route into legs, and words an instruction for each from a template."""

import itertools
import math
from typing import NamedTuple

from carla_air_ros import frames
from carla_air_ros.frames import Pose

SOURCE = "template"
# Less is straight on at a junction, and no bend on a road.
TURN_RAD, U_TURN_RAD = math.radians(35), math.radians(150)
STRAIGHT_RAD = math.radians(0.2)  # between two waypoints
ROUNDING_M = 5
_AT_JUNCTION = {
    "left": "turn left at the junction",
    "right": "turn right at the junction",
    "straight": "go straight across the junction",
    "u_turn": "turn back at the junction",
    "stop": "stop behind it",
}


class Leg(NamedTuple):
    """A stretch of road and the junction after it, by the indices of the route's waypoints."""

    first: int
    last: int
    length_m: float
    manoeuvre: str
    instruction: str


def _length_m(poses: list[Pose]) -> float:
    return sum(math.dist(a.position, b.position) for a, b in itertools.pairwise(poses))


def _turns_rad(poses: list[Pose]) -> list[float]:
    return [frames.yaw_of(frames.relative(a, b).orientation) for a, b in itertools.pairwise(poses)]


def _bends(road: list[Pose]) -> list[str]:
    """The side of each bend, in order. A bend lasts until the road turns the other way."""
    turns_rad = (turn_rad for turn_rad in _turns_rad(road) if abs(turn_rad) > STRAIGHT_RAD)
    runs = itertools.groupby(turns_rad, lambda turn_rad: "left" if turn_rad > 0 else "right")
    return [side for side, run in runs if abs(sum(run)) >= TURN_RAD]


def _manoeuvre(junction: list[Pose]) -> str:
    turn_rad = sum(_turns_rad(junction))
    if abs(turn_rad) < TURN_RAD:
        return "straight"
    return "u_turn" if abs(turn_rad) > U_TURN_RAD else "left" if turn_rad > 0 else "right"


def _instruction(road: list[Pose], manoeuvre: str) -> str:
    distance_m = ROUNDING_M * round(_length_m(road) / ROUNDING_M)
    if not distance_m:
        return f"Follow the car and {_AT_JUNCTION[manoeuvre]}."
    bend = " and".join(f" round the {side} bend" for side in _bends(road))
    return f"Follow the car{bend} for {distance_m} m, then {_AT_JUNCTION[manoeuvre]}."


def legs_of(route: list[Pose], in_junction: list[bool]) -> list[Leg]:
    """The legs of a route, which must end outside a junction."""
    exits = [i for i in range(1, len(route)) if in_junction[i - 1] and not in_junction[i]]
    legs = []
    for first, end in itertools.pairwise([0, *exits, len(route)]):
        entry = next((i for i in range(first, end) if in_junction[i]), end)
        manoeuvre = _manoeuvre(route[max(entry - 1, 0) : end + 1]) if entry < end else "stop"
        instruction = _instruction(route[first : entry + 1], manoeuvre)
        legs.append(Leg(first, end - 1, _length_m(route[first : end + 1]), manoeuvre, instruction))
    return legs
