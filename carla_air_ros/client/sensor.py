"""One sensor's samples, as the client reads them."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from rclpy.serialization import deserialize_message

from carla_air_ros.client.control import BridgeControl
from carla_air_ros.client.decoding import cloud_array, raw_image_array, raw_motion, raw_stamp_ns
from carla_air_ros.client.faults import PATIENCE_S, FaultWatch, set_fault
from carla_air_ros.client.node import LATCHED, POLL_S, MessageQueue, required_type
from carla_air_ros.client.objects import ObjectDecoder
from carla_air_ros.errors import BridgeError
from carla_air_ros.frames import Motion

EVENTS_KEPT = 1000
# A step is answered after its samples are published, so these waits cover only the transport. The short one
# is for a sample that may well not exist.
SHORT_WAIT_S, FIRST_WAIT_S, LONG_WAIT_S = 0.1, 1.0, 5.0
_ASK_PERIOD_S = 0.5
_VALUES: dict[str, Callable[[Any], Any]] = {
    "sensor_msgs/msg/PointCloud2": cloud_array,
    "std_msgs/msg/Float32": lambda message: message.data,
}


class Schedule(NamedTuple):
    """When a topic is published."""

    oldest_s: float = 0.0  # the greatest age of the newest sample; 0 if there is one per tick
    is_event: bool = False
    is_latched: bool = False
    has_gaps: bool = False  # the bridge drops some samples on purpose


class Sensor:
    """A sensor's topic. The simulator runs the sensor only from `enable` or the first `read` on."""

    def __init__(
        self, bridge: BridgeControl, name: str, prefix: str, topic: str, type_name: str, schedule: Schedule
    ) -> None:
        self.name, self.topic, self.type_name = name, topic, type_name
        self.prefix = prefix  # of all topics of the same sensor
        self.stamp_ns: int | None = None  # of the sample that was read last, if it has a header
        self._bridge, self._schedule = bridge, schedule
        self._decoder = ObjectDecoder() if type_name == ObjectDecoder.TYPE_NAME else None
        self._queue: MessageQueue | None = None
        self._raw: bytes | None = None
        self._faults = FaultWatch(bridge.node, topic)
        self._awaited_ns = 0  # the newest sample that has passed a fault, and has been waited for
        self._is_from_before_reset = self._is_unwanted = False
        self._steps_unseen = 0  # `_step_count` when the sensor came on, or at the last reset

    @property
    def is_enabled(self) -> bool:
        return self._queue is not None

    def enable(self) -> None:
        """Switch the sensor on, from the next tick."""
        if self._queue is None:
            schedule = self._schedule
            qos = LATCHED if schedule.is_latched else EVENTS_KEPT if schedule.is_event else 1
            self._queue = self._bridge.node.queue(self.topic, self.type_name, qos)
            self._steps_unseen = self._bridge._step_count

    def disable(self) -> None:
        """Switch the sensor off, so that it costs no time in a step."""
        queue, self._queue, self._raw = self._queue, None, None
        self._is_unwanted = True
        if queue is not None:
            queue.close()

    def _on_reset(self) -> None:
        if self._queue is not None and not self._schedule.is_latched:
            self._take()
            self._is_from_before_reset, self._steps_unseen = True, self._bridge._step_count

    def read(self) -> Any:
        """The last tick's sample as a plain value. See `SensorOwner.read`."""
        return self._read(self._value)

    def read_message(self) -> Any:
        """As `read`, but a sample is always the ROS message."""
        return self._read(self._message)

    def add_dropout(self, *, start_s: float = 0.0, duration_s: float | None = None) -> None:
        """Lose the samples of a span of simulation time. It begins `start_s` after the last tick."""
        set_fault(self._bridge.node, self.topic, "dropout", start_s=start_s, duration_s=duration_s)

    def add_delay(self, delay_s: float, *, start_s: float = 0.0, duration_s: float | None = None) -> None:
        """Publish the samples of a span `delay_s` late. They keep their stamps."""
        span = {"start_s": start_s, "duration_s": duration_s}
        set_fault(self._bridge.node, self.topic, "delay", delay_s=delay_s, **span)

    def add_bias(
        self, *, start_s: float = 0.0, duration_s: float | None = None, **offsets: float | Sequence[float]
    ) -> None:
        """Add offsets to the samples of a span, as in `add_bias(position_m=(3, 0, 0))` for a GNSS."""
        set_fault(self._bridge.node, self.topic, "bias", bias=offsets, start_s=start_s, duration_s=duration_s)

    def clear_faults(self) -> None:
        """End this sensor's faults, and cancel those that have not begun."""
        set_fault(self._bridge.node, self.topic, "clear")

    def _message(self, raw: bytes) -> Any:
        return deserialize_message(raw, required_type(self.type_name))

    def _value(self, raw: bytes) -> Any:
        if self._decoder is not None:
            return self._decoder.decode(raw)
        if self.type_name == "sensor_msgs/msg/Image":
            return raw_image_array(raw)
        return _VALUES.get(self.type_name, lambda message: message)(self._message(raw))

    def _read(self, decode: Callable[[bytes], Any]) -> Any:
        self.enable()
        value: Any
        if self._schedule.is_event:
            value = [decode(raw) for raw in self._take()]
        else:
            if not self._has_sample():
                self._await_sample()
            value = None if self._raw is None else decode(self._raw)
        self.stamp_ns = self._raw_stamp_ns()
        return value

    def _take(self) -> list[bytes]:
        messages = self._queue.take() if self._queue else []
        if messages:
            self._raw, self._is_from_before_reset = messages[-1], False
        return messages

    def _raw_stamp_ns(self) -> int | None:
        has_header = hasattr(required_type(self.type_name), "header")
        return raw_stamp_ns(self._raw) if has_header and self._raw is not None else None

    def _has_sample(self) -> bool:
        """Whether the sample in hand is the one to give: no later one is due."""
        self._take()
        if self._raw is None or self._is_from_before_reset:
            return False
        if not self._bridge._was_paused or (stamp_ns := self._raw_stamp_ns()) is None:
            return True
        return self._bridge.time_ns - stamp_ns <= self._schedule.oldest_s * 1e9

    def _await_sample(self) -> None:
        """Wait for the sample to give, unless the bridge says that a fault keeps it back."""
        faults = self._faults
        ask_at, faults.is_withheld = time.monotonic() + (0.0 if faults.is_withheld else PATIENCE_S), False

        def is_settled() -> bool:
            nonlocal ask_at
            if self._has_sample():
                return True
            if time.monotonic() < ask_at:
                return False
            ask_at = time.monotonic() + _ASK_PERIOD_S
            return faults.ask()

        self._await_sample_or_fault(is_settled)
        if faults.is_withheld:
            self._await_delayed(faults.sent_ns or 0)

    def _await_delayed(self, sent_ns: int) -> None:
        """Wait once for the last sample that has passed a fault. It may be older than our subscription."""

        def has_arrived() -> bool:
            self._take()
            return (self._raw_stamp_ns() or 0) >= sent_ns

        self._bridge.node.spin_until(has_arrived, FIRST_WAIT_S * (sent_ns != self._awaited_ns), POLL_S)
        self._awaited_ns = sent_ns
        if self._is_from_before_reset:
            self._raw = None

    def _await_sample_or_fault(self, is_settled: Callable[[], bool]) -> None:
        bridge, node, schedule = self._bridge, self._bridge.node, self._schedule
        if schedule.is_latched and node.spin_until(is_settled, LONG_WAIT_S, POLL_S):
            return
        # A latched message is worth no tick in a world that someone else has paused.
        if (schedule.is_latched and not bridge._has_paused) or not bridge.is_paused:
            node.wait(is_settled, f"a sample on {self.topic}", period_s=POLL_S)
        elif not bridge._lease.is_holder and (holder := bridge.other_holder):
            node.wait(is_settled, f"{holder} to step the world for {self.topic}", period_s=POLL_S)
        elif bridge._step_count == self._steps_unseen:  # no tick has been made for this sensor
            self._step_for_sample(is_settled)
        elif (schedule.oldest_s > 0 or schedule.has_gaps) and (
            self._raw is None or self._is_from_before_reset
        ):
            if not node.spin_until(is_settled, SHORT_WAIT_S, POLL_S):
                self._raw = None  # its first is not due yet
        elif not node.spin_until(is_settled, SHORT_WAIT_S if schedule.has_gaps else LONG_WAIT_S, POLL_S):
            if self._is_from_before_reset:
                self._raw = None
            instead = "None" if self._raw is None else "the sample before"
            warnings.warn(
                f"{self.topic} has no sample of the last tick, so read gives {instead}", stacklevel=5
            )

    def _step_for_sample(self, is_settled: Callable[[], bool]) -> None:
        bridge = self._bridge
        bridge.step()
        if not bridge.node.spin_until(is_settled, FIRST_WAIT_S, POLL_S):
            bridge.step_until(is_settled, f"a sample on {self.topic}")


def _required(sensor: Sensor, sample: Any) -> Any:
    if sample is None:
        raise BridgeError(f"no message has come on {sensor.topic} since the start or the last reset")
    return sample


def required_sample(sensor: Sensor) -> Any:
    """As `Sensor.read`, for a sensor that must have a sample by now."""
    return _required(sensor, sensor.read())


def required_rgb(camera: Sensor) -> np.ndarray:
    """As `required_sample`, for a colour camera's image in the order red, green, blue."""
    return required_sample(camera)[..., 2::-1].copy()


def required_motion(odometry: Sensor) -> Motion:
    """As `motion_of(required_sample(odometry))`, without the time that it takes to build the message."""
    return _required(odometry, odometry._read(raw_motion))
