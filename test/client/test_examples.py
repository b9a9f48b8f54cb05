"""Runs each file of examples/ as its first lines say."""

import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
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


def test_scripted_episode(capsys):
    path = EXAMPLES / "scripted_episode.py"
    log = runpy.run_path(str(path))["log"]
    printed = capsys.readouterr().out
    assert len(path.read_text().splitlines()) < 60 and len(printed.splitlines()) == 4
    times_s, ages_s = (np.array([row[key] for row in log]) for key in ("time_s", "fix_age_s"))
    ego, other, walker, drone = (
        np.array(track) for track in zip(*(row["at"].values() for row in log), strict=True)
    )
    speeds_m_s = np.gradient(ego[:, 0], times_s)

    # The other car starts behind and to the left, and enters the lane ahead without touching.
    entry = np.argmax(other[:, 1] < -5)
    assert other[0, 0] < ego[0, 0] and 5 < other[entry, 0] - ego[entry, 0] < 15
    assert (other[0, 1], other[-1, 1]) == pytest.approx((-3.25, -6.75), abs=0.3)
    assert np.gradient(other[:, 0], times_s)[entry] == pytest.approx(9, abs=1)

    # The walker waits for 8 s and then crosses at 1.4 m/s. The car stops short, and drives on.
    assert walker[:, 1] == pytest.approx(-10 + 1.4 * np.maximum(times_s - 8, 0), abs=0.3)
    is_in_lane = abs(walker[:, 1] + 6.75) < 1.75
    assert (walker[:, 0] - ego[:, 0])[is_in_lane].min() > 3 and speeds_m_s[is_in_lane].min() < 0.2
    assert speeds_m_s[70] == pytest.approx(5, abs=0.3) and speeds_m_s[-1] > 1

    # The gust blows north from 2 s to 4 s.
    north_m = drone[:, 1] + 5
    assert abs(north_m[times_s < 2.01]).max() < 0.01 and abs(north_m[times_s > 9]).max() < 0.02
    assert 0.4 < north_m.max() < 0.8 and 3 < times_s[north_m.argmax()] < 4.3 and abs(drone[:, 0]).max() < 0.02

    # The fix of 5 s stays the newest until those after 8 s come, each 0.2 s after its stamp.
    is_lost = (times_s > 5.45) & (times_s < 8.15)
    assert (times_s - ages_s)[is_lost] == pytest.approx(5, abs=0.06)
    assert ages_s[(times_s < 5.05) | (times_s > 8.55)].max() < 0.45


def test_own_node():
    assert "1 passed" in python(
        "-m", "pytest", "-p", "no:cacheprovider", "--strict-markers", EXAMPLES / "test_own_node.py"
    )


def test_own_environment():
    """Its class is in `__main__`, and runs in a vector of two environments."""
    stops = re.search(r"at a line (\d+) and (\d+) times", python(EXAMPLES / "own_environment.py"))
    assert min(map(int, stops.groups())) >= 1


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="the extra `ray` is not installed")
def test_ray_episodes_outlives_a_killed_worker(tmp_path):
    # Ray's head asks the clouds' metadata services where it runs, unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    variables = {"HOME": str(tmp_path), "RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
    variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on any system, this keeps Ray on loopback
    variables |= {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
    command = [sys.executable, EXAMPLES / "ray_episodes.py", "--episodes=5", "--steps=30"]
    pattern = r"seed (\d): 30 steps earn (\d+) in process (\d+)"
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as script:
        try:
            first = next(filter(None, (re.match(pattern, line) for line in script.stdout)))
            started = psutil.Process(script.pid).children(recursive=True)
            (victim,) = (process for process in started if process.pid == int(first[3]))
            assert sum("sandbox" in process.cmdline() for process in victim.children(recursive=True)) == 1
            victim.kill()
            rest = script.stdout.read()
        except BaseException:
            script.terminate()
            raise
    seeds, returns, pids = zip(first.groups(), *re.findall(pattern, rest), strict=True)
    assert script.returncode == 0 and rest.count("A worker is lost") == 1, rest
    assert sorted(seeds) == list("01234") and min(map(int, returns)) > 20 and len(set(pids)) == 2
    left = psutil.wait_procs(started, timeout=30)[1]
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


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
