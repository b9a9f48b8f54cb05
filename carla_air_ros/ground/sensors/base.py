"""What all of CARLA's sensors share: they run only while read, and publish off the thread that ticks."""

import collections
import threading
import time
from typing import Any

from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import ActorPlugin, Entity
from carla_air_ros.ground.sensors.pace import ROUNDING, Pace
from carla_air_ros.rig import kinds
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.workers import Worker

MAX_WAITING_SAMPLES = 4
MAX_LATE_TICKS = 20
TICK_WAIT_S = 0.5
# `listen` returns before its stream is connected, and a tick in between would lose the sample.
STREAM_OPENING_S = 0.02


def thinned_period_s(entity: Entity) -> float:
    """The `sensor_tick` that the bridge keeps in the server's place, or 0."""
    return float(entity.asked.get("sensor_tick", 0)) if entity.type_id in kinds.THINNED_BY_BRIDGE else 0.0


class Sensor(ActorPlugin):
    """A subclass makes its outlets in `set_up`, of which `publisher` is the one that counts the drops."""

    is_periodic = True  # else it speaks only of events, and cannot be waited for
    publisher: LazyPublisher

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self.context, self.entity = context, entity
        self.period_s = entity.number("sensor_tick")  # the server's
        self.pace = Pace(thinned_period_s(entity))
        self.is_resumed = False  # whether this sample is the first since the sensor was last unheard
        self._is_listening = False
        self._waiting: collections.deque[Any] = collections.deque()
        self._done_tick_id = 0
        self._done_at_s: float | None = None
        self._is_overdue = False
        self._counted_tick_id = 0  # up to which every sample has come, or been counted as dropped
        self._worker: Worker | None = None
        self._publishing = threading.Lock()
        self.set_up(group)

    def set_up(self, group: EndpointGroup) -> None:
        raise NotImplementedError

    def publish(self, tick: Tick, data: Any) -> None:
        """Runs on the sensor's own thread. `data.raw_data` is valid only as long as `data` lives."""
        raise NotImplementedError

    @property
    def has_subscribers(self) -> bool:
        return self.publisher.has_subscribers

    def speaks_at_every(self, tick: Tick) -> bool:
        return self.period_s <= tick.step_s * (1 + ROUNDING)

    def poll(self) -> None:
        if (wanted := self.has_subscribers) == self._is_listening:
            return
        self._is_listening = wanted
        if wanted:
            self._done_tick_id, self._done_at_s = self.context.tick.id, None
            self._counted_tick_id = self.context.tick.id + (not self.context.parameters.ticks)
            self._worker = self._worker or Worker(self.entity.path, self.context.ros.fail)
            self.entity.actor.listen(self._arrive)
            self.context.streams_open_at = time.monotonic() + STREAM_OPENING_S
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
        self._counted_tick_id = max(self._counted_tick_id, data.frame)
        if self.is_periodic and len(self._waiting) >= MAX_WAITING_SAMPLES:
            self.publisher.dropped += 1
        elif self._worker is not None:
            self._waiting.append(data)
            self._worker.post(self._handle)

    def _count_missing(self, frame: int) -> None:
        if frame > self._counted_tick_id and self.is_periodic and self.speaks_at_every(self.context.tick):
            self.publisher.dropped += frame - self._counted_tick_id
            self._counted_tick_id = frame

    def on_tick(self, tick: Tick) -> None:
        if self._is_listening:
            self._count_missing(tick.id - MAX_LATE_TICKS)

    def _handle(self) -> None:
        data, context = self._waiting.popleft(), self.context
        frame = data.frame
        tick = context.history.wait_for(frame, TICK_WAIT_S)
        with self._publishing:
            self.is_resumed = self._done_at_s is None
            if tick is not None and frame >= context.first_tick_id and self._is_listening:
                self.publish(tick, data)
        with context.sample_done:
            self._done_tick_id, self._done_at_s, self._is_overdue = frame, data.timestamp, False
            context.sample_done.notify_all()

    def is_pending(self, tick: Tick) -> bool:
        """Whether a sample of this tick, or an earlier one, is still to be published."""
        if self._done_tick_id >= tick.id or not self._is_listening:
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
        self._count_missing(tick.id)
