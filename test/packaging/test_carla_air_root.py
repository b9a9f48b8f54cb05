"""The parts of the set-up for CARLA_AIR_ROOT that need no download."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
ARCHIVE = "env_setup/carla_python_module.tar.gz"
carla_air = runpy.run_path(str(SCRIPTS / "carla_air.py"))


@pytest.fixture
def release(tmp_path):
    archive = tmp_path / "Carla Air" / ARCHIVE
    archive.parent.mkdir(parents=True)
    archive.touch()
    return archive.parents[1]


def program(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "which is not a folder"),
        (".", "Did you mean {release}?"),
        ("Carla Air/env_setup", "Did you mean {release}?"),
        ("Carla Air/env_setup/empty", f"has no {ARCHIVE}. Name the folder"),
    ],
)
def test_a_wrong_folder_gets_one_line(release, name, cause):
    (release / "env_setup" / "empty").mkdir()
    variables = os.environ | {"CARLA_AIR_ROOT": f"~/{name}", "HOME": str(release.parent)}
    variables["CARLA_AIR_ROS_PYTHON"] = sys.executable
    result = subprocess.run([SCRIPTS / "env", "true"], env=variables, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2 and "CARLA_AIR_ROOT" in line and cause.format(release=release) in line


def test_python_comes_from_the_path_then_uv_pyenv_and_conda_and_only_if_it_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    program(tmp_path / "bin/python3.10", "exit 127")  # pyenv's shim of a version that is not selected
    with pytest.raises(FileNotFoundError, match=r"uv python install 3\.10"):
        carla_air["find_python"]()
    program(tmp_path / "conda/bin/python3.13", "echo of-condas-base")
    program(tmp_path / "conda/envs/carlaAir/bin/python3.10", "echo of-conda")
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path}/conda\n{tmp_path}/conda/envs/carlaAir\n")
    assert carla_air["find_python"]() == "of-conda"
    program(tmp_path / "active/bin/python3.10", "echo of-the-active-conda")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    assert carla_air["find_python"]() == "of-the-active-conda"
    program(tmp_path / "pyenv/versions/3.10.4/bin/python", "echo of-pyenv")
    assert carla_air["find_python"]() == "of-pyenv"
    program(tmp_path / "managed", "echo of-uv")
    program(tmp_path / "bin/uv", f"echo '{tmp_path}/managed'")
    assert carla_air["find_python"]() == "of-uv"
    program(tmp_path / "bin/python3.10", "echo of-the-path")
    assert carla_air["find_python"]() == "of-the-path"


def test_a_sourced_ros_is_hidden_but_its_domain_and_the_system_stay(monkeypatch):
    sourced = {
        "AMENT_PREFIX_PATH": "/ws/install/mine:/opt/ros/jazzy:/usr",
        "COLCON_PREFIX_PATH": "/ws/install",
        "CMAKE_PREFIX_PATH": "/opt/ros/jazzy/opt/gz_math_vendor",
        "PYTHONPATH": "/ws/build/mine:/opt/ros/jazzy/lib/python3.12/site-packages",
        "LD_LIBRARY_PATH": "/ws/install/other/lib:/opt/ros/jazzy/lib:/usr/local/cuda/lib64",
        "PATH": "/opt/ros/jazzy/bin:/opt/ros/jazzy-tools:/usr/bin",
        "RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp",
        "ROS_DOMAIN_ID": "7",
    }
    monkeypatch.setattr(os, "environ", sourced)
    left = {name: value for name, value in (sourced | carla_air["without_sourced_ros"]()).items() if value}
    assert left == {
        "LD_LIBRARY_PATH": "/usr/local/cuda/lib64",
        "PATH": "/opt/ros/jazzy-tools:/usr/bin",
        "ROS_DOMAIN_ID": "7",
    }


def shell_with(distro, release, **more):
    """The variables of a shell that has sourced a ROS 2 under the release's parent folder."""
    ros = release.parent / "ros"
    return {
        "HOME": os.environ["HOME"],
        "PYENV_ROOT": os.environ.get("PYENV_ROOT", ""),
        "PATH": f"{ros}/bin:{os.environ['PATH']}",
        "AMENT_PREFIX_PATH": str(ros),
        "PYTHONPATH": f"{ros}/python",
        "ROS_DISTRO": distro,
        "CARLA_AIR_ROOT": str(release),
        **more,
    }


@pytest.fixture
def python_310():
    try:
        return carla_air["find_python"]()
    except FileNotFoundError as error:
        pytest.skip(str(error))


def chosen(python, variables):
    code = (
        "import environment, json; found = environment.choose_environment(); "
        "print(json.dumps([found.lock_file.name, found.variables]))"
    )
    lock, changes = json.loads(subprocess.check_output([python, "-c", code], cwd=SCRIPTS, env=variables))
    return lock, {name: value for name, value in (variables | changes).items() if value}


def test_a_sourced_humble_is_kept_and_gets_no_wheels(release, python_310):
    before = shell_with("humble", release, CARLA_AIR_ROS_PYTHON=python_310, RMW_IMPLEMENTATION="rmw_other")
    lock, after = chosen(python_310, before)
    assert lock == "humble.txt" and "\nros-" not in (SCRIPTS.parent / "requirements" / lock).read_text()
    assert all(after[name] == before[name] for name in ("ROS_DISTRO", "PYTHONPATH", "RMW_IMPLEMENTATION"))
    assert after["AMENT_PREFIX_PATH"].startswith(f"{before['AMENT_PREFIX_PATH']}:")
    assert chosen(python_310, after) == (lock, after)  # as when one script starts another


def test_a_sourced_jazzy_gives_way_to_its_wheels(release, python_310):
    lock, after = chosen(python_310, shell_with("jazzy", release))
    assert lock == "jazzy.txt" and "PYTHONPATH" not in after


@pytest.mark.parametrize("distro", ["jazzy", "kilted"])
def test_wheels_are_refused_beside_a_sourced_humble(release, distro):
    variables = shell_with(
        "humble", release, CARLA_AIR_ROS_DISTRO=distro, CARLA_AIR_ROS_PYTHON=sys.executable
    )
    result = subprocess.run([SCRIPTS / "env", "true"], env=variables, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 2 and "Humble is sourced" in line


def test_a_sourced_ros_gets_its_own_python_whichever_is_first_on_the_path(release):
    ros = release.parent / "ros"
    program(ros / "bin/python3", f'exec {sys.executable} "$@"')
    program(ros / "system/python3", "echo 'echo of-ros; exit'")
    (ros / "bin/ros2").write_text(f"#!{ros}/system/python3\n")
    (ros / "bin/ros2").chmod(0o755)
    assert (
        subprocess.check_output([SCRIPTS / "env", "false"], env=shell_with("humble", release)) == b"of-ros\n"
    )
