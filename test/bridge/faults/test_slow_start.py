"""A server whose port opens long before its map stands."""

import os
import signal

from carla_air_ros.sandbox import Sandbox
from support.domains import new_domain
from support.ros import Ros
from support.system import Program


def test_a_loading_server_is_waited_for_and_then_asked_its_dialect():
    domain = new_domain()
    with Sandbox(options=["--load-delay", 3600]) as sandbox:
        parameters = {"port": sandbox.carla_port, "timeout": 4, "objects_definition_file": "empty"}
        parameters |= {"synchronous_mode": False}
        bridge, ros = Program("carla_node", domain, parameters), Ros(domain)
        try:
            ros.wait(lambda: "it is still loading" in bridge.log or bridge.process.poll() is not None)
            assert bridge.process.poll() is None, bridge.log
            os.kill(sandbox.pid, signal.SIGUSR2)
            ros.wait(lambda: "connected to CARLA" in bridge.log)
            assert "dialect" not in bridge.log
            # With a fixed step, a server that runs by itself would outrun the wall clock.
            assert ros.one("/carla/status").fixed_delta_seconds == 0
            assert bridge.end() == 0
        finally:
            bridge.process.kill()
            ros.close()
