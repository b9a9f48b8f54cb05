"""Notices that two controllers command one vehicle at the same time."""

import ctypes
import functools
from typing import Any, NamedTuple

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import QoSProfile, ReliabilityPolicy

from carla_air_ros.names import joined
from carla_air_ros.ros import rcl_publish
from carla_air_ros.ros.endpoints import EndpointGroup

# All in simulation time. A controller counts as stopped after this silence: `ros2 topic pub` sends at 1 Hz.
SILENCE_S = 1.5
# Two controllers compete once both have been sending for this long. A hand-over is shorter.
OVERLAP_S = 2.0
COUNT_PERIOD_S = 0.5
WARNING_PERIOD_S = 30.0
_DEPTH = 20
_GID_BYTES = 16  # Humble pads an id to 24


def _node_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def converter_between(group: EndpointGroup, read: str, written: str) -> str:
    """The name of another node that subscribes to one topic of the group and publishes the other, or ""."""
    node = group.ros.node
    read, written = (node.resolve_topic_name(joined(group.prefix, topic)) for topic in (read, written))
    readers = set(map(_node_of, node.get_subscriptions_info_by_topic(read)))
    return min(readers.intersection(map(_node_of, node.get_publishers_info_by_topic(written))), default="")


class _MessageInfo(ctypes.Structure):
    """rmw's struct `rmw_message_info_t`, with room for the fields that follow the publisher's id."""

    _fields_ = (
        ("times_and_sequence_numbers", ctypes.c_uint64 * 4),
        ("implementation", ctypes.c_void_p),
        ("publisher_gid", ctypes.c_uint8 * _GID_BYTES),
        ("rest", ctypes.c_uint8 * 128),
    )


class _Allocator(ctypes.Structure):
    """rcutils' struct `rcutils_allocator_t`."""

    _fields_ = (("members", ctypes.c_void_p * 5),)


@functools.cache
def _default_allocator(rcl: ctypes.CDLL) -> Any:
    rcl.rcutils_get_default_allocator.restype = _Allocator
    return rcl.rcutils_get_default_allocator().members


class _PublisherProbe:
    """A second subscription to a topic, which tells which of its publishers are sending.

    A publisher may exist and be silent, and rclpy does not say who has sent a message. rcl does.
    """

    def __init__(self, rcl: ctypes.CDLL, node: Any, topic: str) -> None:
        self._rcl = rcl
        resolved = node.resolve_topic_name(topic)
        own = next(reader for reader in list(node.subscriptions) if reader.topic_name == resolved)
        qos = QoSProfile(depth=_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        with node.handle:  # not through the node, whose executor would take and decode the messages
            self._subscription = rclpy_implementation.Subscription(
                node.handle, own.msg_type, topic, qos.get_c_qos_profile()
            )

    def senders(self) -> set[bytes]:
        """The ids of the publishers whose messages have arrived since the last call."""
        rcl, info, found = self._rcl, _MessageInfo(), set()
        message = rcl_publish.SerializedMessage(allocator=_default_allocator(rcl))
        arguments = (ctypes.c_void_p(self._subscription.pointer), ctypes.byref(message), ctypes.byref(info))
        for _ in range(_DEPTH):
            if rcl.rcl_take_serialized_message(*arguments, None):
                rcl.rcutils_reset_error()
                break
            found.add(bytes(info.publisher_gid))
        rcl.rcutils_uint8_array_fini(ctypes.byref(message))
        return found

    def close(self) -> None:
        self._subscription.destroy_when_not_in_use()


class _Controller(NamedTuple):
    """A source of commands: a topic, and the publisher's id if the topic has several publishers."""

    topic: str
    gid: bytes = b""


AUTOPILOT = "the autopilot"  # `note` takes it in place of a topic


class ControllerWatch:
    """Warns when two topics, or two publishers of one topic, keep commanding one vehicle.

    Only the thread that handles the vehicle's commands may use it.
    """

    def __init__(self, group: EndpointGroup, vehicle: str) -> None:
        self._ros, self._prefix, self._vehicle = group.ros, group.prefix, vehicle
        self._noted: set[str] = set()
        self._spans_s: dict[_Controller, tuple[float, float]] = {}  # the first and the last command
        self._probes: dict[str, _PublisherProbe] = {}
        self._count_at_s = 0.0

    def note(self, topic: str) -> None:
        """A command of this topic, which is named within the group, was obeyed."""
        self._noted.add(topic)

    def check(self, now_s: float) -> None:
        """Call this once per tick."""
        if not (self._noted or self._spans_s):
            return
        self._spans_s = {c: span for c, span in self._spans_s.items() if 0 <= now_s - span[1] <= SILENCE_S}
        for topic in self._noted:
            for gid in self._probes[topic].senders() if topic in self._probes else (b"",):
                controller = _Controller(topic, gid)
                self._spans_s[controller] = (self._spans_s.get(controller, (now_s,))[0], now_s)
        self._noted.clear()
        if not self._spans_s or abs(now_s - self._count_at_s) >= COUNT_PERIOD_S:
            self._count_at_s = now_s
            self._probe({controller.topic for controller in self._spans_s} - {AUTOPILOT})
            if rivals := self._rivals():
                self._warn(rivals)

    def _resolved(self, topic: str) -> str:
        return self._ros.node.resolve_topic_name(joined(self._prefix, topic))

    def _probe(self, active_topics: set[str]) -> None:
        """Keep a probe on each active topic that has several publishers."""
        node, rcl = self._ros.node, rcl_publish.RCL
        shared = {topic for topic in active_topics if node.count_publishers(self._resolved(topic)) > 1}
        for topic in self._probes.keys() - shared:
            self._probes.pop(topic).close()
        for topic in shared - self._probes.keys():
            if rcl is not None:
                self._probes[topic] = _PublisherProbe(rcl, node, joined(self._prefix, topic))

    def _rivals(self) -> list[_Controller]:
        def compete(a: _Controller, b: _Controller) -> bool:
            # Without an id, it may be the same publisher, seen before or after its topic had a probe.
            is_other = a.topic != b.topic or (a.gid != b.gid and bool(a.gid and b.gid))
            firsts_s, lasts_s = zip(self._spans_s[a], self._spans_s[b], strict=True)
            return is_other and min(lasts_s) - max(firsts_s) >= OVERLAP_S

        return [a for a in self._spans_s if any(compete(a, b) for b in self._spans_s)]

    def _name_of(self, controller: _Controller) -> str:
        if controller.topic == AUTOPILOT:
            return AUTOPILOT
        topic = self._resolved(controller.topic)
        publishers = self._ros.node.get_publishers_info_by_topic(topic)
        own = [p for p in publishers if bytes(p.endpoint_gid[:_GID_BYTES]) == controller.gid] or publishers
        return f"{' or '.join(sorted(set(map(_node_of, own)))) or 'a node that has ended'} on {topic}"

    def _warn(self, rivals: list[_Controller]) -> None:
        names = " and ".join(sorted(map(self._name_of, rivals)))
        self._ros.log.warn(
            f"{self._vehicle} has {len(rivals)} controllers at the same time: {names}. Each command replaces "
            "the previous one. Stop all controllers but one.",
            key=f"{self._prefix}: {names}",
            period_s=WARNING_PERIOD_S,
        )

    def reset(self) -> None:
        """Forget all commands."""
        self._noted.clear()
        self._spans_s.clear()
        self._probe(set())
