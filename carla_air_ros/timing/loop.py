"""The loop that ticks the world: paced or not, paused or stepped, with the drones free or in lockstep."""

import collections
import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from carla_air_ros.errors import ConfigError
from carla_air_ros.link.ends import GroundEnd
from carla_air_ros.parameters import GroundParameters
from carla_air_ros.workers import WorkQueue

IDLE_PERIOD_S = 0.05
COMMAND_WAIT_S = 1.0
# Ticks that fell behind by less are made up for, which keeps the two clocks together through a hiccup.
MAX_CATCH_UP_S = 0.25
AERIAL_WAIT_S = 1.0
AERIAL_RETRY_S = 5.0


class World(Protocol):
    """What the loop needs of the ground side."""

    def all_commanded(self) -> bool:
        """Whether every ego vehicle got a command since the last tick."""

    def before_tick(self, is_awaited: bool) -> None:
        """Apply what must act on the coming tick, whose samples may be waited for."""

    def tick(self) -> dict[str, Any] | None:
        """Tick, publish the state, and say what the aerial node must know of it. None if no tick came."""

    def listen(self, take: Callable[[Any], None]) -> None:
        """Have the snapshots of ticks that others make passed on, from any thread."""

    def take(self, snapshot: Any) -> dict[str, Any]:
        """As `tick`, for such a snapshot."""

    def set_running(self, is_running: bool) -> None:
        """Announce a pause, or its end."""

    def await_sensors(self) -> None:
        """Return when the last tick's samples are published."""

    def idle(self) -> None:
        """Keep watch while paused."""


class AerialTicks:
    """Passes ticks on. An aerial node that does not answer is not waited for, nor sent more, for a while."""

    def __init__(self, link: GroundEnd) -> None:
        self._link = link
        self._last: Future | None = None
        self._sent_at = 0.0

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def wants_preparing(self) -> bool:
        """Whether the last tick's answer asked to hear of the next one beforehand."""
        last = self._last
        return last is not None and last.done() and last.exception() is None and bool(last.result())

    def send(self, tick: dict[str, Any], stepped: bool) -> None:
        if stepped or not self.busy or time.monotonic() > self._sent_at + AERIAL_RETRY_S:
            self._last, self._sent_at = self._link.ask("tick", stepped=stepped, **tick), time.monotonic()

    def wait(self, timeout_s: float) -> None:
        if self._last is not None and not self._last.done():
            wait_for(self._link, self._last, self._sent_at + timeout_s - time.monotonic())


def wait_for(link: GroundEnd, answer: Future, timeout_s: float) -> None:
    """Wait for the aerial node's answer, unless that node goes away."""
    deadline = time.monotonic() + timeout_s
    while (
        not answer.done() and link.fleet_info.connected and (remaining_s := deadline - time.monotonic()) > 0
    ):
        concurrent.futures.wait([answer], min(remaining_s, 0.1))


