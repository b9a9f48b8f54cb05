"""Hands work from one thread to another."""

import collections
import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

MAX_OVERRUN_S = 0.01
# Long jobs get a quarter of the time. They hold the GIL, which the other threads need too.
SLICE_GAP_S, GAP_PER_SLICE = 0.006, 3
# Python takes the GIL from a busy thread only after 5 ms, which is the period of a drone's IMU.
MAX_GIL_HOLD_S, GIL_RELEASE_S = 0.0002, 0.00001


def finished(value: Any = None) -> Future:
    """A future that already has this result."""
    future: Future = Future()
    future.set_result(value)
    return future


def failed(error: Exception) -> Future:
    """A future that has already failed with this error."""
    future: Future = Future()
    future.set_exception(error)
    return future


class Outcome(Protocol):
    """A future, or a call of the RPC client."""

    def result(self) -> Any: ...

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...


def then(source: Outcome, convert: Callable[[Any], Any], target: Future | None = None) -> Future:
    """A future of `convert(result of source)`."""
    result = target or Future()

    def forward(_: Outcome) -> None:
        try:
            result.set_result(convert(source.result()))
        except Exception as error:
            result.set_exception(error)

    source.add_done_callback(forward)
    return result


def all_done(futures: Sequence[Future]) -> Future:
    """A future that is done when all of these have a result or an error."""
    every: Future = Future()
    numbers = itertools.count(1)  # atomic, since the futures may end on different threads

    def count(_: Future) -> None:
        if next(numbers) == len(futures):
            every.set_result(None)

    for future in futures:
        future.add_done_callback(count)
    return every if futures else finished()


def gathered(futures: Sequence[Future]) -> Future:
    """A future of the list of all results, or of the first error in that order."""
    return then(all_done(futures), lambda _: [future.result() for future in futures])


class WorkQueue:
    """A queue of jobs for the one thread that owns a simulator's state. Any thread may add a job."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[..., Any], tuple]] = queue.SimpleQueue()
        self._posted_once: set[Callable[[], Any]] = set()
        self._long_jobs: collections.deque[Iterator[None]] = collections.deque()
        self._slice_ended_at = 0.0
        self.rounds = 0  # how often `run_until` has returned, which it does at least once for each tick
        self.closed = False

    def post(self, job: Callable[..., Any], *arguments: Any) -> None:
        """Have a job run. What it raises ends the owner's wait."""
        self._jobs.put((job, arguments))

    def post_once(self, job: Callable[[], Any]) -> None:
        """Have a job run, unless the same job waits already."""

        def run() -> None:
            self._posted_once.discard(job)
            job()

        if job not in self._posted_once:
            self._posted_once.add(job)
            self.post(run)

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future:
        """Have a job run, and get its outcome. A job that needs more time returns a future itself."""
        future: Future = Future()

        def run() -> None:
            try:
                value = job(*arguments)
            except Exception as error:
                future.set_exception(error)
            else:
                if isinstance(value, Future):
                    then(value, lambda same: same, future)
                else:
                    future.set_result(value)

        self.post(run)
        return future

    def close(self) -> None:
        self.closed = True
        self.post(lambda: None)

    def add_long_job(self, steps: Iterator[None]) -> None:
        """Have a generator run in short slices, between the other jobs. Only the owner may call this."""
        self._long_jobs.append(steps)

    def finish_long_jobs(self) -> None:
        self._continue_long_jobs(math.inf)

    def _continue_long_jobs(self, until: float) -> None:
        release_at = time.monotonic() + MAX_GIL_HOLD_S
        while self._long_jobs and not self.closed:
            if next(self._long_jobs[0], StopIteration) is StopIteration:
                self._long_jobs.popleft()
            if (now := time.monotonic()) >= until:
                break
            if now > release_at and until < math.inf:
                time.sleep(GIL_RELEASE_S)
                release_at = time.monotonic() + MAX_GIL_HOLD_S

    def _run_slice(self) -> float:
        """Give the long jobs their share of the time, if it is due. Returns the seconds until it next is."""
        if not self._long_jobs:
            return math.inf
        if (gap_s := (now := time.monotonic()) - self._slice_ended_at) < SLICE_GAP_S:
            return SLICE_GAP_S - gap_s
        self._continue_long_jobs(now + min(gap_s / GAP_PER_SLICE, MAX_OVERRUN_S))
        self._slice_ended_at = time.monotonic()
        return SLICE_GAP_S

    def run_until(self, deadline: float, done: Callable[[], bool] = lambda: False) -> None:
        """Run the jobs that wait, then new ones until `done()`, closing, or a time of the monotonic clock.

        Jobs that wait are left for the next call if they take too long, so that they cannot delay a tick.
        """
        overrun_at = max(deadline, time.monotonic() + MAX_OVERRUN_S)
        for _ in range(self._jobs.qsize()):
            job, arguments = self._jobs.get()
            job(*arguments)
            if time.monotonic() > overrun_at and not self.closed:
                break
        next_slice_s = self._run_slice()
        while not self.closed and not done() and (remaining_s := deadline - time.monotonic()) > 0:
            try:
                job, arguments = self._jobs.get(timeout=min(remaining_s, next_slice_s))
            except queue.Empty:
                pass
            else:
                job(*arguments)
            next_slice_s = self._run_slice()
        self.rounds += 1


def start_thread(name: str, work: Callable[[], None], fail: Callable[[Exception], None]) -> threading.Thread:
    """Start a thread whose exception is reported, not just printed."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            fail(error)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


class Worker(WorkQueue):
    """A work queue with a thread of its own."""

    def __init__(self, name: str, fail: Callable[[Exception], None]) -> None:
        super().__init__()
        start_thread(name, self._work, fail)

    def _work(self) -> None:
        while not self.closed:
            job, arguments = self._jobs.get()
            job(*arguments)
            del job, arguments  # they may hold an image
