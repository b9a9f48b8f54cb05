"""The loop that ticks the world: paced or not, paused or stepped, with the drones free or in lockstep."""

import collections
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from carla_air_ros.errors import ConfigError
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.link.protocol import GroundTick, Hold, Prepare, PublishTick, Request, TickMode, TickReply
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.timing.waits import Wait, WaitTimes
from carla_air_ros.workers import WorkQueue

IDLE_PERIOD_S = 0.05
COMMAND_WAIT_S = 1.0
# Ticks that fell behind by less are made up for, which keeps the two clocks together through a hiccup.
MAX_CATCH_UP_S = 0.25
AERIAL_WAIT_S = 1.0
AERIAL_RETRY_S = 5.0


class GroundSide(Protocol):
    """What a loop needs from the ground node."""

    def all_commanded(self) -> bool:
        """Whether every ego vehicle got a command since the last tick."""

    def before_tick(self, is_awaited: bool) -> None:
        """Apply what must act on the coming tick. `is_awaited` says that its samples will be waited for."""

    def tick(self) -> GroundTick | None:
        """Make a tick and publish its state. Return None if CARLA made no tick."""

    def listen(self, on_snapshot: Callable[[Any], None]) -> None:
        """Call `on_snapshot`, from any thread, with the snapshot of each tick that someone else makes."""

    def publish(self, snapshot: Any) -> GroundTick:
        """Publish the state of a snapshot that `listen` has passed on."""

    def set_running(self, is_running: bool) -> None:
        """Announce a pause, or its end."""

    def await_sensors(self) -> None:
        """Return when the last tick's samples are published."""

    def idle(self) -> None:
        """Look for new subscribers and a lost server while no ticks are made."""


class AerialTicks:
    """Sends ticks to the aerial node. While that node does not reply, it is not waited for or sent more."""

    def __init__(self, link: GroundEnd) -> None:
        self._link = link
        self._last: Future[TickReply] | None = None
        self._sent_at = 0.0

    @property
    def needs_prepare(self) -> bool:
        last = self._last
        return last is not None and last.done() and last.exception() is None and last.result().needs_prepare

    def send(self, tick: GroundTick, mode: TickMode) -> None:
        is_busy = self._last is not None and not self._last.done()
        if mode is TickMode.STEPPED or not is_busy or time.monotonic() > self._sent_at + AERIAL_RETRY_S:
            self._last, self._sent_at = self._link.send(PublishTick(tick, mode)), time.monotonic()

    def wait(self, timeout_s: float) -> None:
        """Wait for the last tick's reply, until `timeout_s` after the tick was sent."""
        if self._last is not None:
            self._link.wait(self._last, self._sent_at + timeout_s - time.monotonic())


@dataclass
class _Steps:
    """A request to step a paused world."""

    ticks_left: int
    on_tick: Callable[[int], None]
    done: Future = field(default_factory=Future)


