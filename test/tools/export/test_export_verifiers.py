"""The checks under benchmarks/ accept the export, and notice a wrong axis."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.domains import new_domain

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


def verify(format_name, recordings, folder, *flags):
    python = sys.executable
    if format_name == "coco":
        pytest.importorskip("pycocotools")
    elif format_name == "nuscenes" and not (python := os.environ.get("NUSCENES_PYTHON")):
        pytest.skip("NUSCENES_PYTHON does not name a Python that has nuscenes-devkit and h5py")
    command = [python, BENCHMARKS / f"export_{format_name}.py", recordings, folder, *flags]
    environment = {**os.environ, "PYTHONPATH": ""} if format_name == "nuscenes" else None
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


def test_pycocotools_gives_each_class_an_ap_of_1(episodes, export):
    code, table = verify("coco", episodes, export(episodes, "coco"))
    assert code == 0 and table.count(" 1.000") == 2 * 2 * 9, table


@pytest.mark.parametrize("sensors", [".*", "fleet.*|.*camera.*"])
def test_the_devkit_renders_the_export_and_gives_each_class_an_ap_of_1(episodes, export, tmp_path, sensors):
    folder = export(episodes, "nuscenes", "--sensors", sensors)
    code, table = verify("nuscenes", episodes, folder, "--renders", tmp_path / "renders")
    assert code == 0 and table.count("AP 1.000") == 6 and len(list(tmp_path.glob("renders/*"))) == 4, table


def test_opv2v_has_its_points_in_its_boxes_until_two_angles_are_swapped(episodes, export):
    code, table = verify("opv2v", episodes, folder := export(episodes, "opv2v"))
    assert code == 0 and "| boxes with the stated number of points | 102 of 102 |" in table, table
    for path in folder.glob("train/*/*/*.yaml"):
        path.write_text(path.read_text().replace("angle: [4.0, -47.0, 5.0]", "angle: [4.0, 5.0, -47.0]"))
    assert verify("opv2v", episodes, folder)[0] == 1


@pytest.mark.long
@pytest.mark.parametrize("format_name", ["coco", "nuscenes", "opv2v"])
def test_the_cooperative_presets_episodes_pass(recorded, export, format_name):
    code, table = verify(format_name, recorded, export(recorded, format_name))
    assert code == 0, table


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cooperative")
    words = "record --sandbox --preset cooperative --episodes 2 --ticks 5 --image-size 320x240 --output"
    environment = {**os.environ, "ROS_DOMAIN_ID": str(new_domain())}
    subprocess.run(
        [sys.executable, "-m", "carla_air_ros", *words.split(), folder], env=environment, check=True
    )
    return folder
