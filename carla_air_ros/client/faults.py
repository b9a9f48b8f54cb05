"""The client's side of sensor faults: it sets them, and asks whether one explains a missing sample."""

import contextlib
from typing import Any

from carla_air_ros.client.json_command import ask_json, send_json
from carla_air_ros.client.node import ClientNode
from carla_air_ros.errors import BridgeError
from carla_air_ros.rig.reserved_names import FAULT_TOPIC
from carla_air_ros.ros.json_command import SERVICE_TYPE
from carla_air_ros.ros.sensor_faults import STATE_SERVICE

# A sample that is merely on its way arrives sooner, so a sound sensor costs the bridge no question.
PATIENCE_S = 0.02
_ANSWER_S = 1.0


def _service(topic: str, name: str) -> str:
    return f"{topic.partition('/')[0]}/_{name}"


def set_fault(node: ClientNode, topic: str, fault: str, **fields: Any) -> None:
    """Give a fault to the sensor of a topic. A camera's image stands for all topics of the camera."""
    command = {"sensor": topic.removesuffix("/image"), "fault": fault, **fields}
    send_json(node, _service(topic, FAULT_TOPIC), command, f"no node of the bridge takes faults for {topic}")


class FaultWatch:
    """What the bridge last said about the faults of one topic."""

    def __init__(self, node: ClientNode, topic: str) -> None:
        self._node, self._topic, self._service = node, topic, _service(topic, STATE_SERVICE)
        self._client = node._matched_client(self._service, SERVICE_TYPE)
        self.is_withheld = False
        self.sent_ns: int | None = None  # the stamp of the last sample that has passed the fault

    def ask(self) -> bool:
        """Whether a dropout or a delay keeps back the newest sample. A bridge that does not say has none."""
        state = None
        if self._client.service_is_ready():
            with contextlib.suppress(BridgeError):
                state = ask_json(self._node, self._service, {"topic": self._topic}, _ANSWER_S)
        self.is_withheld, self.sent_ns = state is not None, state and state["sent_ns"]
        return self.is_withheld
