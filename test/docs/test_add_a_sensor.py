"""Follows docs/add-a-sensor.md, in a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/add-a-sensor.md").read_text()
CODE = r":\n\n```python\n(.*?)```"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("carla_air_ros", "config"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "package.xml", folder)
    for name, code in re.findall(rf"Create the file `(\S+)`{CODE}", PAGE, re.DOTALL):
        (folder / name).write_text(code)
    for name, line, code in re.findall(
        rf"In `(\S+)`, add [\w ]+ below the line `(.*?)`{CODE}", PAGE, re.DOTALL
    ):
        before, after = (folder / name).read_text().split(f"\n{line}\n")
        (folder / name).write_text(f"{before}\n{line}\n{code}{after}")
    return folder


def output_of(script, checkout):
    paths = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
    options = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": paths}, "timeout": 240}
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_pseudo_sensor_takes_one_file_and_one_row(checkout):
    driven = re.search(r"The car has driven ([\d.]+) m", output_of("try_odometer.py", checkout))
    assert 10 < float(driven[1]) < 15


def test_a_sensor_of_carla_can_be_added_and_tried_on_the_sandbox(checkout):
    promised = re.search(r"The script prints `(.*?)`", PAGE)[1]
    assert promised in output_of("try_lidar.py", checkout)
