"""Flight commands: each sets the drone's goal at every physics step, until it ends or another replaces it."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from ..pose import clamp

Triple = tuple[float, float, float]
_POSITION_GAIN = 0.9  # 1/s; with the lag of the velocity loop, more would overshoot
_BRAKING_M_S2 = 2.0


class State(NamedTuple):
    """A drone after one physics step, in its own NED frame. Angles are roll, pitch and yaw in radians."""

    stamp_ns: int
    position: Triple
    angles: Triple
    velocity: Triple = (0.0, 0.0, 0.0)
    acceleration: Triple = (0.0, 0.0, 0.0)
    body_rates: Triple = (0.0, 0.0, 0.0)
    body_acceleration: Triple = (0.0, 0.0, 0.0)  # angular
    landed: bool = False


class Heading(NamedTuple):
    is_rate: bool = True
    radians: float = 0.0
    forward_only: bool = False  # the angle is then measured from the direction of travel

    def rate(self, state: State, velocity: Triple) -> float:
        if self.is_rate:
            return self.radians
        target = self.radians
        if self.forward_only:
            if math.hypot(velocity[0], velocity[1]) < 0.05:
                return 0.0
            target += math.atan2(velocity[1], velocity[0])
        return clamp(2.5 * math.remainder(target - state.angles[2], math.tau), -2.0, 2.0)


def towards(state: State, target: Triple, speed: float) -> Triple:
    """The velocity that leads to a point and ends there."""
    x, y, z = (goal - now for goal, now in zip(target, state.position, strict=True))
    distance = math.sqrt(x * x + y * y + z * z)
    scale = min(speed, _POSITION_GAIN * distance, math.sqrt(2 * _BRAKING_M_S2 * distance)) / (distance or 1)
    return x * scale, y * scale, z * scale


class Task:
    """With `arrived` it succeeds when that holds and fails at its timeout. Without, it just runs its time."""

    def __init__(
        self,
        seconds: float,
        velocity: Callable[[State], Triple],
        heading: Heading,
        arrived: Callable[[State], bool] | None = None,
        then_hold: Triple | None = None,
    ) -> None:
        self.seconds, self.velocity, self.heading = seconds, velocity, heading
        self.arrived, self.then_hold = arrived, then_hold
        self._done, self._succeeded = threading.Event(), False

    def finish(self, succeeded: bool) -> None:
        self._succeeded = succeeded
        self._done.set()

    def wait(self) -> bool:
        self._done.wait()
        return self._succeeded


def go_to(target: Triple, speed: float, timeout_s: float, heading: Heading) -> Task:
    def arrived(state: State) -> bool:
        return math.dist(state.position, target) < 0.25

    return Task(timeout_s, lambda state: towards(state, target, speed), heading, arrived, target)


def land(timeout_s: float) -> Task:
    return Task(timeout_s, lambda _: (0.0, 0.0, 0.2), Heading(), lambda state: state.landed)
