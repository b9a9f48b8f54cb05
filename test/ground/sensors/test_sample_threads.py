"""The pool that publishes the sensors' samples."""

import queue
import threading
from types import SimpleNamespace

import pytest

from carla_air_ros.ground import sample_sync, sample_threads

TIMEOUT_S = 30


class Sensors:
    """A pool, and jobs that report their sensor's name and their thread. A held job waits for its event."""

    def __init__(self, at_once=1):
        self.began, self._idle, self.held, self._jobs = queue.Queue(), queue.Queue(), {}, {}
        self.pool = sample_threads.SampleThreads(self.began.put, lambda: self._idle.put(0), at_once)
        self.threads = set()

    def post(self, tick_id, name, is_large=False):
        def job():
            self.threads.add(threading.get_ident())
            self.began.put(name)
            assert name not in self.held or self.held[name].wait(TIMEOUT_S)

        self.pool.post(tick_id, self._jobs.setdefault(name, job), is_large)

    def next(self):
        return self.began.get(timeout=TIMEOUT_S)

    def until_idle(self):
        self._idle.get(timeout=TIMEOUT_S)
        return [self.next() for _ in range(self.began.qsize())]


@pytest.fixture
def sensors(request, monkeypatch):
    monkeypatch.setattr(sample_threads, "SLOW_SAMPLE_S", 1000.0)
    made = Sensors(*getattr(request, "param", ()))
    yield made
    made.pool.close()


def test_one_thread_runs_the_samples_of_released_ticks_and_the_small_ones_first(sensors):
    for sample in ((4, "camera", True), (5, "radar"), (4, "imu"), (3, "lidar", True), (4, "gnss")):
        sensors.post(*sample)
    sensors.pool.release(4)
    assert sensors.until_idle() == ["imu", "gnss", "camera", "lidar"]
    sensors.post(4, "late")
    assert sensors.until_idle() == ["late"]
    sensors.pool.release(6)
    assert sensors.until_idle() == ["radar"] and len(sensors.threads) == 1


def test_a_slow_sample_holds_up_only_its_own_sensor(sensors, monkeypatch):
    sensors.held["camera"] = threading.Event()
    sensors.post(1, "camera", True)
    sensors.pool.release(1)
    assert sensors.next() == "camera"
    for sample in ((2, "camera", True), (2, "lidar", True), (2, "imu")):
        sensors.post(*sample)
    monkeypatch.setattr(sample_threads, "SLOW_SAMPLE_S", 0.0)
    sensors.pool.release(2)
    assert {sensors.next(), sensors.next()} == {"imu", "lidar"}
    assert sensors.until_idle() == sensors.until_idle() == []
    sensors.held["camera"].set()
    assert sensors.until_idle() == ["camera"]


@pytest.mark.parametrize("sensors", [(2,)], indirect=True)
def test_large_samples_share_the_spare_cores_and_let_a_small_one_in(sensors):
    for name in "abc":
        sensors.held[name] = threading.Event()
        sensors.post(1, name, True)
    sensors.pool.release(1)
    assert {sensors.next(), sensors.next()} == {"a", "b"}
    sensors.post(1, "imu")
    sensors.held["b"].set()
    assert [sensors.next(), sensors.next()] == ["imu", "c"] and len(sensors.threads) == 2
    for event in sensors.held.values():
        event.set()


def test_a_step_gets_the_other_samples_while_one_is_stuck(monkeypatch):
    monkeypatch.setattr(sample_sync, "SAMPLE_WAIT_S", TIMEOUT_S)
    monkeypatch.setattr(sample_threads.SampleThreads.__init__, "__defaults__", (1,))
    samples, tick = sample_sync.SampleSync(pytest.fail), SimpleNamespace(id=1)
    is_free, is_published = threading.Event(), threading.Event()
    samples.threads.post(1, is_free.wait, True)
    samples.threads.post(1, is_published.set, True)
    samples.release(tick)
    plugin = SimpleNamespace(is_pending=lambda _: not is_published.is_set(), give_up=lambda _: None)
    samples.wait_for_samples([plugin], tick)
    assert is_published.is_set()
    is_free.set()
    samples.threads.close()
