"""What all of CARLA's sensors share: they run only while read, and publish off the thread that ticks."""

import collections
import threading
import time
from typing import Any

from carla_air_ros.ground.entities import Entity, Part
from carla_air_ros.ground.sensors.pace import ROUNDING, Pace
from carla_air_ros.ground.stage import Stage
from carla_air_ros.ground.tick import Tick
from carla_air_ros.messages.hub import Group
from carla_air_ros.messages.outlet import Outlet
from carla_air_ros.rig import kinds
from carla_air_ros.workers import Worker

MAX_WAITING_SAMPLES = 4
MAX_LATE_TICKS = 20
TICK_WAIT_S = 0.5
# `listen` returns before its stream is connected, and a tick in between would lose the sample.
STREAM_OPENING_S = 0.02


def thinned_period_s(entity: Entity) -> float:
    """The `sensor_tick` that the bridge keeps in the server's place, or 0."""
    return float(entity.asked.get("sensor_tick", 0)) if entity.type_id in kinds.THINNED_BY_BRIDGE else 0.0


class Sensor(Part):
    """A subclass makes its outlets in `set_up`, of which `outlet` is the one that counts the drops."""

    is_periodic = True  # else it speaks only of events, and cannot be waited for
    outlet: Outlet

    def __init__(self, stage: Stage, entity: Entity, group: Group) -> None:
        self.stage, self.entity = stage, entity
        self.period_s = entity.number("sensor_tick")  # the server's
        self.pace = Pace(thinned_period_s(entity))
        self.is_resumed = False  # whether this sample is the first since the sensor was last unheard
        self._is_listening = False
        self._waiting: collections.deque[Any] = collections.deque()
        self._done_frame = 0
        self._done_at_s: float | None = None
        self._is_overdue = False
        self._counted_frame = 0  # up to which every sample has come, or been counted as dropped
        self._worker: Worker | None = None
        self._publishing = threading.Lock()
        self.set_up(group)

    def set_up(self, group: Group) -> None:
        raise NotImplementedError

    def publish(self, tick: Tick, data: Any) -> None:
        """Runs on the sensor's own thread. `data.raw_data` is valid only as long as `data` lives."""
        raise NotImplementedError

    @property
    def wanted(self) -> bool:
        return self.outlet.wanted

    def speaks_at_every(self, tick: Tick) -> bool:
        return self.period_s <= tick.step_s * (1 + ROUNDING)

    def poll(self) -> None:
        if (wanted := self.wanted) == self._is_listening:
            return
        self._is_listening = wanted
        if wanted:
            self._done_frame, self._done_at_s = self.stage.tick.frame, None
            self._counted_frame = self.stage.tick.frame + (not self.stage.parameters.ticks)
            self._worker = self._worker or Worker(self.entity.path, self.stage.hub.fail)
            self.entity.actor.listen(self._arrive)
            self.stage.streams_open_at = time.monotonic() + STREAM_OPENING_S
        else:
            self.entity.actor.stop()

    def close(self) -> None:
        if self._is_listening:
            self._is_listening = False
            self.entity.actor.stop()
        if self._worker is not None:
            self._worker.close()

    def flush(self) -> None:
        """Returns when no sample is being published."""
        with self._publishing:
            pass

    def _arrive(self, data: Any) -> None:
        """Runs on a thread of the carla module, which the snapshots need too."""
        self._count_missing(data.frame - 1)
        self._counted_frame = max(self._counted_frame, data.frame)
        if self.is_periodic and len(self._waiting) >= MAX_WAITING_SAMPLES:
            self.outlet.dropped += 1
        elif self._worker is not None:
            self._waiting.append(data)
            self._worker.post(self._handle)

    def _count_missing(self, frame: int) -> None:
        if frame > self._counted_frame and self.is_periodic and self.speaks_at_every(self.stage.tick):
            self.outlet.dropped += frame - self._counted_frame
            self._counted_frame = frame

    def on_tick(self, tick: Tick) -> None:
        if self._is_listening:
            self._count_missing(tick.frame - MAX_LATE_TICKS)

    def _handle(self) -> None:
        data, stage = self._waiting.popleft(), self.stage
        frame = data.frame
        tick = stage.history.wait_for(frame, TICK_WAIT_S)
        with self._publishing:
            self.is_resumed = self._done_at_s is None
            if tick is not None and frame >= stage.first_frame and self._is_listening:
                self.publish(tick, data)
        with stage.sample_done:
            self._done_frame, self._done_at_s, self._is_overdue = frame, data.timestamp, False
            stage.sample_done.notify_all()

    def owes(self, tick: Tick) -> bool:
        """Whether a sample of this tick, or an earlier one, is still to be published."""
        if self._done_frame >= tick.frame or not self._is_listening:
            return False
        if self._waiting and not self.is_periodic:
            return True
        if self._is_overdue or not self.is_periodic:
            return False
        if self.speaks_at_every(tick):
            return True
        return self._done_at_s is not None and tick.seconds >= self._done_at_s + self.period_s * (
            1 - ROUNDING
        )

    def give_up(self, tick: Tick) -> None:
        """Its sample has not come. It is not waited for again until one does."""
        self._is_overdue = True
        self._count_missing(tick.frame)
