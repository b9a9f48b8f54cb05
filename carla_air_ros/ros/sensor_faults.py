"""`sensor_fault`: the command that gives a sensor a dropout, a delay or a bias. Each node has its own."""

from collections.abc import Callable
from typing import Any

from carla_air_ros.names import longest_prefix, suggestion
from carla_air_ros.rig.reserved_names import FAULT_TOPIC
from carla_air_ros.ros.endpoints import EndpointGroup
from carla_air_ros.ros.fault_gate import Fault
from carla_air_ros.ros.json_command import SPAN_KEYS, JsonCommand, offer_service, offer_topic
from carla_air_ros.ros.publisher import LazyPublisher
from carla_air_ros.ros.sensor_bias import read_bias

STATE_SERVICE = "sensor_fault_state"
MAX_DELAY_S = 60.0
MAX_FAULTS = 1000  # of one topic
_SUBJECT = "sensor fault"
_KEYS = {"dropout": SPAN_KEYS, "delay": ("delay_s", *SPAN_KEYS), "bias": ("bias", *SPAN_KEYS), "clear": ()}

Topics = dict[str, LazyPublisher]  # by their names, relative to the node's namespace


class SensorFaults:
    """The server of a node's sensor faults.

    `sensors` gives the topics of each sensor that can have a fault, by the sensor's own prefix.
    """

    def __init__(
        self, group: EndpointGroup, sensors: Callable[[], dict[str, Topics]], has_topic: bool = True
    ) -> None:
        self._ros, self._prefix, self._sensors, self._gates = (
            group.ros,
            group.prefix,
            sensors,
            group.ros.faults,
        )
        if has_topic:
            offer_topic(group, FAULT_TOPIC, _SUBJECT, self._on_command)
        offer_service(group, FAULT_TOPIC, _SUBJECT, self._on_command)
        offer_service(group, STATE_SERVICE, _SUBJECT, self._state)

    def _find(self, command: JsonCommand) -> Topics:
        """A sensor's own topics, or else all sensors' topics under the name."""
        name, sensors = command.text("sensor").strip("/"), self._sensors()
        # A vehicle may be called as the node's prefix is.
        for path in (f"{self._prefix}/{name}", name):
            every = (item for topics in sensors.values() for item in topics.items())
            if found := sensors.get(path) or {t: p for t, p in every if longest_prefix(t, [path])}:
                return found
        name = name.removeprefix(f"{self._prefix}/")
        known = sorted(prefix.removeprefix(f"{self._prefix}/") for prefix in sensors)
        listed = ", ".join(known[:40]) + ", ..." * (len(known) > 40) or "none"
        if any(longest_prefix(p.name, [f"{self._prefix}/{name}"]) for p in self._ros.publishers):
            command.refuse(f"'{name}' is ground truth, which has no faults. The sensors are: {listed}")
        hint = suggestion(name, known) or f". Its sensors are: {listed}"
        command.refuse(f"{self._prefix} has no sensor '{name[:200]}'{hint}")

    def _on_command(self, command: JsonCommand) -> None:
        if (kind := command.text("fault")) not in _KEYS:
            command.refuse(f"'fault' is '{kind[:40]}', which is none of {', '.join(_KEYS)}")
        command.allow_only(("sensor", "fault", *_KEYS[kind]))
        topics, gates = self._find(command), self._gates
        faulty = [gates.by_topic[topic] for topic in topics if topic in gates.by_topic]
        if kind == "clear":
            for gate in faulty:
                gate.end_faults(gates.now_ns)
            return
        if any(len(gate.faults) >= MAX_FAULTS for gate in faulty):
            command.refuse(f"this sensor has {MAX_FAULTS} faults already")
        faults = {topic: self._fault(command, kind, publisher) for topic, publisher in topics.items()}
        for topic, fault in faults.items():
            gates.add(topic, topics[topic], fault)

    def _fault(self, command: JsonCommand, kind: str, publisher: LazyPublisher) -> Fault:
        span = command.span(self._gates.now_ns)
        if kind == "delay":
            return Fault(span, delay_ns=round(command.within("delay_s", 0.001, MAX_DELAY_S) * 1e9))
        if kind == "bias":
            bias = JsonCommand(command.section("bias").values, command.place)
            return Fault(span, add_bias=read_bias(bias, publisher.name, publisher.type.__name__))
        return Fault(span)

    def _state(self, query: JsonCommand) -> dict[str, Any] | None:
        """None unless a fault keeps back a topic's newest sample. A reader need not wait for that one."""
        gate = self._gates.by_topic.get(query.text("topic"))
        if gate is None or not gate.is_withholding(self._gates.now_ns):
            return None
        return {"sent_ns": gate.sent_ns if gate.has_stamp else None}
