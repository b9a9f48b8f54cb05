"""A server whose frames go on for a while after their snapshot has left, as they do when it renders."""

import pytest

from support.system import System


def test_a_step_right_after_a_pause_makes_its_tick():
    with System(rig="empty", timeout=5, sandbox={"options": ["--tick-delay", 0.6]}) as system:
        system.pause()
        system.ros.do("/step_simulation", {"steps": 1})  # the service is discovered now
        system.play()
        system.run(0.01)
        system.pause()
        before_ns = system.catch_up()
        assert system.step() - before_ns == pytest.approx(0.05e9, abs=2)
