"""The threads that convert and publish the samples of CARLA's sensors."""

import threading
import time
from collections.abc import Callable

from carla_air_ros.ros.buffer_pool import LARGE_AT_ONCE
from carla_air_ros.workers import Worker

# A sample that takes longer, as for a slow subscriber, no longer holds up the other sensors.
SLOW_SAMPLE_S = 0.02

Job = Callable[[], None]


class SampleThreads:
    """A pool that runs each sample's job once its tick is released, on as few threads as it can.

    Threads that run Python at once pass the GIL back and forth, which costs more than a small sample does.
    Small samples go first, and one at a time. Equal jobs, which are one sensor's, run in their order.
    A thread that finds no further job calls `on_idle`.
    """

    def __init__(self, fail: Callable[[Exception], None], on_idle: Job, at_once: int = LARGE_AT_ONCE) -> None:
        self._fail, self._on_idle, self._at_once = fail, on_idle, at_once
        self._lock = threading.Lock()
        self._released_tick_id = -1
        self._small: list[tuple[int, Job]] = []
        self._large: list[tuple[int, Job]] = []
        self._workers: list[Worker] = []
        self._idle: list[Worker] = []
        self._running: dict[Job, tuple[float, bool]] = {}  # when each began, and whether it is small

    def post(self, tick_id: int, job: Job, is_large: bool) -> None:
        with self._lock:
            (self._large if is_large else self._small).append((tick_id, job))
            if tick_id <= self._released_tick_id:
                self._start_jobs()

    def release(self, tick_id: int) -> None:
        """Let the jobs of this tick, and of earlier ones, run. Calling this again relieves a slow thread."""
        with self._lock:
            self._released_tick_id = max(tick_id, self._released_tick_id)
            self._start_jobs()

    def close(self) -> None:
        with self._lock:
            self._released_tick_id = -1
            for worker in self._workers:
                worker.close()

    def _take(self) -> Job | None:
        """The next job that may begin now, if any."""
        now = time.monotonic()
        recent = [is_small for began_at, is_small in self._running.values() if now < began_at + SLOW_SAMPLE_S]
        if len(recent) >= self._at_once:
            return None
        for waiting in (self._large,) if any(recent) else (self._small, self._large):
            for index, (tick_id, job) in enumerate(waiting):
                if tick_id <= self._released_tick_id and job not in self._running:
                    del waiting[index]
                    self._running[job] = now, waiting is self._small
                    return job
        return None

    def _start_jobs(self) -> None:
        while job := self._take():
            if not self._idle:
                self._workers.append(Worker("sensor samples", self._fail))
                self._idle.append(self._workers[-1])
            worker = self._idle.pop()
            worker.post(self._run, worker, job)

    def _run(self, worker: Worker, job: Job | None) -> None:
        while job:
            job()
            with self._lock:
                del self._running[job]
                if (job := self._take()) is None:
                    self._idle.append(worker)
        self._on_idle()