class TickLoop:
    """The loop that makes CARLA's ticks. Other threads reach it only through the work queue."""

    def __init__(
        self,
        ground: GroundSide,
        work_queue: WorkQueue,
        link: GroundEnd,
        parameters: GroundParameters,
        waits: WaitTimes | None = None,
    ) -> None:
        self._waits = waits or WaitTimes()
        self._ground, self._work_queue, self._link, self._parameters = ground, work_queue, link, parameters
        self._aerial = AerialTicks(link)
        self._steps: collections.deque[_Steps] = collections.deque()
        self._told_connection = 0
        self._period_s = self._wanted_period_s
        self._due = time.monotonic()
        self._due_after_pause_s = 0.0
        self.paused = False

    @property
    def _wanted_period_s(self) -> float:
        factor = self._parameters.real_time_factor
        return self._parameters.fixed_delta_seconds / factor if factor else 0.0

    def pause(self) -> None:
        """Return when both simulators stand still, and the last tick's data is published."""
        was_paused, self.paused = self.paused, True
        if not was_paused:
            self._due_after_pause_s = self._due - time.monotonic()
        self._tell_hold(only_if_new=was_paused)
        self.settle()
        self._ground.set_running(False)
        self.end_steps("the simulation was paused before the last step")

    def settle(self) -> None:
        """Return when the last tick's data is published."""
        self._ground.await_sensors()
        self._aerial.wait(AERIAL_WAIT_S)

    def play(self) -> None:
        if self.paused:
            self.paused = False
            self._tell_hold(only_if_new=self._parameters.lockstep)
            # The drones need the rest of their tick's time, or each pause would add to the skew.
            self._due = time.monotonic() + self._due_after_pause_s
        self._ground.set_running(True)
        self.end_steps("the simulation was set to play before the last step")

    def step(self, ticks: int, on_tick: Callable[[int], None] = lambda ticks_left: None) -> Future:
        """Tick a paused world. The future is done when the last tick's data is published."""
        self._steps.append(_Steps(ticks, on_tick))
        return self._steps[-1].done

    def cancel_steps(self, done: Future) -> None:
        """Drop what is left of the request that `step` has given this future for."""
        if not done.done():
            self._steps = collections.deque(steps for steps in self._steps if steps.done is not done)
            done.set_exception(RuntimeError("the goal was canceled"))

    @property
    def is_stepping(self) -> bool:
        return bool(self._steps)

    @property
    def waiting_steps(self) -> int:
        return len(self._steps)

    def end_steps(self, reason: str) -> None:
        while self._steps:
            self._steps.popleft().done.set_exception(RuntimeError(reason))

    def _call(self, request: Request, timeout_s: float) -> None:
        self._link.wait(self._link.send(request), timeout_s)

    @property
    def _holds_drones(self) -> bool:
        return self.paused or self._parameters.lockstep

    def _tell_hold(self, only_if_new: bool) -> None:
        """Tell the aerial node whether to hold the drones. A new connection to AirSim does not know yet."""
        connection = self._link.connections if self._link.fleet_info.connected else 0
        if not only_if_new or connection != self._told_connection:
            self._told_connection = connection
            self._call(Hold(self._holds_drones), self._parameters.timeout)

    def run(self) -> None:
        try:
            while not self._work_queue.closed:
                if self._steps:
                    self._take_step()
                elif self.paused:
                    self._tell_hold(only_if_new=True)
                    self._work_queue.run_until(
                        time.monotonic() + IDLE_PERIOD_S, lambda: not self.paused or bool(self._steps)
                    )
                    if not self._steps:  # a tick does the same
                        self._ground.idle()
                elif self._wait_until_due():
                    self._tick(self._parameters.lockstep)
                    self._due = max(self._due + self._period_s, time.monotonic() - MAX_CATCH_UP_S)
        finally:
            if self._holds_drones and not self._link.is_displaced:
                self._call(Hold(False), AERIAL_WAIT_S)

    def _wait_until_due(self) -> bool:
        """Handle commands until the next tick is due, and say whether it is still to be made."""
        self._work_queue.run_until(self._due, lambda: self.paused or self._wanted_period_s != self._period_s)
        if (period_s := self._wanted_period_s) != self._period_s and not self.paused:
            self._due = max(self._due + period_s - self._period_s, time.monotonic())
            self._period_s = period_s
            return False
        if self._parameters.synchronous_mode_wait_for_vehicle_control_command:
            deadline = time.monotonic() + COMMAND_WAIT_S
            with self._waits.measure(Wait.COMMANDS):
                self._work_queue.run_until(deadline, lambda: self.paused or self._ground.all_commanded())
        return not self.paused and not self._work_queue.closed

    def _take_step(self) -> None:
        step = self._steps[0]
        if reason := self._link.fleet_info.step_refusal:
            return self.end_steps(reason)
        if step.ticks_left > 0:
            self._work_queue.finish_long_jobs()  # markers that were sent before the step
            if fault := self._tick(stepped=True):
                return self.end_steps(fault)
            self._due_after_pause_s = self._period_s
            step.ticks_left -= 1
            step.on_tick(step.ticks_left)
        if step.ticks_left == 0:
            self._steps.popleft().done.set_result(None)
        self._work_queue.run_until(0.0)

    def _step_drones(self) -> str:
        """Advance the drones by one step. Say why that failed, unless there is no AirSim to step."""
        timeout_s = self._parameters.timeout
        reply = self._link.send(Prepare(self._parameters.fixed_delta_seconds))
        self._link.wait(reply, timeout_s)
        if not self._link.fleet_info.connected:
            return ""
        if not reply.done():
            return f"the aerial node did not step the drones within {timeout_s:g} s"
        return f"the drones were not stepped: {error}" if (error := reply.exception()) else ""

    def _tick(self, stepped: bool) -> str:
        """Make one tick. Say what went wrong, if anything."""
        timeout_s, fault = self._parameters.timeout, ""
        if self._parameters.lockstep and (reason := self._link.fleet_info.step_refusal):
            raise ConfigError(f"{reason}. Use lockstep:=false.")
        # In real time, a sensor that falls behind loses samples instead.
        is_awaited = stepped or not self._period_s
        self._ground.before_tick(is_awaited)
        if stepped:
            fault = self._step_drones() if self._link.fleet_info.connected else ""
        else:
            with self._waits.measure(Wait.AERIAL_NODE):
                self._tell_hold(only_if_new=True)
                self._aerial.wait(AERIAL_WAIT_S)  # it reads poses that the next tick would change
                if self._aerial.needs_prepare:
                    self._call(Prepare(None), AERIAL_WAIT_S)
        if (tick := self._ground.tick()) is None:
            return f"CARLA answers, but made no tick within {timeout_s:g} s; see /diagnostics"
        self._aerial.send(tick, TickMode.STEPPED if stepped else TickMode.FREE)
        if is_awaited:
            self._ground.await_sensors()
        if stepped:
            self._aerial.wait(timeout_s)
        return fault
