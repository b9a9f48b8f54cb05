"""The benchmark of steps with a parked drone still runs. No time is asserted."""

import re

import pytest
from benchmarks.test_benchmarks import run


@pytest.mark.long
def test_parked_prints_the_unpaced_rate_and_three_ways_to_step():
    output = run("speed.py", "--brief", "--only=parked")
    assert len(re.findall(r"\| (?:un)?pa[cus]+ed, [\w ]+ \| [\d.]+ \| \d+% \|", output)) == 4, output
