"""Asks an independent implementation of TF, Debian's tf2 (package python3-tf2), for transforms."""

import json
import subprocess
from pathlib import Path

import pytest

# tf2 runs apart, under the system's Python: it is ROS 1's, whose geometry_msgs has the name of ROS 2's.
SYSTEM_PYTHON = "/usr/bin/python3"
WORKER = Path(__file__).with_name("tf2_oracle_worker.py")
TF2_IS_ABSENT = 3


def lookup(transforms, queries):
    """Put `transforms` into one tf2 buffer, and answer `queries` from it. Skips the test without tf2.

    A transform is (parent, child, stamp_ns or None if static, (x, y, z), (qx, qy, qz, qw)), and a query is
    (target, source, stamp_ns). Each answer is the source's pose in the target, ((x, y, z), (qx, qy, qz, qw)),
    or else tf2's error text. To tf2, a query at stamp 0 asks for the latest.
    """
    if not Path(SYSTEM_PYTHON).exists():
        pytest.skip(f"no {SYSTEM_PYTHON} to run Debian's tf2")
    request = json.dumps([list(transforms), list(queries)], default=lambda numpy_value: numpy_value.tolist())
    result = subprocess.run(
        [SYSTEM_PYTHON, "-I", WORKER], input=request, env={}, capture_output=True, text=True, timeout=240
    )
    if result.returncode == TF2_IS_ABSENT:
        pytest.skip("Debian's tf2 is absent (apt install python3-tf2)")
    assert result.returncode == 0, result.stderr
    answers = json.loads(result.stdout)
    return [answer if isinstance(answer, str) else tuple(map(tuple, answer)) for answer in answers]
