"""A publisher that knows whether anyone reads it, and counts what it sends and drops."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image

from carla_air_ros.ros import rcl_publish
from carla_air_ros.ros.buffer_pool import borrow_buffer
from carla_air_ros.ros.cdr import Template
from carla_air_ros.ros.drops import REFUSED_BY_MIDDLEWARE, SLOW_TO_SEND, DropCause, DropCounter
from carla_air_ros.ros.fields import Fields, Stamp, fill
from carla_air_ros.ros.throttle import FRAGMENT_BYTES, Throttle

Serialized = bytes | bytearray


def reliable_qos(depth: int = 10) -> QoSProfile:
    return QoSProfile(depth=depth)


def latched_qos(depth: int = 10) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def _flatten(fields: Fields, layout: list, numbers: list) -> None:
    """Collect a message's numbers in order. The field names, texts and lengths go into `layout`."""
    layout += fields
    for value in fields.values():
        kind = type(value)
        if kind is float or kind is int:  # first, since most values are
            numbers.append(value)
        elif kind is dict:
            _flatten(value, layout, numbers)
        elif kind is str:
            layout.append(value)
        elif isinstance(value, (tuple, list)):
            layout.append(len(value))
            numbers += value
        else:
            numbers.append(value)


def _number_paths(fields: Fields, prefix: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _number_paths(value, f"{prefix}{name}.")
        elif not isinstance(value, str):
            yield prefix + name


class LazyPublisher:
    """A publisher whose owner asks `has_subscribers` before making a message. Any thread may use it.

    It does nothing if its message package is absent, or once it is closed.
    """

    def __init__(self, publisher: Publisher | None, throttle: Throttle | None = None, name: str = "") -> None:
        self.name = name  # relative to the node's namespace, and before any remapping
        self._throttle, self._was_slow = throttle or Throttle(), False
        self.ros_publisher = publisher
        self.type: Any = publisher.msg_type if publisher else None
        self.topic = publisher.topic_name if publisher else ""
        # This is asked many times per tick, and rclpy's wrapper triples its cost.
        self._count_subscribers = publisher.handle.get_subscription_count if publisher else int
        self.sent = 0
        self.gate: Callable[[Any], None] | None = None  # while a sensor has a fault, this gets its messages
        self.withheld = 0  # by faults
        self.drops = DropCounter()
        self._template: Template | None = None
        self._native_image: rcl_publish.NativeImage | None = None
        self._packed: tuple[list, Template] | None = None  # the last layout of `publish_packed`

    @property
    def has_subscribers(self) -> bool:
        try:
            return self.ros_publisher is not None and self._count_subscribers() > 0
        except rclpy_implementation.RCLError:  # it is destroyed
            return False

    def drop(self, cause: DropCause, count: int = 1) -> None:
        """Count samples that were due on this topic and are not published. `Diagnostics` warns of them."""
        self.drops.add(cause, count)

    def with_template(self, fixed: Fields, slots: Sequence[str], blob: str | None = None) -> "LazyPublisher":
        """Prepare the packed fast path: the fields that never change, and the names of those that do."""
        if self.type is not None:
            self._template = Template(prototype := fill(self.type(), fixed), slots, blob)
            if self.type is Image and rcl_publish.CAN_PUBLISH_NATIVE_IMAGES:
                self._native_image = rcl_publish.NativeImage.like(prototype)
        return self

    def publish_values(self, *values: float) -> None:
        """Publish the template with these numbers in its slots. A wrong count raises `ValueError`."""
        if self._template is not None:
            self.publish_message(self._template.pack(values))

    def publish_blob(self, *values: Any, blob: np.ndarray) -> None:
        """Publish a message with a blob, from one thread at a time. If it is large, other threads run too."""
        if blob.nbytes >= FRAGMENT_BYTES:
            self.publish_in_place(
                values, blob.nbytes, lambda place: np.copyto(place, blob.reshape(-1).view(np.uint8))
            )
        elif self._template is not None:
            self.publish_message(self._template.pack_with(values, blob))

    def publish_in_place(self, values: Sequence[Any], size: int, draw: Callable[[np.ndarray], None]) -> None:
        """As `publish_blob`, but `draw` writes the blob's bytes straight into the message."""
        if (publisher := self.ros_publisher) is None or self._template is None or self._is_held_back():
            return
        if (gate := self.gate) is not None:  # it may keep the message, so that needs memory of its own
            own = np.frombuffer(data := bytearray(self._template.size(size)), np.uint8)
            self._template.pack_around(values, own)
            draw(self._template.blob_of(own))
            return gate(data)
        with borrow_buffer(self._template.size(size)) as message:
            self._template.pack_around(values, message)
            draw(self._template.blob_of(message))
            self._send_large(len(message), rcl_publish.publish, publisher, message)

    def publish_pixels(self, stamp: Stamp, pixels: np.ndarray) -> None:
        """As `publish_blob`, for the template of an `Image`. Where rcl allows, the pixels are not copied."""
        if self._native_image is None or self.gate is not None:
            self.publish_blob(*stamp, blob=pixels)
        elif (publisher := self.ros_publisher) is not None and not self._is_held_back():
            self._send_large(
                pixels.nbytes, rcl_publish.publish_image, publisher, self._native_image, stamp, pixels
            )

    def _is_held_back(self) -> bool:
        if is_held_back := self._throttle.holds_back(self.topic):
            self.drop(SLOW_TO_SEND)
        return is_held_back

    def _send_large(self, size: int, send: Callable[..., bool], *arguments: Any) -> None:
        before_s = time.thread_time()
        try:
            is_sent = send(*arguments)
        except InvalidHandle:
            return
        cpu_s = time.thread_time() - before_s
        self._was_slow = self._throttle.note(self.topic, size, cpu_s, self._was_slow)
        if is_sent:
            self.sent += 1
        else:
            self.drop(REFUSED_BY_MIDDLEWARE)

    def publish(self, fields: Fields) -> None:
        """Publish a message that is given by field name, as `fill` takes it."""
        if self.ros_publisher is not None:
            self.publish_message(fill(self.type(), fields))

    def publish_packed(self, fields: Fields) -> None:
        """As `publish`, but faster, for a message of every tick. It may not hold a sequence of messages.

        The message is built once. After that, only its numbers are packed while the rest stays the same.
        """
        if self.ros_publisher is None:
            return
        layout: list = []
        numbers: list = []
        _flatten(fields, layout, numbers)
        if self._packed is None or self._packed[0] != layout:
            self._packed = layout, Template(fill(self.type(), fields), list(_number_paths(fields)))
        self.publish_message(self._packed[1].pack(numbers))

    def publish_past_gate(self, data: Serialized) -> None:
        if len(data) < FRAGMENT_BYTES:
            self._send_small(bytes(data))
        elif (publisher := self.ros_publisher) is not None:
            self._send_large(len(data), rcl_publish.publish, publisher, np.frombuffer(data, np.uint8))

    def publish_message(self, message: Any) -> None:
        (self.gate or self._send_small)(message)

    def _send_small(self, message: Any) -> None:
        if (publisher := self.ros_publisher) is None:
            return
        try:
            publisher.publish(message)
            self.sent += 1
        except InvalidHandle:
            pass
        except rclpy_implementation.RCLError:  # a reliable writer that is full
            self.drop(REFUSED_BY_MIDDLEWARE)
