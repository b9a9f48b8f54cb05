"""The launch file inside a parent that, like Nav2's, uses some of the same names."""

from pathlib import Path

import pytest

LAUNCH_FILE = Path(__file__).resolve().parents[2] / "launch" / "bridge.launch.py"
PARENT = """
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration

def generate_launch_description():
    source = PythonLaunchDescriptionSource({file!r})
    bridge = IncludeLaunchDescription(source, launch_arguments={{"sandbox": "true"}}.items())
    names = ["map", "params_file", "rviz", "port", "namespace"]
    later = [DeclareLaunchArgument(name, default_value=f"own_{{name}}") for name in names]
    echo = ExecuteProcess(cmd=["echo", *map(LaunchConfiguration, names)])
    return LaunchDescription([bridge, *later, echo])
"""


@pytest.fixture
def parent(tmp_path):
    (path := tmp_path / "parent.launch.py").write_text(PARENT.format(file=str(LAUNCH_FILE)))
    return path


def test_the_parents_occupancy_map_does_not_reach_the_sandbox(resolve, parent, tmp_path):
    (tmp_path / "map.yaml").write_text("image: map.pgm")
    assert resolve(file=parent, map="map.yaml")["sandbox"]["raw_cmd"][1:] == []


def test_our_defaults_do_not_replace_the_parents(resolve, parent):
    seen = resolve(file=parent)["echo"]["raw_cmd"][1:]
    assert seen == ["own_map", "own_params_file", "own_rviz", "own_port", "own_namespace"]


def test_without_the_sandbox_its_arguments_are_not_even_checked(resolve):
    assert list(resolve(map="absent.xodr", settings="fast")) == ["bridge"]


def test_a_refused_value_of_a_common_name_says_how_to_keep_it_out(run_parser, parent):
    result = run_parser(file=parent, port="/dev/ttyUSB0")
    assert result.returncode != 0 and "port:=/dev/ttyUSB0: " in result.stderr
    assert "forwarding=False" in result.stderr
