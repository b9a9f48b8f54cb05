"""scripts/env behaves as a plain `exec`, and scripts/isolated cuts the network and shared memory off."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ENV = ROOT / "scripts" / "env"

pytestmark = pytest.mark.skipif(
    not Path(os.environ.get("CARLA_AIR_ROS_ENV", "/")).is_relative_to(ROOT),
    reason="not run through scripts/test, and would start a whole set-up",
)


def test_the_command_keeps_its_process_directory_arguments_input_and_exit_code(tmp_path):
    code = "import os, sys; print(os.getpid(), os.getcwd(), sys.argv[1], input(), sep='|'); sys.exit(7)"
    command = [ENV, "python", "-c", code, "a $b 'c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as process:
        output, _ = process.communicate("typed\n")
    assert output == f"{process.pid}|{tmp_path}|a $b 'c|typed\n"
    assert process.returncode == 7


def test_the_checkout_and_ros_are_importable_from_elsewhere(tmp_path):
    code = "import rclpy.node, tf2_msgs.msg, carla_air_ros; print(carla_air_ros.__file__, end='')"
    found = subprocess.check_output([ENV, "python", "-c", code], cwd=tmp_path, text=True)
    assert Path(found) == ROOT / "carla_air_ros" / "__init__.py"


@pytest.mark.parametrize(
    ("setting", "value"), [("CARLA_AIR_ROS_DISTRO", "foxy"), ("CARLA_AIR_ROS_PYTHON", "python2.99")]
)
def test_a_bad_setting_gets_one_line(setting, value):
    result = subprocess.run([ENV, "true"], env={**os.environ, setting: value}, capture_output=True, text=True)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert setting in line and value in line


def test_isolated_has_a_network_of_its_own_with_loopback_up():
    code = (
        "import os, socket\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(server.getsockname())\n"
        "print(os.readlink('/proc/self/ns/net'), end='')"
    )
    command = [ROOT / "scripts" / "isolated", sys.executable, "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    if "no network namespace" in result.stderr:
        pytest.skip(result.stderr.strip())
    assert result.stdout != os.readlink("/proc/self/ns/net")


@pytest.mark.usefixtures("needs_mount_namespace")
def test_isolated_does_not_see_the_shared_memory_of_another_run():
    with tempfile.NamedTemporaryFile(dir="/dev/shm"):
        assert not subprocess.check_output([ROOT / "scripts" / "isolated", "ls", "-A", "/dev/shm"])


@pytest.mark.usefixtures("needs_mount_namespace")
def test_each_worker_of_a_whole_run_has_its_own_shared_memory(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import os, pathlib\n"
        "pathlib.Path(__file__).with_name(f'{os.stat(\"/dev/shm\").st_dev}.device').touch()\n"
    )
    (tmp_path / "test_nothing.py").write_text("def test_nothing(): pass")
    variables = {**os.environ, "PYTEST_ADDOPTS": shlex.quote(str(tmp_path))}
    subprocess.run([ROOT / "scripts" / "test"], env=variables, check=True)
    assert len(list(tmp_path.glob("*.device"))) == 5  # the four workers and the process that starts them
