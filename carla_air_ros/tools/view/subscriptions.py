"""Subscriptions that exist only while the view reads them."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from carla_air_ros.client.node import LATCHED, ClientNode, MessageQueue

# A best-effort reader never makes a publisher wait, or send anything twice.
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


class Subscriptions:
    """The view's subscriptions. The first use of a topic subscribes, and `end_unused` unsubscribes."""

    def __init__(self, node: ClientNode) -> None:
        self._node = node
        self._queues: dict[tuple[str, str, DurabilityPolicy], MessageQueue] = {}
        self._used: set[tuple[str, str, DurabilityPolicy]] = set()

    def keep(self, topic: str, type_name: str, qos: QoSProfile = NEWEST) -> MessageQueue:
        self._used.add(key := (topic, type_name, qos.durability))
        if key not in self._queues:
            self._queues[key] = self._node.queue(topic, type_name, qos)
        return self._queues[key]

    def take(self, topic: str, type_name: str, qos: QoSProfile) -> list[bytes]:
        """The serialized messages that have arrived since the last call, the oldest first."""
        return self.keep(topic, type_name, qos).take()

    def newest(self, topic: str, type_name: str, qos: QoSProfile = NEWEST) -> bytes | None:
        messages = self.take(topic, type_name, qos)
        return messages[-1] if messages else None

    def offered_qos(self, topic: str) -> QoSProfile:
        """A profile that suits all of a topic's publishers, and gets a latched message if they keep one."""
        node = self._node.node
        offers = [info.qos_profile for info in node.get_publishers_info_by_topic(topic)]
        wanted = (LATCHED.durability, LATCHED.reliability)
        return LATCHED if all((qos.durability, qos.reliability) == wanted for qos in offers) else NEWEST

    def end_unused(self) -> None:
        """End the subscriptions that have not been used since the last call."""
        for key in self._queues.keys() - self._used:
            self._queues.pop(key).close()
        self._used = set()
