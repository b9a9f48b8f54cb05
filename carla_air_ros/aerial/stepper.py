"""Holds AirSim's physics still, and advances it by one tick's time."""

import collections
import contextlib
import math
import time
from collections.abc import Callable

from carla_air_ros.aerial import replies
from carla_air_ros.aerial.connection import ATTEMPTS, AirSimConnection
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.reply_checker import ReplyError
from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.aerial.step_planner import PHYSICS_STEP_NS, StepPlanner
from carla_air_ros.rpc import PendingCall
from carla_air_ros.timing.time_map import Anchor

MAX_EXTRA_SPANS = 2  # in one step, after a span that fell short
OLD_PAUSE_TICKS = 2
_CLOSE_NS = 1.5 * PHYSICS_STEP_NS
_FASTEST_FREE_CLOCK = 3  # above it, unpaused physics would run too far during one call
_FRESH_S = 0.1  # after that, another client may have run the physics since the clock was read
_RECENT_STEPS, _OFTEN_SHORT_STEPS = 10, 3
_OVERDUE_S = 0.25
_POLL_S = 0.0005
_START_S = 0.02


class Stepper:
    """Steps AirSim's physics. `simPause` freezes CARLA too, so a tick needs a `simContinueForTime`.

    That call runs the physics for a span of wall time, waits for a frame, and then pauses the game again.
    It keeps a server thread until then. Steps that the machine misses during the span are lost.

    If that call fails, the physics runs freely until the tick has passed, so that the world does not hang.
    It does the same for parked drones, since the tick then need not wait at all.

    `note_paused` is told whether AirSim may be left paused if this process dies now.
    """

    def __init__(
        self,
        rpc: AirSimConnection,
        threads: ServerThreads,
        hold: HoldState,
        clock_speed: float,
        note_paused: Callable[[bool], None],
        warn: Callable[[str], None],
    ) -> None:
        self._rpc, self._threads, self._hold, self._clock_speed = rpc, threads, hold, clock_speed
        self._note_paused, self._warn = note_paused, warn
        self._planner = StepPlanner()
        self._fell_short = collections.deque([False], maxlen=_RECENT_STEPS)
        self._old_pause_ticks = 0
        self._continuing: list[PendingCall] = []
        self._failed_pause: bool | None = None  # the argument of a `simPause` that has to be repeated
        self._runs_until_tick = False
        self._pausing: PendingCall | None = None  # the `simPause` that ends such a run
        self._stopped_at = math.inf  # a later reading of AirSim's clock is still true
        self.can_run_freely = clock_speed <= _FASTEST_FREE_CLOCK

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
            self._pause(held)
        self._hold.request(held)
        if is_change:
            self._note()
        return is_change

    def _pause(self, paused: bool) -> None:
        self._failed_pause = paused if self._rpc.try_all([("simPause", paused)], ATTEMPTS) else None
        self._stopped_at = time.monotonic() if paused and self._failed_pause is None else math.inf

    def _note(self) -> None:
        self._note_paused(self._hold.is_held or self._old_pause_ticks > 0 or self._failed_pause is not None)

    def repeat_failed_pause(self) -> None:
        if self._failed_pause is not None:
            self._pause(self._failed_pause)
            self._note()

    def expect_old_pause(self) -> None:
        """Note that a dead run or a lost connection may have left AirSim paused."""
        self._old_pause_ticks = OLD_PAUSE_TICKS

    def end_old_pause(self, ticks_passed: int) -> None:
        """End such a pause. This is repeated, because the old run's last step may pause again at a tick."""
        if self._old_pause_ticks > 0 and not self._hold.is_held:
            self._pause(False)
            self._old_pause_ticks -= ticks_passed
            self._note()
        elif ticks_passed:
            self._old_pause_ticks = 0

    def _poll(self, target_ns: int) -> tuple[bool, int] | None:
        """Whether the physics is paused, and its time. None if a call has failed."""
        rpc = self._rpc
        calls = rpc.send("simIsPaused"), *rpc.send_all([("getMultirotorState", "")], replies.clock_only)
        is_paused, air_ns = map(rpc.result_or_none, calls)
        if is_paused is None or air_ns is None:
            return None
        # The server answers in any order, so a time that falls short may be from before the pause.
        return is_paused, rpc.now_air_ns() if is_paused and target_ns - air_ns > _CLOSE_NS else air_ns

    def plan(self, last: Anchor | None, step_ns: int) -> tuple[int, int]:
        """AirSim's time now, and the time that it should have at the coming tick. The physics is held."""
        self.finish()
        clock = self._rpc.checker.clock
        is_known = clock.was_read_since(max(self._stopped_at, time.monotonic() - _FRESH_S))
        air_ns = clock.latest_ns if is_known else self._rpc.now_air_ns()
        return air_ns, self._planner.target_air_ns(air_ns, last, step_ns)

    def advance(self, air_ns: int, target_ns: int, renders_to_come: int) -> None:
        """Run the physics as planned, leaving threads for these calls. The game is left running."""
        with self._hold.during_step():
            self._failed_pause = None  # the step ends with a pause
            if self._keeps_losing_steps and self.can_run_freely and target_ns - air_ns > _CLOSE_NS:
                air_ns = self._run_freely(air_ns, target_ns - 2 * PHYSICS_STEP_NS)
            air_ns = self._run_span(air_ns, target_ns)
            self._fell_short.append(target_ns - air_ns > _CLOSE_NS)
            for _ in range(MAX_EXTRA_SPANS):
                if target_ns - air_ns <= _CLOSE_NS or not self._threads.has_room(Use.STEP, renders_to_come):
                    break
                if self._has_failed:
                    break
                air_ns = self._run_span(air_ns, target_ns)
            if self._has_failed:
                self._run_freely(air_ns, target_ns)
                self._runs_until_tick = True
            else:
                self._stopped_at = time.monotonic()

    def run_during_tick(self) -> bool:
        """In place of a step, run the physics for as long as the tick takes. Returns whether it runs.

        Later steps do not make up for the difference. `simContinueForTime` would be slower, because AirSim
        ends even the shortest span only at its next physics step.
        """
        self.finish()
        self._pause(False)
        self._runs_until_tick = True
        self._planner.restart()
        return self._failed_pause is None

    @property
    def _keeps_losing_steps(self) -> bool:
        """A single short span means a stall, and the next stall would make a free run overshoot."""
        return self._fell_short[-1] and sum(self._fell_short) >= _OFTEN_SHORT_STEPS

    @property
    def _has_failed(self) -> bool:
        """Whether no call of this step is left that would let the game run until the tick."""
        return all(call.done() and call.exception() for call in self._continuing)

    def _wall_s(self, span_ns: int) -> float:
        return max(span_ns, 1000) / 1e9 / self._clock_speed

    def _run_freely(self, air_ns: int, target_ns: int) -> int:
        """Unpause and poll the clock. This takes no server thread and loses no step, but can overshoot."""
        deadline = time.monotonic() + self._wall_s(target_ns - air_ns) + _OVERDUE_S
        self._pause(False)
        with contextlib.suppress(ReplyError):
            while air_ns < target_ns and time.monotonic() < deadline:
                time.sleep(self._wall_s(target_ns - air_ns))
                air_ns = self._rpc.read_clock_ns()
        return air_ns

    def _continue(self, wall_s: float) -> None:
        if call := self._threads.send(Use.STEP, "simContinueForTime", wall_s):
            self._continuing.append(call)

    def _run_span(self, from_air_ns: int, target_ns: int) -> int:
        self._continue(wall_s := self._wall_s(target_ns - from_air_ns))
        ends_at = time.monotonic() + wall_s
        time.sleep(wall_s)
        is_retried, failed_polls = False, 0
        while time.monotonic() < ends_at + self._rpc.timeout_s:
            if (polled := self._poll(target_ns)) is None:
                if (failed_polls := failed_polls + 1) < ATTEMPTS:
                    continue
                return target_ns  # the span's wall time is over, at least
            is_paused, air_ns = polled
            if self._has_failed:
                return air_ns
            # A pause at the same time may be the old one, or that after a span too short for a step.
            if is_paused and (air_ns > from_air_ns or time.monotonic() > ends_at + _START_S):
                return air_ns
            if not is_retried and air_ns > target_ns and time.monotonic() > ends_at + _OVERDUE_S:
                is_retried = True  # AirSim can miss the end of a very short span
                self._continue(self._wall_s(PHYSICS_STEP_NS))
            time.sleep(min(_POLL_S, self._wall_s(PHYSICS_STEP_NS)))
        self._warn(
            f"AirSim's physics did not pause within {self._rpc.timeout_s:g} s after a step. If another "
            "client calls simPause, end that client."
        )
        return target_ns

    def on_tick(self) -> None:
        """Stop physics that has run until this tick. `finish` waits for AirSim's reply."""
        if self._runs_until_tick:
            self._runs_until_tick = False
            self._pausing = self._rpc.send("simPause", True)

    def finish(self, timeout_s: float | None = None) -> None:
        """Wait until the game has paused again, which it does after the tick.

        With `timeout_s`, the tick may not have come, and a `TimeoutError` says so.
        """
        continuing, self._continuing = self._continuing, []
        due_at = time.monotonic()
        for call in continuing:
            with contextlib.suppress(ReplyError):
                self._rpc.result(call, due_at) if timeout_s is None else self._rpc.wait(call, timeout_s)
        self.on_tick()
        pausing, self._pausing = self._pausing, None
        if pausing is not None:
            self._rpc.result_or_none(pausing)
            self._failed_pause = None
            if pausing.exception():
                self._pause(True)
