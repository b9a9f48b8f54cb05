"""Holds AirSim's physics still, and advances it by one tick's time."""

import time
from concurrent.futures import Future

from carla_air_ros.aerial.server_threads import ServerThreads, Use
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig.settings import Settings
from carla_air_ros.rpc import Connection
from carla_air_ros.timing.time_map import Anchor

PHYSICS_STEP_NS = 3_000_000
MOST_TOP_UPS = 2
# Time that the physics lost is made up in later steps, by spans this long at most, unless it is too much.
LONGEST_SPAN_STEPS, MOST_OWED_NS = 3, 500_000_000
DOUBTFUL_TICKS = 2
_CLOSE_NS = 1.5 * PHYSICS_STEP_NS
_FASTEST_POLLED_CLOCK = 3  # above it, the physics would run too far during one call
_OVERDUE_S = 0.25
_POLL_S = 0.0005
_START_S = 0.02


def step_refusal(settings: Settings) -> str:
    """Why these drones cannot be stepped, or nothing."""
    for spec in settings.drones.values():
        if spec.has_external_autopilot:
            return (
                f"{spec.name}'s VehicleType is {spec.vehicle_type}, and AirSim cannot be stepped while an "
                "external autopilot flies a vehicle"
            )
    if settings.clock_type != "SteppableClock":
        return f"AirSim's ClockType is {settings.clock_type}, whose time goes on during a pause"
    return ""


class Stepper:
    """Steps AirSim's physics. `simPause` freezes CARLA too, so a tick needs a `simContinueForTime`.

    That call runs the physics for a span of wall time, waits for a frame, and then pauses the game again.
    It keeps a server thread until then. Steps that the machine misses during the span are lost.
    """

    def __init__(
        self, rpc: Connection, threads: ServerThreads, clock_speed: float, journal: RecoveryJournal
    ) -> None:
        self._rpc, self._threads, self._clock_speed, self._journal = rpc, threads, clock_speed, journal
        self._is_behind = False
        self.lost_ns = 0  # what will never be made up
        self._doubtful_ticks = DOUBTFUL_TICKS if journal.entries.get("paused") else 0
        self._continuing: list[Future] = []
        self._base: Anchor | None = None
        self.is_held = False

    def hold(self, held: bool) -> None:
        if held != self.is_held:
            self.finish()
            self.is_held, self._base = held, None
            self._journal.note(paused=True)
            self._rpc.call("simPause", held)
            self._journal.note(paused=held or self._doubtful_ticks > 0)

    def suspect_old_pause(self) -> None:
        self._doubtful_ticks = DOUBTFUL_TICKS

    def end_old_pause(self, ticks_passed: int) -> None:
        """One that a dead run or a lost connection left. Its last step may yet pause again, at a tick."""
        if self._doubtful_ticks > 0 and not self.is_held:
            self._rpc.call("simPause", False)
            self._doubtful_ticks -= ticks_passed
            self._journal.note(paused=self._doubtful_ticks > 0)
        elif ticks_passed:
            self._doubtful_ticks = 0

    def _look(self) -> tuple[bool, int]:
        is_paused = self._rpc.call("simIsPaused")  # first, so that the time is that of the pause
        return is_paused, self._air_ns()

    def _air_ns(self) -> int:
        return self._rpc.call("getMultirotorState", "")["timestamp"]

    def plan(self, last: Anchor | None, step_ns: int) -> tuple[int, int]:
        """AirSim's time now, and the time that it is to have at the coming tick."""
        self.hold(True)
        self.finish()
        air_ns = self._air_ns()
        base, is_first = self._base or last, self._base is None
        if last is None or base is None:
            return air_ns, air_ns + step_ns
        # Spans come out in whole physics steps. Aiming at the total keeps their errors from adding up.
        owed_ns = base.air_ns + last.stamp_ns - base.stamp_ns - air_ns
        if abs(owed_ns) > (2 * step_ns + 3 * PHYSICS_STEP_NS if is_first else max(MOST_OWED_NS, 2 * step_ns)):
            self.lost_ns += 0 if is_first else abs(owed_ns)  # at first, the clocks had parted before this
            base, owed_ns = Anchor(air_ns, last.stamp_ns), 0
        self._base = base
        return air_ns, air_ns + min(step_ns + owed_ns, LONGEST_SPAN_STEPS * step_ns)

    def advance(self, air_ns: int, aim_ns: int, renders_to_come: int) -> None:
        """Run the physics as planned, leaving threads for these calls. The game is left running."""
        if self._is_behind and self._clock_speed <= _FASTEST_POLLED_CLOCK and aim_ns - air_ns > _CLOSE_NS:
            air_ns = self._run_freely(air_ns, aim_ns - 2 * PHYSICS_STEP_NS)
        for span in range(1 + MOST_TOP_UPS):
            if span and (
                aim_ns - air_ns <= _CLOSE_NS or not self._threads.has_room(Use.STEP, renders_to_come)
            ):
                break
            air_ns = self._run_span(air_ns, aim_ns)
            if span == 0:
                self._is_behind = aim_ns - air_ns > _CLOSE_NS

    def _wall_s(self, span_ns: int) -> float:
        return max(span_ns, 1000) / 1e9 / self._clock_speed

    def _run_freely(self, air_ns: int, aim_ns: int) -> int:
        """Watching the clock takes no server thread and loses no step, but it can overshoot."""
        deadline = time.monotonic() + self._wall_s(aim_ns - air_ns) + _OVERDUE_S
        self._rpc.call("simPause", False)
        while air_ns < aim_ns and time.monotonic() < deadline:
            time.sleep(self._wall_s(aim_ns - air_ns))
            air_ns = self._air_ns()
        return air_ns

    def _continue(self, wall_s: float) -> None:
        if call := self._threads.send(Use.STEP, "simContinueForTime", wall_s):
            self._continuing.append(call)

    def _run_span(self, from_air_ns: int, aim_ns: int) -> int:
        self._continue(wall_s := self._wall_s(aim_ns - from_air_ns))
        ends_at = time.monotonic() + wall_s
        time.sleep(wall_s)
        is_retried = False
        while time.monotonic() < ends_at + self._rpc.timeout_s:
            is_paused, air_ns = self._look()
            # A pause at the same time may be the old one, or that after a span too short for a step.
            if is_paused and (air_ns > from_air_ns or time.monotonic() > ends_at + _START_S):
                return air_ns
            if not is_retried and air_ns > aim_ns and time.monotonic() > ends_at + _OVERDUE_S:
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
