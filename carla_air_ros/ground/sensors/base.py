"""What all of CARLA's sensors share: they run only while read, and publish off the thread that ticks."""

import collections
import threading
from typing import Any

from carla_air_ros.ground.client.callback_threads import keep_thread_state
from carla_air_ros.ground.client.snapshot import Tick
from carla_air_ros.ground.context import GroundContext
from carla_air_ros.ground.entities import Entity
from carla_air_ros.ground.plugin import ActorPlugin
from carla_air_ros.ground.sensors.pace import ROUNDING, Pace
from carla_air_ros.rig import kinds
from carla_air_ros.ros.drops import DropCause
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.publisher import LazyPublisher

MAX_WAITING_SAMPLES = 4
MAX_LATE_TICKS = 20

_BUSY = DropCause(
    "the bridge was still converting and sending earlier samples",
    "Read fewer or smaller sensors, or give them a longer sensor_tick.",
    is_too_slow=True,
)
_MISSING = DropCause(
    "CARLA's samples of those ticks did not arrive",
    "Read fewer or smaller sensors. If this goes on, look at the simulator's log.",
    is_too_slow=True,
)
_OVERDUE = DropCause(
    "CARLA's sample did not arrive while the tick waited for it",
    "If this goes on, look at the simulator's log and at the network.",
)
# `listen` does not wait for its stream, so a tick can overtake it.
_STREAM_NOT_OPEN = DropCause(
    "the sensor had just been switched on, and its stream was probably not yet connected",
    "Free a processor core if you need a sensor's first sample.",
    is_too_slow=True,
)
_TICK_SKIPPED = DropCause(
    "the bridge had skipped their tick", "Read fewer or smaller sensors.", is_too_slow=True
)


def bridge_period_s(entity: Entity) -> float:
    """The `sensor_tick` that the bridge keeps in the server's place, or 0."""
    return (
        float(entity.asked.get("sensor_tick", 0)) if entity.type_id in kinds.RATE_LIMITED_BY_BRIDGE else 0.0
    )


class Sensor(ActorPlugin):
    """The base class of the plugins for CARLA's sensors.

    A subclass makes its publishers in `set_up`, and converts a sample in `publish`. Dropped samples are
    counted on `publisher`.
    """

    publisher: LazyPublisher
    has_large_samples = False  # they wait for the small ones, and several cores may share them

    def __init__(self, context: GroundContext, entity: Entity, group: EndpointGroup) -> None:
        self.context, self.entity = context, entity
        # A sensor that reports only events cannot be waited for.
        self.is_periodic = kinds.CARLA_KINDS[entity.type_id].timing is not kinds.Timing.EVENT
        self.period_s = entity.number("sensor_tick")  # the server's
        self.pace = Pace(bridge_period_s(entity))
        self.is_resumed = False  # whether this sample is the first after a time without subscribers
        self._source = entity.actor  # whose samples it listens to
        self._is_listening = False
        self._waiting: collections.deque[Any] = collections.deque()
        self._done_tick_id = 0
        self._done_at_s: float | None = None
        self._is_overdue = False
        self._counted_tick_id = 0  # up to which every sample has come, or been counted as dropped
        self._publishing = threading.Lock()
        self.set_up(group)

    def set_up(self, group: EndpointGroup) -> None:
        """Create the publishers."""
        raise NotImplementedError

    def publish(self, tick: Tick, data: Any) -> None:
        """Publish a sample, off the thread that ticks. `data.raw_data` lives only as long as `data`."""
        raise NotImplementedError

    @property
    def has_subscribers(self) -> bool:
        return self.publisher.has_subscribers

    def samples_at_every(self, tick: Tick) -> bool:
        return self.period_s <= tick.step_s * (1 + ROUNDING)

    def poll(self) -> None:
        if (wanted := self.has_subscribers) == self._is_listening:
            return
        self._is_listening = wanted
        if wanted:
            self._done_tick_id, self._done_at_s = self.context.tick.id, None
            self._counted_tick_id = self.context.tick.id + (not self.context.parameters.ticks)
            self._source.listen(self._arrive)
            self.context.samples.note_new_stream()
        else:
            self._source.stop()

    def close(self) -> None:
        if self._is_listening:
            self._is_listening = False
            self._source.stop()

    def reset(self) -> None:
        with self._publishing:
            self.pace = Pace(bridge_period_s(self.entity))
            self.restart()

    def restart(self) -> None:
        """Start the noise anew, with `context.seed`. No sample is being published meanwhile."""

    def flush(self) -> None:
        with self._publishing:
            pass

    def _arrive(self, data: Any) -> None:
        """Queue a sample. This runs on a thread of the carla module, which the snapshots need too."""
        keep_thread_state()
        tick_id = data.frame
        self._count_missing(tick_id - 1)
        self._counted_tick_id = max(self._counted_tick_id, tick_id)
        if self.is_periodic and len(self._waiting) >= MAX_WAITING_SAMPLES:
            self.publisher.drop(_BUSY)
        else:
            self._waiting.append(data)
            self.context.samples.threads.post(tick_id, self._handle, self.has_large_samples)

    def _count_missing(self, tick_id: int, cause: DropCause = _MISSING) -> None:
        if tick_id > self._counted_tick_id and self.is_periodic and self.samples_at_every(self.context.tick):
            self.publisher.drop(cause, tick_id - self._counted_tick_id)
            self._counted_tick_id = tick_id

    def on_tick(self, tick: Tick) -> None:
        if self._is_listening:
            self._count_missing(tick.id - MAX_LATE_TICKS)

    def _handle(self) -> None:
        data, samples = self._waiting.popleft(), self.context.samples
        tick = samples.find_tick(tick_id := data.frame)
        with self._publishing:
            self.is_resumed = self._done_at_s is None
            if tick is not None and samples.is_current(tick) and self._is_listening:
                self.publish(tick, data)
            elif tick is None and self._is_listening and not self.is_resumed:
                self.publisher.drop(_TICK_SKIPPED)
        # The id goes last, since `is_pending` reads it first.
        self._done_at_s, self._is_overdue, self._done_tick_id = data.timestamp, False, tick_id

    def is_pending(self, tick: Tick) -> bool:
        if self._done_tick_id >= tick.id or not self._is_listening:
            return False
        if self._waiting and not self.is_periodic:
            return True
        if self._is_overdue or not self.is_periodic:
            return False
        if self.samples_at_every(tick):
            return True
        least_gap_s = self.period_s * (1 - ROUNDING)
        return self._done_at_s is not None and tick.seconds >= self._done_at_s + least_gap_s

    def give_up(self, tick: Tick) -> None:
        """Count the late sample as dropped. The sensor is not waited for again until a sample comes."""
        self._is_overdue = True
        self._count_missing(tick.id, _STREAM_NOT_OPEN if self._done_at_s is None else _OVERDUE)
