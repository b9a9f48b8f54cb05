"""The budget of AirSim's server threads.

The server has one thread for each vehicle of its settings, and four more. A call keeps its thread while it
waits: a move for its duration, and a step, an image or a camera call for the next tick. With all threads
taken, even a getter waits, and the tick that would free them waits for that getter.
"""

import collections
import enum
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import Any

from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.rpc import Call, PendingCall
from carla_air_ros.workers import WorkQueue, then

SPARE_THREADS = 4
_LEAST_TICKS_UNTIL_GIVEN_UP = 5


def then_on(work_queue: WorkQueue, call: Future, use: Callable[[Any], Any]) -> Future:
    """A future of `use(result of call)`, which runs as a job of its own rather than inside another call."""
    done: Future = Future()
    call.add_done_callback(lambda _: then(work_queue.submit(lambda: use(call.result())), lambda v: v, done))
    return done


class Use(enum.Enum):
    """What a waiting call is for."""

    MOVE = enum.auto()
    STEP = enum.auto()
    RENDER = enum.auto()  # images, and all else that the game thread serves


class ServerThreads:
    """The budget of AirSim's server threads, through which every waiting call goes.

    One thread is always left free, so getters are always served. Each use can always have one thread, so
    none starves. Only the aerial thread may use this object.
    """

    def __init__(self, rpc: AirSimConnection, vehicles_in_settings: int) -> None:
        self._rpc, self._usable = rpc, vehicles_in_settings + SPARE_THREADS - 1
        self._calls: dict[Use, list[PendingCall]] = {use: [] for use in Use}
        self._queued: collections.deque[tuple[Call, Future, bool]] = collections.deque()
        self._waited_s: dict[PendingCall, float] = {}  # of the calls that need a tick, while ticks came
        self._urgent: dict[PendingCall, bool] = {}  # for each, whether it has had its tick
        self._ticked_at = time.monotonic()

    def has_room(self, use: Use, renders_to_come: int = 1) -> bool:
        """Whether a call of this use may begin, if `renders_to_come` threads are left for rendering."""
        return self._room(use, renders_to_come) > 0

    def _room(self, use: Use, renders_to_come: int = 1) -> int:
        self._rpc.receive()
        for calls in self._calls.values():
            calls[:] = [call for call in calls if not call.done()]
        kept = {Use.MOVE: 1, Use.STEP: 1, Use.RENDER: max(renders_to_come, 1), use: 0}
        taken = sum(max(len(calls), kept[other]) for other, calls in self._calls.items())
        return max(max(self._usable - self._rpc.checker.stuck_threads, len(Use)) - taken, 0)

    def reserve(self, use: Use, call: Call = ("simGetImages",)) -> PendingCall | None:
        """Reserve a thread for another connection's call, until the future is completed. None if full."""
        if not self.has_room(use):
            return None
        self._calls[use].append(reservation := PendingCall(call))
        return reservation

    def send(self, use: Use, method: str, *arguments: Any) -> PendingCall | None:
        """Make a call that waits, or give None if there is no thread for it."""
        return next(iter(self.send_all(use, [(method, *arguments)])), None)

    def send_all(self, use: Use, calls: Sequence[Call]) -> list[PendingCall]:
        """Make the first of these calls that wait, as many as there are threads for, in one write."""
        sent = self._rpc.send_all(calls[: self._room(use)])
        self._calls[use] += sent
        return sent

    def release(self, use: Use, calls: Collection[PendingCall]) -> None:
        """Count the threads of these calls as free, because the calls that take their place will end them."""
        self._calls[use] = [call for call in self._calls[use] if call not in calls]

    def submit(self, method: str, *arguments: Any, is_urgent: bool = False) -> Future:
        """Queue a call that the game thread serves. It is sent before a tick that has a thread for it.

        An urgent call goes first, and is due after that one tick, since its sender may step no further.
        """
        answer: Future = Future()
        self._queued.insert(0 if is_urgent else len(self._queued), ((method, *arguments), answer, is_urgent))
        return answer

    @property
    def has_queued(self) -> bool:
        return bool(self._queued)

    def send_queued(self, most: int) -> bool:
        """Send up to `most` queued calls. Returns whether any was sent."""
        sent = 0
        while sent < most and self.has_room(Use.RENDER) and self._queued:
            call, answer, is_urgent = self._queued.popleft()
            self._calls[Use.RENDER].append(pending := self._rpc.send(*call))
            if is_urgent:
                self._urgent[pending] = False
            then(pending, lambda value: value, answer)
            sent += 1
        return sent > 0

    def waited_s(self, call: PendingCall) -> float:
        """For how long a call that needs a tick has been unanswered. Pauses do not count."""
        return self._waited_s.get(call, 0.0)

    def on_tick(self, is_own_tick: bool) -> None:
        """Give up the calls that ticks have failed to answer for `timeout` seconds."""
        now, timeout_s = time.monotonic(), self._rpc.timeout_s
        passed_s = min(now - self._ticked_at, timeout_s / _LEAST_TICKS_UNTIL_GIVEN_UP)
        self._ticked_at = now
        waiting = [call for call in self._calls[Use.RENDER] if not call.done()]
        self._waited_s = {call: self._waited_s.get(call, -passed_s) + passed_s for call in waiting}
        if self._urgent:  # another client's tick may have begun before the call was sent
            self._urgent = {call: is_own_tick for call in self._urgent if not call.done()}
        for call, waited_s in self._waited_s.items():
            if waited_s >= timeout_s:
                self._rpc.give_up(call, waited_s)

    def idle(self) -> None:
        """Give up the urgent calls that are unanswered `timeout` seconds after the last tick."""
        if (waited_s := time.monotonic() - self._ticked_at) > self._rpc.timeout_s:
            for call, has_had_tick in self._urgent.items():
                if has_had_tick and not call.done():
                    self._rpc.give_up(call, waited_s)

    def close(self) -> None:
        while self._queued:
            (method, *_), answer, _ = self._queued.popleft()
            answer.set_exception(ConnectionError(f"{method}: the connection was closed"))
