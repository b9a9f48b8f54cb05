"""The benchmarks of the demo still run. No time is asserted."""

import re

import pytest
from benchmarks.test_benchmarks import run

pytestmark = pytest.mark.long


def test_the_demo_is_measured_alone_with_a_page_and_on_one_core():
    output = run("speed.py", "--brief", "--only=demo")
    assert len(re.findall(r"\| demo[\w, ]*(?: \| [\d.]+){5} \|", output)) == 3, output


def test_the_brief_first_picture_times_the_start_and_sets_nothing_up():
    output = run("speed.py", "--brief", "--only=first_picture")
    assert re.search(r"saved its picture( \| [\d.]+){3} \|", output) and "set-up" not in output, output
