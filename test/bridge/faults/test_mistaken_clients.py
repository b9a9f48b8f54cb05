"""A server that mistakes one client for another when somebody connects or leaves, as CARLA-Air can."""

import contextlib

import numpy as np
import pytest

from carla_air_ros.rpc import Connection
from support.ros import ns
from support.system import System


def ticks_evenly(system, clock):
    """Wait for 15 ticks in a row that no other frame came between."""

    def is_even():
        steps_ns = np.diff([ns(message) for message in list(clock)[-16:]])
        return len(steps_ns) == 15 and np.abs(steps_ns - 0.1e9).max() < 10

    clock.clear()
    return system.ros.wait(is_even)


@pytest.mark.parametrize("lockstep", [False, True])
def test_the_bridge_keeps_the_ticks_while_other_clients_come_and_go(lockstep):
    sandbox = {"options": ["--stale-sessions"]}
    with System(rig="empty", sandbox=sandbox, fixed_delta_seconds=0.1, lockstep=lockstep) as system:
        clock = system.ros.listen("/clock")
        with contextlib.closing(Connection("127.0.0.1", system.sandbox.carla_port, 30)):
            assert ticks_evenly(system, clock)
            assert "ticked unasked" not in system.log

        def leave_without_a_call():
            """The server takes that for the going of whichever connection it served last."""
            Connection("127.0.0.1", system.sandbox.carla_port, 30).close()
            system.run(0.3)

        system.run(0.3)
        system.ros.wait(lambda: "ticked unasked" in system.log or leave_without_a_call())
        assert ticks_evenly(system, clock)
        assert "makes no tick" not in system.log
