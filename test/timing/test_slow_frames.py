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


@pytest.mark.long
def test_a_whole_step_right_after_a_parked_one_makes_its_tick():
    """The parked step's frame must be over, or its end would end the next `simContinueForTime` too."""
    options = ["--tick-delay", 0.2, "--ned-origin", 400, 300, 0.3]
    with System(rig="empty", timeout=5, lockstep=True, sandbox={"options": options}) as system:
        system.pause()
        before_ns = system.step(25)
        system.ros.do("/step_simulation", {"steps": 1})
        system.air("enableApiControl", True, "")
        assert system.step() - before_ns == pytest.approx(0.1e9, abs=4)
