"""The fleet's benchmark still runs, and its drones fly. No time is asserted."""

import re

import pytest
from benchmarks.test_benchmarks import run


@pytest.mark.long
def test_the_drones_fly_under_the_bridge_and_under_the_bare_client():
    output = run("speed.py", "--brief", "--only=fleet")
    assert re.search(r"\| velocities, odometry read( \| [\d.]+%?){10} \|", output), output
