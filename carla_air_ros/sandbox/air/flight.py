"""AirSim's move calls. Each renews the controller's goal 50 times a second, and they share one lock."""

import math
import threading
from collections.abc import Callable, Generator
from typing import NamedTuple

from .airframe import ZERO, State, Triple, dot, plus
from .simple_flight import AnyGoal, Goal

PERIOD_NS = 20_000_000
_ACCURACY_M, _LOOKAHEAD_M = 0.5, 0.75
_STILL_M_S, _LANDING_M_S = 0.05, 0.2

StateGetter = Callable[[], State]
# Yields a goal for each period, and returns the call's result.
GoalGenerator = Generator[AnyGoal, None, bool]


class YawControl(NamedTuple):
    """How a move call controls the yaw: AirSim's `drivetrain` and `yaw_mode` together."""

    is_rate: bool = True
    radians: float = 0.0
    forward_only: bool = False  # the angle is then measured from the direction of travel

    def goal(self, values: Triple, holds_height: bool = False) -> Goal:
        yaw, is_rate = self.radians, self.is_rate
        if self.forward_only and not is_rate:
            is_rate = math.hypot(values[0], values[1]) <= _ACCURACY_M
            yaw = 0.0 if is_rate else yaw + math.atan2(values[1], values[0])
        return Goal(values, yaw, is_rate, (False, False, holds_height))


def _periods(get_state: StateGetter, seconds: float) -> Generator[State, None, None]:
    end_ns = get_state().stamp_ns + seconds * 1e9 if seconds > 1e-6 else get_state().stamp_ns + (seconds > 0)
    while (state := get_state()).stamp_ns < end_ns:
        yield state


def hold_goal(get_state: StateGetter, goal: AnyGoal, seconds: float) -> GoalGenerator:
    """Yield the same goal for a given time."""
    for _ in _periods(get_state, seconds):
        yield goal
    return True


def go_to(
    get_state: StateGetter, target: Triple, speed: float, timeout_s: float, yaw_control: YawControl
) -> GoalGenerator:
    """Fly straight to a target, and stop half a metre short of it, as AirSim does.

    The result is true only if the drone has passed the target, or started on it.
    """
    start = get_state().position
    length_m = math.dist(start, target)
    along, done_m = plus(ZERO, plus(target, start, -1.0), 1 / (length_m or 1.0)), 0.0
    for state in _periods(get_state, timeout_s):
        progress_m = dot(plus(state.position, start, -1.0), along) - done_m
        if done_m >= length_m:
            return True
        if done_m + _LOOKAHEAD_M > length_m and progress_m <= 0:
            return False
        done_m += max(progress_m, 0.0)
        offset = plus(plus(start, along, min(done_m + _LOOKAHEAD_M, length_m)), state.position, -1.0)
        distance_m = math.hypot(*offset)
        north, east, down = plus(ZERO, offset, speed / distance_m) if distance_m >= _ACCURACY_M else ZERO
        yield yaw_control.goal((north, east, down if abs(offset[2]) > _ACCURACY_M else 0.0))
    return False


def hover() -> GoalGenerator:
    yield Goal(ZERO)
    return True


def land(get_state: StateGetter, timeout_s: float) -> GoalGenerator:
    still = 0
    for state in _periods(get_state, timeout_s):
        still = still + 1 if state.velocity[2] <= _STILL_M_S else 0
        if still > 10:
            return True
        yield Goal((0.0, 0.0, _LANDING_M_S))
    return False


class MoveCall:
    """One move call that is running or waiting, and its result."""

    def __init__(self, goals: GoalGenerator) -> None:
        self.goals, self.answer, self.is_answered = goals, False, threading.Event()


class MoveQueue:
    """The move calls of one drone. One call runs, and the others wait for its lock.

    A new call cancels only the running call. So if two calls arrive before the running call has ended, one of
    them goes on waiting.
    """

    def __init__(self, set_goal: Callable[[AnyGoal], None]) -> None:
        self._set_goal = set_goal
        self._calls: list[MoveCall] = []  # the running one first
        self.is_cancelled = False
        self._due_ns = 0
        self._goal: AnyGoal | None = None

    def add(self, goals: GoalGenerator, stamp_ns: int) -> MoveCall:
        self._calls.append(move := MoveCall(goals))
        self.is_cancelled = len(self._calls) > 1
        if not self.is_cancelled:
            self._start(stamp_ns)
        return move

    def cancel(self, stamp_ns: int) -> None:
        self.is_cancelled = bool(self._calls)
        self.end_cancelled(stamp_ns)

    def end_cancelled(self, stamp_ns: int) -> None:
        """End the running call if it has been cancelled, and start the next one."""
        if self.is_cancelled:
            self._end(False, stamp_ns)

    def abort_all(self) -> None:
        while self._calls:
            self._calls.pop().is_answered.set()
        self.is_cancelled = False

    def step(self, stamp_ns: int) -> None:
        if self._calls and stamp_ns >= self._due_ns:
            self._due_ns = stamp_ns + PERIOD_NS
            try:
                self._goal = next(self._calls[0].goals)
                self._set_goal(self._goal)
            except StopIteration as end:
                if self._goal:  # AirSim sets the goal once more before it checks the time
                    self._set_goal(self._goal)
                self._end(end.value, stamp_ns)

    def _start(self, stamp_ns: int) -> None:
        self._due_ns, self._goal = stamp_ns, None
        self.step(stamp_ns)

    def _end(self, answer: bool, stamp_ns: int) -> None:
        move, self.is_cancelled = self._calls.pop(0), False
        move.answer = answer
        move.is_answered.set()
        self._start(stamp_ns)
