"""Sends a JSON command to one of the bridge's hidden services, and raises the bridge's refusal."""

import json
from typing import Any

from carla_air_ros.client.node import ATTACH_S, TIMEOUT_S, ClientNode
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.ros.json_command import SERVICE_TYPE


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's arrays and numbers
        return value.tolist()
    raise ConfigError(f"the bridge takes numbers and lists of numbers, not {value!r}")


def ask_json(node: ClientNode, service: str, fields: dict[str, Any], timeout_s: float = TIMEOUT_S) -> Any:
    """The answer of a service that is known to be there."""
    answer = node.call(
        service, SERVICE_TYPE, {"load_namespace": json.dumps(fields, default=_plain)}, timeout_s
    )
    value = json.loads(answer.message)
    if not answer.success:
        raise (ConfigError if value["is_mistake"] else BridgeError)(value["error"])
    return value


def send_json(node: ClientNode, service: str, fields: dict[str, Any], if_absent: str) -> Any:
    """As `ask_json`, but it looks for the service first. `if_absent` is the error if there is none."""
    if not node.spin_until(node._matched_client(service, SERVICE_TYPE).service_is_ready, ATTACH_S):
        node.require_bridge()
        raise BridgeError(if_absent)
    node.await_discovery()
    return ask_json(node, service, fields)
