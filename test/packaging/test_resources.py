"""config_file finds the package's own config folder in each layout that it can be installed in."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from carla_air_ros import errors, resources


@pytest.mark.parametrize(
    ("python_folder", "config_folder"),
    [
        (".", "config"),
        ("lib/python3.10/site-packages", "share/carla_air_ros/config"),
        ("local/lib/python3.10/dist-packages", "share/carla_air_ros/config"),
    ],
)
def test_finds_the_file_from_any_directory(tmp_path, python_folder, config_folder):
    package = tmp_path / python_folder / "carla_air_ros"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (tmp_path / "package.xml").touch()
    for module in (errors, resources):
        shutil.copy(module.__file__, package)
    (tmp_path / config_folder).mkdir(parents=True)
    (tmp_path / config_folder / "rig.json").touch()
    code = "from carla_air_ros.resources import config_file; print(config_file('rig.json'), end='')"
    command = [sys.executable, "-S", "-c", code]
    found = subprocess.check_output(command, env={"PYTHONPATH": str(package.parent)}, cwd="/", text=True)
    assert Path(found) == tmp_path / config_folder / "rig.json"


def test_an_unknown_file_is_named():
    with pytest.raises(errors.ConfigError, match="config/absent.json"):
        resources.config_file("absent.json")
