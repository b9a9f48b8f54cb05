"""Holds AirSim's physics still, and advances it by one tick's time."""

import time
from concurrent.futures import Future

from carla_air_ros.ledger import Ledger
from carla_air_ros.rpc import Connection
from carla_air_ros.timing.time_map import Anchor

PHYSICS_STEP_NS = 3_000_000
MOST_TOP_UPS = 2
DOUBTFUL_TICKS = 2
_POLL_S = 0.0005
_START_S = 0.02


class Stepper:
    """`simPause` freezes CARLA too, so a tick can only happen inside a `simContinueForTime`.

    That call runs the physics for a span of wall time, waits for a frame, and then pauses the game again.
    """

    def __init__(self, rpc: Connection, clock_speed: float, ledger: Ledger) -> None:
        self._rpc, self._clock_speed, self._ledger = rpc, clock_speed, ledger
        self._doubtful_ticks = DOUBTFUL_TICKS if ledger.entries.get("paused") else 0
        self._continuing: list[Future] = []
        self._base: Anchor | None = None
        self.is_held = False

    def hold(self, held: bool) -> None:
        if held != self.is_held:
            self.finish()
            self.is_held, self._base = held, None
            self._ledger.note(paused=True)
            self._rpc.call("simPause", held)
            self._ledger.note(paused=held or self._doubtful_ticks > 0)

    def suspect_old_pause(self) -> None:
        self._doubtful_ticks = DOUBTFUL_TICKS

    def end_old_pause(self, ticks_passed: int) -> None:
        """One that a dead run or a lost connection left. Its last step may yet pause again, at a tick."""
        if self._doubtful_ticks > 0 and not self.is_held:
            self._rpc.call("simPause", False)
            self._doubtful_ticks -= ticks_passed
            self._ledger.note(paused=self._doubtful_ticks > 0)
        elif ticks_passed:
            self._doubtful_ticks = 0

    def _look(self) -> tuple[bool, int]:
        is_paused = self._rpc.call("simIsPaused")  # first, so that the time is that of the pause
        return is_paused, self._air_ns()

    def _air_ns(self) -> int:
        return self._rpc.call("getMultirotorState", "")["timestamp"]

    def advance(self, last: Anchor | None, step_ns: int) -> None:
        """Run the physics up to the coming tick's time. The game is left running, for that tick."""
        self.hold(True)
        self.finish()
        air_ns = self._air_ns()
        # Spans come out in whole physics steps. Aiming at the total keeps their errors from adding up.
        self._base = self._base or last
        aim_ns = air_ns + step_ns
        if last and self._base:
            aim_ns = self._base.air_ns + last.stamp_ns + step_ns - self._base.stamp_ns
        if not air_ns - step_ns - 3 * PHYSICS_STEP_NS < aim_ns < air_ns + 2 * step_ns + 3 * PHYSICS_STEP_NS:
            aim_ns, self._base = air_ns + step_ns, None  # the clocks had parted before this
        for _ in range(1 + MOST_TOP_UPS):
            air_ns = self._run(air_ns, max(aim_ns - air_ns, 1000) / 1e9 / self._clock_speed)
            if aim_ns - air_ns <= 1.5 * PHYSICS_STEP_NS:
                break

    def _run(self, from_air_ns: int, wall_s: float) -> int:
        self._continuing.append(self._rpc.send("simContinueForTime", wall_s))
        ends_at = time.monotonic() + wall_s
        time.sleep(wall_s)
        while time.monotonic() < ends_at + self._rpc.timeout_s:
            is_paused, air_ns = self._look()
            # A pause at the same time may be the old one, or that after a span too short for a step.
            if is_paused and (air_ns > from_air_ns or time.monotonic() > ends_at + _START_S):
                return air_ns
            time.sleep(_POLL_S)
        self._rpc.call("simPause", False)
        raise TimeoutError("its physics did not stop after a step; does another client unpause it?")

    def finish(self, timeout_s: float | None = None) -> None:
        """Wait until the game has paused again, which it does after the tick."""
        continuing, self._continuing = self._continuing, []
        for call in continuing:
            self._rpc.wait(call, timeout_s)
