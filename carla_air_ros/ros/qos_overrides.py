"""The user's choice of QoS: ROS's standard `qos_overrides` parameters, and `best_effort_sensors`.

rclpy's own `QoSOverridingOptions` would declare several parameters for each of hundreds of topics, and would
find a bad value only when its topic is created.
"""

import copy
import functools
import re
from collections.abc import Callable
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, HistoryPolicy, LivelinessPolicy, QoSProfile, ReliabilityPolicy

from carla_air_ros import parameters
from carla_air_ros.errors import ConfigError

PUBLISHER, SUBSCRIPTION = "publisher", "subscription"
MAX_DEPTH = 100_000
_OTHER_SENSOR_TYPES = ("airsim_interfaces/msg/Altimeter", "airsim_interfaces/msg/Environment")


def _choice(policy: Any, words: tuple[str, ...], value: object) -> Any:
    if (word := str(value).lower()) not in words:
        raise ValueError(f"it must be one of {', '.join(words)}")
    return policy[word.upper()]


def _whole_number(least: int, most: int, value: object) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"it must be a whole number from {least} to {most}")
    return value


def _duration(value: object) -> Duration:
    return Duration(nanoseconds=_whole_number(0, 2**63 - 1, value))


_READERS: dict[str, Callable[[object], Any]] = {
    "reliability": functools.partial(
        _choice, ReliabilityPolicy, ("reliable", "best_effort", "system_default")
    ),
    "durability": functools.partial(
        _choice, DurabilityPolicy, ("volatile", "transient_local", "system_default")
    ),
    "history": functools.partial(_choice, HistoryPolicy, ("keep_last", "keep_all", "system_default")),
    "liveliness": functools.partial(
        _choice, LivelinessPolicy, ("automatic", "manual_by_topic", "system_default")
    ),
    "depth": functools.partial(_whole_number, 1, MAX_DEPTH),
    **dict.fromkeys(("deadline", "lifespan", "liveliness_lease_duration"), _duration),
}


def _is_sensor(type_name: str) -> bool:
    is_standard = type_name.startswith("sensor_msgs/") and not type_name.endswith("/TimeReference")
    return is_standard or type_name in _OTHER_SENSOR_TYPES


class QosOverrides:
    """The policies that a node's parameters set for its topics. A bad parameter raises `ConfigError`."""

    def __init__(self, node: Node, best_effort_sensors: bool = False) -> None:
        self._node, self._best_effort_sensors = node, best_effort_sensors
        self._policies: dict[tuple[str, str], dict[str, Any]] = {}  # by the topic and its end
        for name, value in parameters.given(node).items():
            if name.startswith(parameters.QOS_PREFIX):
                self._add(name, value)

    def _add(self, name: str, value: Any) -> None:
        match = re.fullmatch(rf"qos_overrides\.(/[\w/]+)\.({PUBLISHER}|{SUBSCRIPTION})\.(\w+)", name)
        if not match or match[3] not in _READERS:
            raise ConfigError(
                f"parameter {name} is not of the form qos_overrides./TOPIC.{PUBLISHER}.POLICY or "
                f"qos_overrides./TOPIC.{SUBSCRIPTION}.POLICY, where POLICY is one of {', '.join(_READERS)}"
            )
        topic, end, policy = match.groups()
        try:
            self._policies.setdefault((topic, end), {})[policy] = _READERS[policy](value)
        except ValueError as error:
            raise ConfigError(f"parameter {name} is {value!r}; {error}") from None
        parameters.declare(self._node, name, value, f"The {policy} of the {end} of {topic}.")

    def apply(self, qos: QoSProfile, topic: str, end: str, type_name: str) -> QoSProfile:
        """The QoS for one end of a topic, given the bridge's own choice."""
        policies = (
            self._policies.get((self._node.resolve_topic_name(topic), end), {}) if self._policies else {}
        )
        if self._best_effort_sensors and end == PUBLISHER and _is_sensor(type_name):
            policies = {"reliability": ReliabilityPolicy.BEST_EFFORT, **policies}
        qos = copy.copy(qos)
        for policy, value in policies.items():
            setattr(qos, policy, value)
        return qos

    def unused(self) -> list[str]:
        """The overrides whose topic no node has. The bridge's two nodes often share one parameter file."""
        count = {PUBLISHER: self._node.count_publishers, SUBSCRIPTION: self._node.count_subscribers}
        return [f"{end} of {topic}" for topic, end in self._policies if not count[end](topic)]
