"""Resolves the launch file with play_launch, a parser that shares no code with it or with `ros2 launch`."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

LAUNCH_FILE = Path(__file__).resolve().parents[2] / "launch" / "bridge.launch.py"


@pytest.fixture
def run_parser(tmp_path):
    resolve = Path(os.environ.get("CARLA_AIR_ROS_ENV", tmp_path), "play-launch", "resolve")
    if not resolve.exists():
        pytest.skip("play_launch is not installed: run scripts/env scripts/setup_play_launch")

    index = tmp_path / "ros/share/ament_index/resource_index/packages"  # the launch file looks for rviz2
    index.mkdir(parents=True)
    (index / "rviz2").touch()
    prefixes = f"{os.environ['AMENT_PREFIX_PATH']}:{tmp_path / 'ros'}"

    def run(file=LAUNCH_FILE, **arguments):
        words = [f"{name}:={value}" for name, value in arguments.items()]
        command = [resolve, file, *words, "-o", tmp_path / "model.yaml"]
        variables = os.environ | {
            "TMPDIR": str(tmp_path),
            "CARLA_AIR_ROOT": "",
            "AMENT_PREFIX_PATH": prefixes,
        }
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


@pytest.fixture
def resolve(run_parser, tmp_path):
    """The processes that the arguments start, by the names of their executables."""

    def processes(**arguments):
        result = run_parser(**arguments)
        assert result.returncode == 0, result.stderr
        nodes = yaml.safe_load((tmp_path / "model.yaml").read_text())["structure"]["nodes"]
        return {Path(node["exec"]).name: {"key": key, **node} for key, node in nodes.items()}

    return processes
