"""The warning of a slow world names what the ticks waited for."""

from support.system import System


def test_a_world_that_waits_for_commands_says_so():
    with System(rig="nav2", synchronous_mode_wait_for_vehicle_control_command=True) as system:
        system.ros.wait(lambda: "the ticks waited for commands" in system.log)
        assert "Reduce the load" not in system.log
