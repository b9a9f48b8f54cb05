"""Holds AirSim's physics still, and advances it by one tick's time."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.aerial.step_planner import PHYSICS_STEP_NS, StepPlanner
from carla_air_ros.rpc import Connection
from carla_air_ros.timing.time_map import Anchor

MAX_EXTRA_SPANS = 2  # in one step, after a span that fell short
OLD_PAUSE_TICKS = 2
_CLOSE_NS = 1.5 * PHYSICS_STEP_NS
_FASTEST_POLLED_CLOCK = 3  # above it, the physics would run too far during one call
_OVERDUE_S = 0.25
_POLL_S = 0.0005
_START_S = 0.02


class Stepper:
    """Steps AirSim's physics. `simPause` freezes CARLA too, so a tick needs a `simContinueForTime`.

    That call runs the physics for a span of wall time, waits for a frame, and then pauses the game again.
    It keeps a server thread until then. Steps that the machine misses during the span are lost.

    `note_paused` is told whether AirSim may be left paused if this process dies now.
    """

    def __init__(
        self,
        rpc: Connection,
        threads: ServerThreads,
        hold: HoldState,
        clock_speed: float,
        note_paused: Callable[[bool], None],
    ) -> None:
        self._rpc, self._threads, self._hold, self._clock_speed = rpc, threads, hold, clock_speed
        self._note_paused = note_paused
        self._planner = StepPlanner()
        self._is_behind = False
        self._old_pause_ticks = 0
        self._continuing: list[Future] = []

    @property
    def lost_ns(self) -> int:
        return self._planner.lost_ns

    def hold(self, held: bool) -> bool:
        """Pause or resume the physics, unless it cannot be held. Returns whether the physics changed."""
        is_change = held != self._hold.is_held and not self._hold.refusal
        if is_change:
            self.finish()
            self._planner.restart()
            self._note_paused(True)
            self._rpc.call("simPause", held)
            self._note_paused(held or self._old_pause_ticks > 0)
        self._hold.request(held)
        return is_change

    def expect_old_pause(self) -> None:
        """Note that a dead run or a lost connection may have left AirSim paused."""
        self._old_pause_ticks = OLD_PAUSE_TICKS

    def end_old_pause(self, ticks_passed: int) -> None:
        """End such a pause. This is repeated, because the old run's last step may pause again at a tick."""
        if self._old_pause_ticks > 0 and not self._hold.is_held:
            self._rpc.call("simPause", False)
            self._old_pause_ticks -= ticks_passed
            self._note_paused(self._old_pause_ticks > 0)
        elif ticks_passed:
            self._old_pause_ticks = 0

    def _poll(self) -> tuple[bool, int]:
        is_paused = self._rpc.call("simIsPaused")  # first, so that the time is that of the pause
        return is_paused, self._air_ns()

    def _air_ns(self) -> int:
        return self._rpc.call("getMultirotorState", "")["timestamp"]

    def plan(self, last: Anchor | None, step_ns: int) -> tuple[int, int]:
        """AirSim's time now, and the time that it should have at the coming tick. The physics is held."""
        self.finish()
        air_ns = self._air_ns()
        return air_ns, self._planner.target_air_ns(air_ns, last, step_ns)

    def advance(self, air_ns: int, target_ns: int, renders_to_come: int) -> None:
        """Run the physics as planned, leaving threads for these calls. The game is left running."""
        can_poll = self._clock_speed <= _FASTEST_POLLED_CLOCK
        with self._hold.during_step():
            if self._is_behind and can_poll and target_ns - air_ns > _CLOSE_NS:
                air_ns = self._run_freely(air_ns, target_ns - 2 * PHYSICS_STEP_NS)
            air_ns = self._run_span(air_ns, target_ns)
            self._is_behind = target_ns - air_ns > _CLOSE_NS
            for _ in range(MAX_EXTRA_SPANS):
                if target_ns - air_ns <= _CLOSE_NS or not self._threads.has_room(Use.STEP, renders_to_come):
                    break
                air_ns = self._run_span(air_ns, target_ns)

    def _wall_s(self, span_ns: int) -> float:
        return max(span_ns, 1000) / 1e9 / self._clock_speed

    def _run_freely(self, air_ns: int, target_ns: int) -> int:
        """Unpause and poll the clock. This takes no server thread and loses no step, but can overshoot."""
        deadline = time.monotonic() + self._wall_s(target_ns - air_ns) + _OVERDUE_S
        self._rpc.call("simPause", False)
        while air_ns < target_ns and time.monotonic() < deadline:
            time.sleep(self._wall_s(target_ns - air_ns))
            air_ns = self._air_ns()
        return air_ns

    def _continue(self, wall_s: float) -> None:
        if call := self._threads.send(Use.STEP, "simContinueForTime", wall_s):
            self._continuing.append(call)

    def _run_span(self, from_air_ns: int, target_ns: int) -> int:
        self._continue(wall_s := self._wall_s(target_ns - from_air_ns))
        ends_at = time.monotonic() + wall_s
        time.sleep(wall_s)
        is_retried = False
        while time.monotonic() < ends_at + self._rpc.timeout_s:
            is_paused, air_ns = self._poll()
            # A pause at the same time may be the old one, or that after a span too short for a step.
            if is_paused and (air_ns > from_air_ns or time.monotonic() > ends_at + _START_S):
                return air_ns
            if not is_retried and air_ns > target_ns and time.monotonic() > ends_at + _OVERDUE_S:
                is_retried = True  # AirSim can miss the end of a very short span
                self._continue(self._wall_s(PHYSICS_STEP_NS))
            time.sleep(_POLL_S)
        self._rpc.call("simPause", False)
        raise TimeoutError("its physics did not stop after a step; does another client unpause it?")

    def finish(self, timeout_s: float | None = None) -> None:
        """Wait until the game has paused again, which it does after the tick."""
        continuing, self._continuing = self._continuing, []
        for call in continuing:
            self._rpc.wait(call, timeout_s)
