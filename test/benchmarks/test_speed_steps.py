"""The benchmarks of steps still run. No time is asserted."""

import re

import pytest
from benchmarks.test_benchmarks import run

pytestmark = pytest.mark.long


def test_steps_are_measured_beside_the_bare_client():
    output = run("speed.py", "--brief", "--only=steps")
    assert re.search(r"\| FollowCar-v0( \| [\d.]+){6} \|", output), output


def test_memory_is_measured_in_each_process():
    output = run("speed.py", "--brief", "--only=memory")
    assert "100 steps and 10 resets" in output
    assert len(re.findall(r"\| [a-z' ]+( \| [\d.]+){2}( \| [+-]\d+){2} \|", output)) == 4, output
