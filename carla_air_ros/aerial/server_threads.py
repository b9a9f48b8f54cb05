"""The budget of AirSim's server threads.

The server has one thread for each vehicle of its settings, and four more. A call keeps its thread while it
waits: a move for its duration, and a step, an image or a camera call for the next tick. With all threads
taken, even a getter waits, and the tick that would free them waits for that getter.
"""

import collections
import enum
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from carla_air_ros.rpc import Call, Connection
from carla_air_ros.workers import WorkQueue, then

SPARE_THREADS = 4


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

    def __init__(self, rpc: Connection, vehicles_in_settings: int) -> None:
        self._rpc, self._usable = rpc, vehicles_in_settings + SPARE_THREADS - 1
        self._calls: dict[Use, list[Future]] = {use: [] for use in Use}
        self._queued: collections.deque[tuple[Call, Future]] = collections.deque()

    def has_room(self, use: Use, renders_to_come: int = 1) -> bool:
        """Whether a call of this use may begin, if `renders_to_come` threads are left for rendering."""
        self._rpc.receive()
        for calls in self._calls.values():
            calls[:] = [call for call in calls if not call.done()]
        kept = {Use.MOVE: 1, Use.STEP: 1, Use.RENDER: max(renders_to_come, 1), use: 0}
        taken = sum(max(len(calls), kept[other]) for other, calls in self._calls.items())
        return taken < self._usable

    def reserve(self, use: Use) -> Future | None:
        """Reserve a thread for another connection's call, until the future is completed. None if full."""
        if not self.has_room(use):
            return None
        self._calls[use].append(reservation := Future[Any]())
        return reservation

    def send(self, use: Use, method: str, *arguments: Any) -> Future | None:
        """Make a call that waits, or give None if there is no thread for it."""
        if not self.has_room(use):
            return None
        self._calls[use].append(call := self._rpc.send(method, *arguments))
        return call

    def submit(self, method: str, *arguments: Any, is_urgent: bool = False) -> Future:
        """Queue a call that the game thread serves. It is sent before a tick that has a thread for it."""
        answer: Future = Future()
        self._queued.insert(0 if is_urgent else len(self._queued), ((method, *arguments), answer))
        return answer

    @property
    def has_queued(self) -> bool:
        return bool(self._queued)

    def send_queued(self, most: int) -> bool:
        """Send up to `most` queued calls. Returns whether any was sent."""
        sent = 0
        while sent < most and self.has_room(Use.RENDER) and self._queued:
            call, answer = self._queued.popleft()
            self._calls[Use.RENDER].append(self._rpc.send(*call))
            then(self._calls[Use.RENDER][-1], lambda value: value, answer)
            sent += 1
        return sent > 0

    def close(self) -> None:
        while self._queued:
            (method, *_), answer = self._queued.popleft()
            answer.set_exception(ConnectionError(f"{method}: the connection was closed"))
