"""The benchmark of steps with a parked drone still runs. No time is asserted."""

import re
import runpy
from pathlib import Path

run = runpy.run_path(str(Path(__file__).with_name("test_benchmarks.py")))["run"]


def test_parked_prints_the_unpaced_rate_and_three_ways_to_step():
    output = run("speed.py", "--brief", "--only=parked")
    assert len(re.findall(r"\| (?:un)?pa[cus]+ed, [\w ]+ \| [\d.]+ \| \d+% \|", output)) == 4, output
