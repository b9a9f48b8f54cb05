"""What `diagnostics` says while a simulator is absent."""

import contextlib
import socket

from diagnostic_msgs.msg import DiagnosticStatus

from support.domains import new_domain
from support.ros import Ros
from support.system import Program


def test_without_a_simulator_both_nodes_report_an_error_with_its_cause():
    with socket.socket() as closed, contextlib.closing(Ros(domain_id := new_domain())) as ros:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        bridge = Program("bridge", domain_id, {"port": port, "host_port": port})
        try:
            health = ros.listen("/diagnostics")

            def errors():
                statuses = (status for message in health for status in message.status)
                return {s.name: s.message for s in statuses if s.level == DiagnosticStatus.ERROR}

            ros.wait(lambda: sum("Connection refused" in text for text in errors().values()) == 2)
        finally:
            assert bridge.end() == 0
    assert set(errors()) == {"carla_ros_bridge: connection", "airsim_node: connection"}
    assert all(f"localhost:{port}" in text for text in errors().values())
    assert "waiting for CARLA at" in bridge.log and "waiting for AirSim at" in bridge.log
