"""Keeps the sample threads in step with the thread that ticks."""

import threading
import time
from collections.abc import Callable

from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.sample_threads import SLOW_SAMPLE_S, SampleThreads
from carla_air_ros.timing.history import History

TICKS_KEPT = 64
SAMPLE_WAIT_S = 1.0
# `listen` returns before its stream is connected, and a tick in between would lose the sample.
STREAM_OPENING_S = 0.02
LOSSLESS_OPENING_ROUNDS = 5


class SampleSync:
    """The place where a sample waits for its tick, and a tick for its samples."""

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self.threads = SampleThreads(fail, self._notify)
        self._ticks: History[Tick] = History(TICKS_KEPT)
        self._handled = threading.Condition()
        self._first_tick_id = 0
        self._streams_open_at = 0.0
        self._has_new_streams = False

    def note_new_stream(self) -> None:
        self._streams_open_at = time.monotonic() + STREAM_OPENING_S
        self._has_new_streams = True

    def wait_longer_for_streams(self, call_server: Callable[[], None]) -> None:
        """Before a tick that may lose nothing. A stall of the bridge or the server uses up only one round."""
        for _ in range(LOSSLESS_OPENING_ROUNDS * self._has_new_streams):
            call_server()
            time.sleep(STREAM_OPENING_S)

    def wait_for_streams(self) -> None:
        self._has_new_streams = False
        if (opening_s := self._streams_open_at - time.monotonic()) > 0:
            time.sleep(opening_s)

    def release(self, tick: Tick) -> None:
        """Let the samples of this tick be published."""
        self._ticks.add(tick.id, tick)
        self.threads.release(tick.id)

    def find_tick(self, tick_id: int) -> Tick | None:
        """Return a sample's tick, or None if that was skipped or is too old."""
        return self._ticks.wait_for(tick_id, 0)

    def discard_before(self, tick_id: int) -> None:
        """Have the samples of earlier ticks dropped, because they show the world before a reset."""
        self._first_tick_id = tick_id

    def is_current(self, tick: Tick) -> bool:
        return tick.id >= self._first_tick_id

    def _notify(self) -> None:
        with self._handled:
            self._handled.notify_all()

    def wait_for_samples(self, plugins: list[ActorPlugin], tick: Tick) -> None:
        """Return when the plugins have published this tick's samples, or the late ones are given up."""
        deadline = time.monotonic() + SAMPLE_WAIT_S
        with self._handled:
            while not self._handled.wait_for(
                lambda: not any(p.is_pending(tick) for p in plugins), SLOW_SAMPLE_S
            ):
                self.threads.release(tick.id)
                if time.monotonic() > deadline:
                    for plugin in plugins:
                        if plugin.is_pending(tick):
                            plugin.give_up(tick)
                    return
