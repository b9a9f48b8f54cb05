"""Which commands wait for a node's thread: the latest setpoint for each target, and all events in order."""

import collections
import functools
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from carla_air_ros.ros.fields import BadInput
from carla_air_ros.rpc import RemoteError
from carla_air_ros.workers import WorkQueue

MAX_BYTES = 256 * 1024  # of one serialized message, unless its topic has a limit of its own
MAX_WAITING, MAX_WAITING_BYTES = 1000, 64 * 1024 * 1024  # for each topic
# An invalid setpoint must not cancel the valid one before it, so a few older ones are kept.
SETPOINTS_KEPT = 10

Callback = Callable[[Any], Iterator[None] | None]


@dataclass(eq=False)
class CommandTopic:
    """One command topic: its limits, and what the reader and the queue know of its traffic."""

    name: str
    decode: Callable[[bytes], Any]  # raises `BadInput`
    on_data: Callable[["CommandTopic", bytes], None]  # runs on the thread that takes the message
    warn: Callable[[str, str], None]
    depth: int
    max_bytes: int = MAX_BYTES
    max_waiting_bytes: int = MAX_WAITING_BYTES  # the message that reaches this limit is the last to be taken
    is_request: bool = False
    is_urgent: bool = False  # each message is read as soon as it arrives, however many come
    is_closed: bool = False
    # The reader's:
    last_round: int = -1
    gap_ends_at: float = 0.0
    # The queue's:
    cost_s: float = 0.0  # of the last callback
    waiting: int = 0
    waiting_bytes: int = 0

    def drop(self, cause: object, kind: str = "content") -> None:
        """Warn of a dropped message. A warning of one `kind` does not hide those of the other kinds."""
        self.warn(f"{self.name}: dropped a message: {cause}", f"{self.name} {kind}")

    def has_legal_size(self, data: bytes) -> bool:
        if len(data) > self.max_bytes:
            self.drop(f"its size is {len(data)} bytes, and the limit is {self.max_bytes} bytes", "size")
        return len(data) <= self.max_bytes

    def receive(self, data: bytes) -> None:
        try:
            self.on_data(self, data)
        except BadInput as error:
            self.drop(error, "arrival")


@dataclass
class _Setpoints:
    """The newest messages of one topic for one target. Each is a function that gives the decoded message."""

    topic: CommandTopic
    callback: Callback
    messages: collections.deque[Callable[[], Any]]
    size: int


class CommandQueue:
    """Puts commands into a work queue. Any thread may add a command.

    Setpoints that follow each other share one job, in which a newer one replaces an older one. An event or a
    request ends that job, so that no setpoint changes places with it.
    """

    def __init__(self, work_queue: WorkQueue) -> None:
        self.work_queue = work_queue
        self._lock = threading.Lock()
        self._open: dict[Hashable, _Setpoints] | None = None  # the setpoints of the job that can still grow

    def keep_order(self) -> None:
        """Make later setpoints wait for what is queued next."""
        with self._lock:
            self._open = None

    def add_setpoint(
        self, callback: Callback, target: Callable[[Any], Hashable] | None, topic: CommandTopic, data: bytes
    ) -> None:
        """Queue a setpoint. Without a `target`, it is decoded only if no newer one has replaced it."""
        message = functools.partial(topic.decode, data)
        key: Hashable = topic
        if target is not None:
            decoded = message()
            key, message = (topic, target(decoded)), functools.partial(lambda: decoded)
        with self._lock:
            if self._open is None:
                self._open = {}
                self.work_queue.post(self._run_setpoints, self._open)
            if (setpoints := self._open.pop(key, None)) is None:
                self._count_in(topic, len(data))
                setpoints = _Setpoints(topic, callback, collections.deque(maxlen=SETPOINTS_KEPT), len(data))
            setpoints.messages.append(message)
            self._open[key] = setpoints  # at the end, since another topic may have the same target

    def add_event(self, callback: Callback, topic: CommandTopic, data: bytes) -> None:
        with self._lock:
            self._count_in(topic, len(data))
            self._open = None
            self.work_queue.post(self._run_event, callback, topic, data)

    def _count_in(self, topic: CommandTopic, size: int) -> None:
        if topic.waiting >= MAX_WAITING or topic.waiting_bytes >= topic.max_waiting_bytes:
            raise BadInput(
                f"the topic's queue is full, with {topic.waiting} messages of {topic.waiting_bytes} bytes in "
                "total, because messages arrive faster than the bridge handles them. Publish less often"
            )
        topic.waiting += 1
        topic.waiting_bytes += size

    def _count_out(self, topic: CommandTopic, size: int) -> None:
        with self._lock:
            topic.waiting -= 1
            topic.waiting_bytes -= size

    def _run_setpoints(self, job: dict[Hashable, _Setpoints]) -> None:
        with self._lock:
            if self._open is job:
                self._open = None
        for setpoints in job.values():
            self._count_out(setpoints.topic, setpoints.size)
        failure = None
        for setpoints in job.values():
            try:
                self._apply_newest(setpoints)
            except RemoteError as error:  # one drone's failed call must not cost the others their commands
                failure = error
        if failure is not None:
            raise failure

    @staticmethod
    def _apply_newest(setpoints: _Setpoints) -> None:
        topic, started_at = setpoints.topic, time.monotonic()
        while setpoints.messages and not topic.is_closed:
            try:
                setpoints.callback(setpoints.messages.pop()())
                break
            except BadInput as error:
                topic.drop(error)
        topic.cost_s = time.monotonic() - started_at

    def _run_event(self, callback: Callback, topic: CommandTopic, data: bytes) -> None:
        rest = None
        try:
            if not topic.is_closed:
                rest = callback(topic.decode(data))
        except BadInput as error:
            topic.drop(error)
        finally:
            if isinstance(rest, Iterator):
                self.work_queue.add_long_job(self._continue_event(rest, topic, len(data)))
            else:
                self._count_out(topic, len(data))

    def _continue_event(self, rest: Iterator[None], topic: CommandTopic, size: int) -> Iterator[None]:
        try:
            yield from rest
        except BadInput as error:
            topic.drop(error)
        finally:
            self._count_out(topic, size)
