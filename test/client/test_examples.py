"""Runs each file of examples/ as its first lines say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import yaml

from carla_air_ros.client import SandboxConfig, connect
from carla_air_ros.client.domains import host_only_variables

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_example_is_run_here():
    names = [path.name for path in EXAMPLES.glob("*.py") if path.name != "conftest.py"]
    assert names and all(f'"{name}"' in Path(__file__).read_text() for name in names)


def test_step_world():
    text = python(EXAMPLES / "step_world.py")
    assert 4 < float(re.search(r"drove (\S+) m", text)[1]) < 9.1  # 3 s at up to 3 m/s
    assert "(600, 800, 4)" in text and re.search(r"has [1-9]\d{3,} points", text)


def test_plain_node():
    with connect(SandboxConfig(is_ground_only=True)) as sim:
        start = sim.car().pose.position
        assert "arrived" in python(EXAMPLES / "plain_node.py", **host_only_variables(sim.domain_id))
        end = sim.car().pose.position
        assert 4.9 < abs(complex(*end[:2]) - complex(*start[:2])) < 7


def test_several_drones():
    misses = dict(re.findall(r"(\w+) is (\S+) m from", python(EXAMPLES / "several_drones.py")))
    assert list(misses) == ["SimpleFlight", "uav1", "uav2"] and max(map(float, misses.values())) <= 0.2


def test_own_node():
    assert "1 passed" in python(
        "-m", "pytest", "-p", "no:cacheprovider", "--strict-markers", EXAMPLES / "test_own_node.py"
    )


def test_read_recording():
    recording = next((ROOT / "test").rglob("drive.h5"))
    text = python(EXAMPLES / "read_recording.py", recording)
    with h5py.File(recording) as file:
        assert f"has {len(file['frame'])} ticks" in text
        assert (
            f"dynamics/ego_vehicle/odometry: {len(file['dynamics/ego_vehicle/odometry/frame'])} samples"
            in text
        )


def test_include_bridge(tmp_path):
    """The wheels have no `ros2 launch`, so play_launch works out what would start."""
    resolve = Path(os.environ.get("CARLA_AIR_ROS_ENV", tmp_path), "play-launch", "resolve")
    if not resolve.exists():
        pytest.skip("play_launch is not installed: run scripts/env scripts/setup_play_launch")
    (tmp_path / "share").mkdir()
    (tmp_path / "share" / "carla_air_ros").symlink_to(ROOT)
    (index := tmp_path / "share/ament_index/resource_index/packages").mkdir(parents=True)
    (index / "carla_air_ros").touch()
    prefixes = os.pathsep.join([str(tmp_path), os.environ.get("AMENT_PREFIX_PATH", "")])
    variables = os.environ | {"TMPDIR": str(tmp_path), "CARLA_AIR_ROOT": "", "AMENT_PREFIX_PATH": prefixes}

    def started(*arguments):
        command = [resolve, EXAMPLES / "include_bridge.launch.py", *arguments, "-o", tmp_path / "model.yaml"]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return list(yaml.safe_load((tmp_path / "model.yaml").read_text())["structure"]["nodes"].values())

    with_sandbox, without = started(), started("use_sandbox:=false")
    assert [node.get("exec") for node in without if node.get("pkg") == "carla_air_ros"] == ["bridge"]
    assert "sandbox" in [Path(node["exec"]).name for node in with_sandbox]
    assert len(with_sandbox) == len(without) + 1
    assert str(EXAMPLES / "plain_node.py") in str(without)
    scopes = yaml.safe_load((tmp_path / "model.yaml").read_text())["structure"]["scopes"]
    assert scopes["carla_air_ros/bridge.launch.py"]["args"]["weather"] == "WetSunset"
