"""`connect`: attach to a running bridge, or start a sandbox and a bridge."""

import contextlib
import dataclasses
from collections.abc import Iterator

from carla_air_ros.client import domains
from carla_air_ros.client.local_sandbox import Document, SandboxConfig, start_sandbox
from carla_air_ros.client.node import (
    AERIAL_NODE,
    ATTACH_S,
    DEFAULT_NODE_NAME,
    DESCRIBE,
    DISCOVERY_S,
    GROUND_NODE,
    START_S,
    ClientNode,
)
from carla_air_ros.client.simulation import Simulation
from carla_air_ros.errors import BridgeError, ConfigError
from carla_air_ros.names import as_namespace


def _config_of(sandbox: bool | SandboxConfig, rig: Document | None) -> SandboxConfig | None:
    if not isinstance(sandbox, bool | SandboxConfig):
        raise ConfigError(f"sandbox must be True, False or a SandboxConfig, not {sandbox!r}")
    if sandbox is False:
        if rig is not None:
            raise ConfigError("rig needs sandbox=True: a bridge that is running has its rig already")
        return None
    config = SandboxConfig() if sandbox is True else sandbox
    return config if rig is None else dataclasses.replace(config, rig=rig)


def _await_drones(node: ClientNode) -> None:
    """The aerial node publishes this at each tick once it has set up its drones."""
    ticks = node.queue(f"{AERIAL_NODE}/time_reference", "sensor_msgs/msg/TimeReference", 1)
    node.wait(ticks.take, "the bridge to connect to AirSim", START_S)
    ticks.close()


def _why_no_bridge(node: ClientNode, domain_id: str, is_own: bool) -> str:
    namespace = node.node.get_namespace()
    found = {space for name, space in node.node.get_node_names_and_namespaces() if name == GROUND_NODE}
    if is_own or namespace in found:
        return f"the bridge in the namespace {namespace} runs, but has not connected to CARLA; see its log"
    others = f" There is a bridge in the namespace {', '.join(sorted(found))}." if found else ""
    return (
        f"found no bridge with a simulator in the namespace {namespace}.{others} "
        f"Start one in ROS_DOMAIN_ID {domain_id}, or add --sandbox (in Python, sandbox=True)."
    )


@contextlib.contextmanager
def connect(
    sandbox: bool | SandboxConfig = False,
    rig: Document | None = None,
    *,
    namespace: str = "",
    domain_id: int | None = None,
    node_name: str = DEFAULT_NODE_NAME,
) -> Iterator[Simulation]:
    """Attach to the bridge that is running or, with `sandbox`, start a sandbox and a bridge.

    `rig` is the new bridge's rig: a file, a shipped rig's name, or a dict. Without a `domain_id`, a running
    bridge is looked for in `ROS_DOMAIN_ID`, and a new one gets a free domain that only this host can see.
    """
    config, namespace = _config_of(sandbox, rig), as_namespace(namespace)
    with contextlib.ExitStack() as exit_stack:
        if is_claimed := config is not None and domain_id is None:
            variables = domains.host_only_variables(exit_stack.enter_context(domains.free_domain()))
        else:
            chosen = domains.users_domain() if domain_id is None else domains.checked_domain(domain_id)
            variables = {"ROS_DOMAIN_ID": str(chosen)}
        with domains.with_variables(variables):
            node = ClientNode(node_name, namespace, int(variables["ROS_DOMAIN_ID"]))
        exit_stack.callback(node.close)
        if config is not None:
            claim = domains.sandbox_claim(int(variables["ROS_DOMAIN_ID"]), namespace)
            if not exit_stack.enter_context(claim) or (
                not is_claimed and node.spin_until(lambda: node.topics("clock"), DISCOVERY_S)
            ):
                raise ConfigError(
                    f"a simulation already runs here, in ROS domain {variables['ROS_DOMAIN_ID']}. "
                    "End that simulation, or set another ROS_DOMAIN_ID (in Python, domain_id). "
                    "If you gave --sandbox (in Python, sandbox), you can also leave that out."
                )
            node.checks.append(exit_stack.enter_context(start_sandbox(config, namespace, variables)).check)
        if not node.spin_until(node.client(*DESCRIBE).service_is_ready, START_S if config else ATTACH_S):
            raise BridgeError(_why_no_bridge(node, variables["ROS_DOMAIN_ID"], is_own=config is not None))
        if config is not None and not config.is_ground_only:
            _await_drones(node)
        yield Simulation(node, exit_stack, is_own=config is not None)
