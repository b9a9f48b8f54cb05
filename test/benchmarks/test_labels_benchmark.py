"""The labels are as accurate as docs/labels.md says, in some of the benchmark's scenes."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_labels_agree_with_the_sandboxs_renderer():
    script = Path(__file__).parents[2] / "benchmarks" / "labels.py"
    output = subprocess.run(
        [sys.executable, script, "--scenes=4"], capture_output=True, text=True, check=True
    ).stdout

    def numbers(start):
        line = re.search(rf"^.*{start}:(.*)", output, re.MULTILINE)[1].replace("95th", "")
        return [float(text.replace(",", "")) for text in re.findall(r"\d[\d,.]*", line)]

    wrong, pixels = numbers("wrong pixels")
    assert wrong == 0 < pixels
    mean, _, largest = numbers("partly hidden")
    assert mean < 0.04 and largest < 0.15
    wrong, missed, points = numbers("lidar points")
    assert wrong < 0.002 * points and missed < 0.03 * points