class TickLoop:
    """All of its methods are for the thread that runs it, which others reach through the inbox."""

    def __init__(
        self, world: World, work_queue: WorkQueue, link: GroundEnd, parameters: GroundParameters
    ) -> None:
        self._world, self._work_queue, self._link, self._parameters = world, work_queue, link, parameters
        self._aerial = AerialTicks(link)
        self._steps: collections.deque[list] = collections.deque()  # ticks left, and the future to finish
        self._drones_held = False
        self._told_connection = 0
        factor = parameters.real_time_factor
        self._period_s = parameters.fixed_delta_seconds / factor if factor else 0.0
        self._due = time.monotonic()
        self._due_after_pause_s = 0.0
        self.paused = False

    def pause(self) -> None:
        """Returns when both worlds stand still, and the last tick's data is out."""
        if not self.paused:
            self._due_after_pause_s = self._due - time.monotonic()
        self.paused = True
        self._hold_drones(True)
        self.settle()
        self._world.set_running(False)
        self.end_steps("the simulation was paused before the last step")

    def settle(self) -> None:
        """Returns when the last tick's data is out."""
        self._world.await_sensors()
        self._aerial.wait(AERIAL_WAIT_S)

    def play(self) -> None:
        if self.paused:
            self._hold_drones(self._parameters.lockstep)
            # The drones need the rest of their tick's time, or each pause would add to the skew.
            self._due = time.monotonic() + self._due_after_pause_s
        self.paused = False
        self._world.set_running(True)
        self.end_steps("the simulation was set to play before the last step")

    def step(self, ticks: int) -> Future:
        """Tick a paused world. The future is done when the last tick's data is published."""
        done: Future = Future()
        self._steps.append([ticks, done])
        return done

    @property
    def is_stepping(self) -> bool:
        return bool(self._steps)

    def end_steps(self, reason: str) -> None:
        while self._steps:
            self._steps.popleft()[1].set_exception(RuntimeError(reason))

    def _ask(self, method: str, timeout_s: float, **arguments: Any) -> None:
        wait_for(self._link, self._link.ask(method, **arguments), timeout_s)

    def _hold_drones(self, held: bool) -> None:
        connection = self._link.connections * self._link.fleet_info.connected  # a new one must be told again
        if (held, connection) != (self._drones_held, self._told_connection):
            self._drones_held, self._told_connection = held, connection
            self._ask("hold", self._parameters.timeout, held=held)

    def run(self) -> None:
        try:
            while not self._work_queue.closed:
                if self._steps:
                    self._take_step()
                elif self.paused:
                    self._hold_drones(True)
                    self._work_queue.run_until(
                        time.monotonic() + IDLE_PERIOD_S, lambda: not self.paused or bool(self._steps)
                    )
                    self._world.idle()
                elif self._wait_until_due():
                    self._tick(self._parameters.lockstep)
                    self._due = max(self._due + self._period_s, time.monotonic() - MAX_CATCH_UP_S)
        finally:
            if self._drones_held:
                self._ask("hold", AERIAL_WAIT_S, held=False)

    def _wait_until_due(self) -> bool:
        """Obey commands until the next tick is due, and say whether it is still to be made."""
        self._work_queue.run_until(self._due, lambda: self.paused)
        if self._parameters.synchronous_mode_wait_for_vehicle_control_command:
            deadline = time.monotonic() + COMMAND_WAIT_S
            self._work_queue.run_until(deadline, lambda: self.paused or self._world.all_commanded())
        return not self.paused and not self._work_queue.closed

    def _take_step(self) -> None:
        step = self._steps[0]
        if reason := self._link.fleet_info.step_refusal:
            return self.end_steps(reason)
        if step[0] > 0:
            if not self._tick(stepped=True):
                return self.end_steps("CARLA made no tick; the diagnostics say why")
            self._due_after_pause_s = self._period_s
            step[0] -= 1
        if step[0] == 0:
            self._steps.popleft()[1].set_result(None)
        self._work_queue.run_until(0.0)

    def _tick(self, stepped: bool) -> bool:
        timeout_s = self._parameters.timeout
        if self._parameters.lockstep and (reason := self._link.fleet_info.step_refusal):
            raise ConfigError(f"{reason}. Use lockstep:=false.")
        # In real time, a sensor that falls behind loses samples instead.
        is_awaited = stepped or not self._period_s
        self._world.before_tick(is_awaited)
        if stepped:
            self._drones_held = True
            self._ask("prepare", timeout_s, step_s=self._parameters.fixed_delta_seconds)
        else:
            self._hold_drones(False)
            self._aerial.wait(AERIAL_WAIT_S)  # it reads poses that the next tick would change
            if self._aerial.wants_preparing:
                self._ask("prepare", AERIAL_WAIT_S, step_s=None)
        if (tick := self._world.tick()) is None:
            return False
        self._aerial.send(tick, stepped)
        if is_awaited:
            self._world.await_sensors()
        if stepped:
            self._aerial.wait(timeout_s)
        return True
