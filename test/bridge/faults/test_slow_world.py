"""The status of a slow or standing world names what the ticks wait for."""

import os
import signal

from diagnostic_msgs.msg import DiagnosticStatus

from support.system import System


def test_a_world_that_waits_for_commands_says_so():
    with System(rig="nav2", synchronous_mode_wait_for_vehicle_control_command=True) as system:
        system.ros.wait(lambda: "the ticks waited for commands" in system.log)
        assert "Reduce the load" not in system.log


def clock_status(system, words):
    reports = system.ros.listen("/diagnostics")

    def find():
        statuses = (status for report in reports for status in report.status)
        return next((s for s in statuses if s.name == "carla_ros_bridge: clock" and words in s.message), None)

    return system.ros.wait(find)


def test_a_frozen_simulator_is_an_error_and_a_passive_bridge_says_that_no_tick_comes():
    with System(rig="empty", timeout=60.0) as system:
        os.kill(system.sandbox.pid, signal.SIGSTOP)
        try:
            assert clock_status(system, "has not answered for").level == DiagnosticStatus.ERROR
        finally:
            os.kill(system.sandbox.pid, signal.SIGCONT)
        assert "0.00 times real time" not in system.log
        system.pause()
        system.launch(passive=True)
        assert clock_status(system, "this bridge is passive").level == DiagnosticStatus.WARN
