"""Hands work from one thread to another."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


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


def then(source: Future, convert: Callable[[Any], Any], target: Future | None = None) -> Future:
    """A future of `convert(result of source)`."""
    result = target or Future()

    def forward(_: Future) -> None:
        try:
            result.set_result(convert(source.result()))
        except Exception as error:
            result.set_exception(error)

    source.add_done_callback(forward)
    return result


class WorkQueue:
    """A queue of jobs for the one thread that owns a simulator's state. Any thread may add a job."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[..., Any], tuple]] = queue.SimpleQueue()
        self.closed = False

    def post(self, job: Callable[..., Any], *arguments: Any) -> None:
        """Have a job run. What it raises ends the owner's wait."""
        self._jobs.put((job, arguments))

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future:
        """Have a job run, and get its outcome. A job that needs more time returns a future itself."""
        future: Future = Future()

        def run() -> None:
            try:
                value = job(*arguments)
            except Exception as error:
                future.set_exception(error)
            else:
                then(value if isinstance(value, Future) else finished(value), lambda same: same, future)

        self.post(run)
        return future

    def close(self) -> None:
        self.closed = True
        self.post(lambda: None)

    def run_until(self, deadline: float, done: Callable[[], bool] = lambda: False) -> None:
        """Run the jobs that wait, then new ones until `done()`, closing, or a time of the monotonic clock."""
        for _ in range(self._jobs.qsize()):
            job, arguments = self._jobs.get()
            job(*arguments)
        while not self.closed and not done() and (remaining_s := deadline - time.monotonic()) > 0:
            try:
                job, arguments = self._jobs.get(timeout=remaining_s)
            except queue.Empty:
                return
            job(*arguments)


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
